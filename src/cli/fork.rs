//! `tmpl fork`

use std::time::Duration;

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{Launch, LaunchRequest};
use tmpl_model::project::duration;

use super::fork_command::warn_of_refusals;
use super::fork_flags::ForkFlags;
use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    fork: ForkFlags,
    /// The fork ends by itself after this long
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration)]
    lease: Duration,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let _listening = app.catch_signals()?;
    // `ps` and `rm` find a fork through its project, so even a bare image needs one.
    app.workspace_for_forks()?;
    let (workspace, request) = args.fork.into_request(app)?;
    let mut launch =
        Launch::prepare(&workspace, LaunchRequest { lease: Some(args.lease), ..request }).await?;
    let expires = launch.spec.fork_info.as_ref().map(|fork| fork.expires);
    let (id, isolation) = launch.start_detached().await?;
    let mut value = json!({ "id": id, "name": launch.spec.template, "build": launch.build, "stale": launch.stale, "expires": expires, "isolation": isolation });
    if let Some(allow) = launch.allowed() {
        // The fork runs, so its id must be printed whatever fails.
        let refused =
            launch.refused().await.inspect_err(|error| app.ui.warn(error.to_string())).unwrap_or_default();
        warn_of_refusals(&app.ui, &refused);
        value["allow"] = json!(allow);
        value["refused"] = json!(refused);
        value["refusal_log"] = json!(workspace.refusal_log_path(&id).to_string_lossy());
    }
    app.result(&value, [&id])?;
    Ok(0)
}
