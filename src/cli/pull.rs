//! `tmpl pull`

use serde_json::json;

use super::pick::Pick;
use super::{App, Code};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Templates as the registry publishes them, or builds of them [default: all]
    #[arg(value_name = "NAME[@BUILD]")]
    picks: Vec<Pick>,
}

/// Plans nothing, so that it works while a template is stale or unpinned.
pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = app.workspace()?;
    let (_, _listening) = (site.needed_registry()?, app.interrupt.listen()?);
    let (mut lines, mut templates) = (Vec::new(), Vec::new());
    for pick in Pick::or_all(&args.picks, &site) {
        let name = &pick.name;
        site.project.require_declared(name)?;
        let _turn = site.take_turn(name).await?;
        let record = site.record(name, pick.seek()).await?;
        if args.picks.is_empty() && record.published().is_none() {
            continue;
        }
        let mut receipt = pick.among(&record)?.clone();
        let (had, published) = (receipt.is_here(), record.published.as_ref() == Some(&receipt.build));
        site.fetch(&mut receipt, published).await?;
        site.prune(name, site.project.settings.keep(), Some(&receipt.build)).await?;
        lines.push(format!("{name}: {} {}", if had { "already has" } else { "pulled" }, receipt.build));
        templates
            .push(json!({ "name": name, "build": receipt.build, "pulled": !had, "published": published }));
    }
    if templates.is_empty() {
        return Err(Error::usage(format!(
            "the registry has no published build for {} {}",
            site.kind, site.setting.arch
        ))
        .hint("run `tmpl build`, or give the `--backend` that the builds were made with"));
    }
    app.result(&json!({ "templates": templates }), lines).map(|()| 0)
}
