//! `tmpl fork`

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tmpl_backend::{Command, ForkInfo};
use tmpl_base::error::{Context, Result};
use tmpl_model::project::duration;

use super::launch::{Launch, LaunchArgs};
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    launch: LaunchArgs,
    /// The fork ends by itself after this long
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    lease: Duration,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let _listening = app.catch_signals()?;
    // `ps` and `rm` find a fork through its project, so even a bare image needs one.
    app.workspace_for_forks()?;
    let mut launch = Launch::prepare(app, args.launch).await?;
    let created = Timestamp::now();
    let expires = Timestamp::from_millisecond(created.as_millisecond() + args.lease.as_millis() as i64)
        .context(|| "the lease is too long")?;
    let Command { user, cwd, env, confined, .. } = launch.command.clone();
    let (template, build, size) = (launch.spec.template.clone(), launch.build.clone(), launch.spec.size);
    launch.spec.fork_info =
        Some(ForkInfo { template, build, size, created, expires, user, cwd, env, confined });

    let machine = launch.start().await?;
    let isolation = machine.isolation();
    let id = machine.detach().await?;
    let value = json!({ "id": id, "name": launch.spec.template, "build": launch.build, "stale": launch.stale, "expires": expires, "isolation": isolation });
    app.result(&value, [&id])?;
    Ok(0)
}
