//! `tmpl run`

use serde_json::json;
use tmpl_backend::Command;
use tmpl_base::error::{Result, with_cleanup};
use tmpl_engine::Launch;

use super::fork_command::{Outcome, report};
use super::fork_flags::{CommandFlags, ForkFlags};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    fork: ForkFlags,
    #[command(flatten)]
    command: CommandFlags,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    report(app, fork_and_run(app, args).await)
}

async fn fork_and_run(app: &App, args: Args) -> Result<Outcome> {
    let listening = app.catch_signals()?;
    let session = args.command.into_session(app).await?;
    let (workspace, request) = args.fork.into_request(app)?;
    let mut launch = Launch::prepare(&workspace, request).await?;
    let machine = launch.start().await?;
    let origin = json!({ "name": launch.spec.template, "build": launch.build, "stale": launch.stale });
    let command = Command { is_last: true, ..launch.command.clone() };
    let ran = launch.once_ready(&*machine, session.run(app, &*machine, command, origin, listening)).await;
    let ran = match (ran, launch.allowed()) {
        (Ok(outcome), Some(allow)) => Ok(outcome.with_refusals(allow, launch.refused().await)),
        (ran, _) => ran,
    };
    match ran {
        Ok(outcome) => Ok(outcome.with_cleanup(machine.discard().await)),
        failed => with_cleanup(failed, machine.discard().await),
    }
}
