//! `tmpl run`

use serde_json::json;
use tmpl_backend::Command;
use tmpl_base::error::{Result, with_cleanup};

use super::launch::{Launch, LaunchArgs};
use super::session::{Outcome, Session, SessionArgs, report};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    report(app, fork_and_run(app, args).await)
}

async fn fork_and_run(app: &App, args: Args) -> Result<Outcome> {
    let listening = app.catch_signals()?;
    let session = Session::prepare(app, args.session).await?;
    let mut launch = Launch::prepare(app, args.launch).await?;
    let machine = launch.start().await?;
    let origin = json!({ "name": launch.spec.template, "build": launch.build, "stale": launch.stale });
    let command = Command { is_last: true, ..launch.command };
    match session.run(app, &*machine, command, origin, listening).await {
        Ok(outcome) => Ok(outcome.with_cleanup(machine.discard().await)),
        failed => with_cleanup(failed, machine.discard().await),
    }
}
