//! `tmpl check`

use serde_json::json;

use super::pick::Pick;
use super::{App, Code};
use crate::build::{self, Options, State};
use crate::error::{Error, Result};
use crate::ui::count;

#[derive(clap::Args)]
pub struct Args {
    /// Templates, or builds of them [default: every published template]
    #[arg(value_name = "NAME[@BUILD]")]
    picks: Vec<Pick>,
    /// Keep the disk of a failed check, for `tmpl run --failed`
    #[arg(long)]
    keep_failed: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = app.workspace()?;
    let _listening = app.interrupt.listen()?;
    let names: Vec<_> = args.picks.iter().map(|pick| pick.name.clone()).collect();
    let (plans, statuses) = site.survey(&names).await?;

    // Everything is looked up first, so that a wrong name costs no fork.
    let mut chosen = Vec::new();
    for (plan, status) in plans.iter().zip(&statuses) {
        if names.is_empty() {
            match status.record.published().filter(|_| status.state != State::Withheld) {
                Some(receipt) => chosen.push((plan, receipt.clone())),
                None => app.ui.warn(format!("skipping `{}`, which is {}", plan.name, status.state)),
            }
        }
        for pick in args.picks.iter().filter(|pick| pick.name == plan.name) {
            // A first build that failed its checks has no name yet, but is the one that is meant.
            let unnamed =
                status.usable.as_ref().filter(|_| pick.build.is_none() && status.record.published.is_none());
            chosen.push((plan, unnamed.map_or_else(|| pick.among(&status.record), Ok)?.clone()));
        }
    }
    if chosen.is_empty() {
        return Err(Error::usage("there is no published template to check").hint("run `tmpl build`"));
    }
    site.backend.sweep().await?;

    let (mut lines, mut templates, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (plan, mut receipt) in chosen {
        if receipt.fingerprint != plan.fingerprint {
            app.ui.warn(format!(
                "build {} of `{}` is stale; `tmpl why {1}` says why",
                receipt.build, plan.name
            ));
        }
        let options = Options { keep_failed: args.keep_failed, ..Options::default() };
        let failures = build::check(&site, plan, &mut receipt, options).await?;
        lines.push(match failures.len() {
            0 => format!("{}: passed {} ({})", plan.name, count(plan.checks.len(), "check"), receipt.build),
            failed => format!("{}: failed {} ({})", plan.name, count(failed, "check"), receipt.build),
        });
        let checks = receipt.proofs.last().map(|proof| &proof.checks);
        templates.push(json!({ "name": plan.name, "build": receipt.build, "passed": failures.is_empty(), "checks": checks }));
        errors.extend(failures);
    }
    let code = app.conclude(&errors);
    app.result(&json!({ "templates": templates }), lines)?;
    Ok(code)
}
