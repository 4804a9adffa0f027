//! `tmpl exec`

use serde_json::json;
use tmpl_backend::{Command, ForkInfo};
use tmpl_base::error::Result;
use tmpl_engine::RunAs;

use super::fork_command::{Outcome, report};
use super::fork_flags::{CommandFlags, RunAsFlags};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// A fork's id, or the start of it
    id: String,
    #[command(flatten)]
    run_as: RunAsFlags,
    #[command(flatten)]
    command: CommandFlags,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    report(app, find_and_run(app, args).await)
}

async fn find_and_run(app: &App, args: Args) -> Result<Outcome> {
    let listening = app.catch_signals()?;
    let session = args.command.into_session(app).await?;
    let workspace = app.workspace_for_forks()?;
    let (id, ForkInfo { template, build, user, cwd, env, confined, allow, .. }) =
        workspace.find_fork(&args.id).await?;
    let mut command = Command { user, cwd, env, confined, ..Command::default() };
    RunAs::from(args.run_as).apply(&mut command);
    let origin = json!({ "name": template, "build": build });
    let log = if allow.is_some() { workspace.follow_refusals(&id)? } else { None };
    let outcome =
        session.run(app, &*workspace.backend.runtime.attach(&id).await?, command, origin, listening).await?;
    Ok(match allow.zip(log) {
        Some((allow, log)) => outcome.with_refusals(allow, log.read().await),
        None => outcome,
    })
}
