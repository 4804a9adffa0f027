//! `tmpl pull`

use serde_json::json;
use tmpl_base::error::{Error, Result};

use super::build_ref::BuildRef;
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Templates as the registry publishes them, or builds of them [default: all]
    #[arg(value_name = "NAME[@BUILD]")]
    build_refs: Vec<BuildRef>,
}

/// Plans nothing, so that it works while a template is stale or unpinned.
pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let (_, _listening) = (workspace.needed_registry()?, app.catch_signals()?);
    let (mut lines, mut templates) = (Vec::new(), Vec::new());
    for build_ref in BuildRef::or_all(&args.build_refs, &workspace) {
        let name = &build_ref.name;
        workspace.project.require_declared(name)?;
        let _lock = workspace.lock_template(name).await?;
        let record = workspace.record(name, build_ref.seek()).await?;
        if args.build_refs.is_empty() && record.published().is_none() {
            continue;
        }
        let mut receipt = build_ref.among(&record)?.clone();
        let (had, published) = (receipt.is_here(), record.published.as_ref() == Some(&receipt.build));
        workspace.fetch(&mut receipt, published).await?;
        workspace.prune(name, workspace.project.settings.keep(), Some(&receipt.build)).await?;
        lines.push(format!("{name}: {} {}", if had { "already has" } else { "pulled" }, receipt.build));
        templates
            .push(json!({ "name": name, "build": receipt.build, "pulled": !had, "published": published }));
    }
    if templates.is_empty() {
        return Err(Error::usage(format!(
            "the registry has no published build for {} {}",
            workspace.kind, workspace.context.arch
        ))
        .hint("run `tmpl build`, or give the `--backend` that the builds were made with"));
    }
    app.result(&json!({ "templates": templates }), lines).map(|()| 0)
}
