//! `tmpl lock`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{LockOutcome, LockState, Rerecorded};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Images, or templates with their images [default: all]
    names: Vec<String>,
    /// Move the pins to the present, run the steps that fetch again, and print what changes
    #[arg(long)]
    update: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let (images, mut errors) = tmpl_engine::lock(&workspace, &args.names, args.update).await?;
    let mut templates = Vec::new();
    if args.update && errors.is_empty() {
        let _listening = app.catch_signals()?;
        // The images have moved, and that must be told whatever happens here.
        let recorded = tmpl_engine::record_anew(&workspace, &args.names).await;
        (templates, errors) = recorded.unwrap_or_else(|error| (Vec::new(), vec![error]));
    }
    let text = images.iter().flat_map(lines).chain(templates.iter().flat_map(template_lines));
    app.result(&json!({ "images": images, "templates": templates, "errors": errors }), text)?;
    Ok(app.conclude(&errors))
}

fn template_lines(Rerecorded { name, fetches }: &Rerecorded) -> Vec<String> {
    let summary = if fetches.is_empty() { "unchanged" } else { "recorded anew" };
    let mut lines: Vec<_> = fetches.iter().map(|moved| format!("  {moved}")).collect();
    // A file's HEAD and ranges say nothing more.
    lines.retain(|line| !line.contains(" HEAD ") && !line.contains(" range="));
    lines.dedup();
    let summary =
        if lines.is_empty() && !fetches.is_empty() { "recorded anew; no file changes" } else { summary };
    [format!("{name}: {summary}")].into_iter().chain(lines).collect()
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
