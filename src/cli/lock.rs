//! `tmpl lock`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{LockOutcome, LockState};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Images, or templates for their images [default: all]
    names: Vec<String>,
    /// Move the pins to the present, and print the packages that change
    #[arg(long)]
    update: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let (outcomes, errors) = tmpl_engine::lock(&app.workspace()?, &args.names, args.update).await?;
    app.result(&json!({ "images": outcomes, "errors": errors }), outcomes.iter().flat_map(lines))?;
    Ok(app.conclude(&errors))
}

fn lines(outcome: &LockOutcome) -> Vec<String> {
    let image = outcome.digests.iter().map(|(name, digest)| format!("{name} to {digest}"));
    let moved = image.chain(outcome.suites.clone()).collect::<Vec<_>>().join(", ");
    let summary = match outcome.state {
        LockState::Written => "locked".into(),
        LockState::Unchanged => "unchanged".into(),
        LockState::NotNeeded => "needs no lock".into(),
        LockState::Moved
            if outcome.digests.is_empty() && outcome.packages.as_ref().is_some_and(Vec::is_empty) =>
        {
            format!("moved {moved}; no package changes")
        }
        LockState::Moved => format!("moved {moved}"),
    };
    let changes = outcome.packages.iter().flatten().map(|change| format!("  {change}"));
    [format!("{}: {summary}", outcome.name)].into_iter().chain(changes).collect()
}
