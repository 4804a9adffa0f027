//! `tmpl build`

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_base::ui::seconds;
use tmpl_engine::{Action, Options, Outcome, Phases, State, Workspace};

use super::{App, Code};
use crate::report::ANCESTORS;

#[derive(clap::Args)]
pub struct Args {
    /// Templates to build, after their parents [default: all]
    names: Vec<String>,
    /// Run every step of the named templates again, cached or not
    #[arg(long)]
    force: bool,
    /// Write no lock: fail if one is missing, or lacks a file that a step reads or fetches
    #[arg(long)]
    locked: bool,
    /// Use no network, and name all that the cache lacks
    #[arg(long)]
    offline: bool,
    /// Use no network, and take files from this folder of `tmpl vendor` [default: $TMPL_VENDOR]
    #[arg(long, value_name = "DIR")]
    vendor: Option<PathBuf>,
    /// Say what would be done, and do nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Build and prove, but leave the name where it is
    #[arg(long)]
    no_publish: bool,
    /// Leave what the registry has there, unless it must be checked or built on
    #[arg(long)]
    no_pull: bool,
    /// Keep the disk of a failed step or check, for `tmpl run --failed`
    #[arg(long)]
    keep_failed: bool,
    /// Also run each script with the whole project present, and compare what it opens with its inputs
    #[arg(long)]
    audit: bool,
    /// How many independent templates to work on at once
    #[arg(short, long, default_value = "1", value_name = "N")]
    jobs: NonZeroUsize,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let started = Instant::now();
    let Args {
        names,
        force,
        locked,
        offline,
        vendor,
        dry_run,
        no_publish,
        no_pull,
        keep_failed,
        audit,
        jobs,
    } = args;
    let workspace = app.workspace_to_build(offline, vendor)?;
    let options = Options {
        force,
        locked,
        no_publish,
        no_pull,
        keep_failed,
        audit,
        jobs: jobs.get(),
        ..Options::default()
    };
    if dry_run {
        return print_dry_run(app, &workspace, &names, options).await;
    }
    let _listening = app.catch_signals()?;
    let (outcomes, shared) = tmpl_engine::build(&workspace, &names, options).await?;
    if outcomes.is_empty() {
        app.ui.warn("this project has no templates; write one in templates/");
    }
    let code = app.conclude(outcomes.iter().flat_map(|outcome| &outcome.errors));
    app.result(&json!({ "templates": outcomes, "seconds": shared }), outcomes.iter().map(line))?;
    app.ui.note(summary(&outcomes, shared, started.elapsed()));
    Ok(code)
}

fn line(outcome: &Outcome) -> String {
    let build = outcome.build.as_ref().map_or_else(String::new, ToString::to_string);
    let fate = if outcome.published { "published" } else { "not published" };
    let what = match outcome.action {
        Action::Current => format!("current ({build})"),
        Action::Built => format!("built {build}, verified, {fate}"),
        Action::Verified => format!("verified {build}, {fate}"),
        Action::Adopted => format!("adopted {build}, {fate}"),
        Action::Renewed => format!("renewed {build}, {fate}"),
        Action::Withheld => "withheld".to_owned(),
        Action::Held => "held by a rollback".to_owned(),
        Action::Skipped => "skipped, since its parent failed".to_owned(),
        Action::Failed => "failed".to_owned(),
    };
    format!("{}: {what}", outcome.name)
}

fn summary(outcomes: &[Outcome], shared: Phases, elapsed: Duration) -> String {
    if outcomes
        .iter()
        .all(|outcome| matches!(outcome.action, Action::Current | Action::Withheld | Action::Held))
    {
        return format!("nothing to do ({})", seconds(elapsed));
    }
    let mut totals = shared.named();
    for outcome in outcomes {
        totals.iter_mut().zip(outcome.seconds.named()).for_each(|(total, (_, more))| total.1 += more);
    }
    let phases = totals.iter().filter(|(_, time)| *time >= 0.001);
    let phases: Vec<_> =
        phases.map(|(name, time)| format!("{name} {}", seconds(Duration::from_secs_f64(*time)))).collect();
    format!("took {}: {}", seconds(elapsed), phases.join(", "))
}

async fn print_dry_run(app: &App, workspace: &Workspace, names: &[String], options: Options) -> Result<Code> {
    let (mut lines, mut templates) = (Vec::new(), Vec::new());
    let (dry_runs, remarks) = tmpl_engine::dry_run(workspace, names, options).await?;
    for dry_run in dry_runs {
        let work = match dry_run.state {
            State::Withheld => "withheld".to_owned(),
            _ if dry_run.work.is_empty() => "nothing to do".to_owned(),
            _ => format!("would {}", dry_run.work.names().join(", ")),
        };
        lines.push(format!("{}: {work}", dry_run.name));
        let reasons: Vec<_> = dry_run.reasons.iter().map(|reason| reason.abridged(ANCESTORS)).collect();
        lines.extend(reasons.iter().map(|reason| format!("  {}", reason.to_string().replace('\n', "\n  "))));
        lines.extend(dry_run.steps.iter().map(|step| format!("  run: {step}")));
        let reasons = super::status::reasons_json(&reasons);
        templates.push(json!({ "name": dry_run.name, "state": dry_run.state, "work": dry_run.work.names(), "steps": dry_run.steps, "reasons": reasons }));
    }
    app.result(&json!({ "templates": templates, "remarks": remarks }), lines.iter().chain(&remarks))?;
    Ok(0)
}
