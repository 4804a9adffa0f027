//! `tmpl run`

use serde_json::json;

use super::launch::{Launch, LaunchArgs};
use super::session::{Session, SessionArgs};
use super::{App, Code};
use crate::error::{Result, with_cleanup};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let listening = app.interrupt.listen()?;
    let session = Session::prepare(app, args.session).await?;
    let mut launch = Launch::prepare(app, args.launch).await?;
    let machine = launch.start().await?;
    let origin = json!({ "name": launch.spec.template, "build": launch.build, "stale": launch.stale });
    let code = session.run(app, &*machine, launch.command, origin, listening).await;
    with_cleanup(code, machine.discard().await)
}
