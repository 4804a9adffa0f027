//! `tmpl exec`

use serde_json::json;
use tmpl_backend::{Command, ForkInfo};
use tmpl_base::error::Result;

use super::build_ref::find_fork;
use super::launch::RunAs;
use super::session::{Outcome, Session, SessionArgs, report};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// A fork's id, or the start of it
    id: String,
    #[command(flatten)]
    run_as: RunAs,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    report(app, find_and_run(app, args).await)
}

async fn find_and_run(app: &App, args: Args) -> Result<Outcome> {
    let listening = app.catch_signals()?;
    let session = Session::prepare(app, args.session).await?;
    let workspace = app.workspace_for_forks()?;
    let (id, ForkInfo { template, build, user, cwd, env, confined, .. }) =
        find_fork(&workspace, &args.id).await?;
    let mut command = Command { user, cwd, env, confined, ..Command::default() };
    args.run_as.apply(&mut command);
    let origin = json!({ "name": template, "build": build });
    session.run(app, &*workspace.backend.attach(&id).await?, command, origin, listening).await
}
