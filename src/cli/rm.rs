//! `tmpl rm`

use std::collections::BTreeSet;

use serde_json::json;
use tmpl_base::error::Result;

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Forks' ids, or the starts of them
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Every fork of this project
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace_for_forks()?;
    let _listening = app.catch_signals()?;
    let mut ids = BTreeSet::new();
    if args.all {
        ids.extend(workspace.all_own_forks().await?);
    }
    ids.extend(workspace.find_forks(args.ids.iter().map(String::as_str)).await?.into_keys());
    let (mut removed, mut errors) = (Vec::new(), Vec::new());
    for id in &ids {
        if let Err(interrupted) = app.interrupt.check() {
            errors.push(interrupted);
            break;
        }
        match workspace.remove_fork(id).await {
            Ok(()) => removed.push(id),
            Err(error) => errors.push(error),
        }
    }
    app.result(&json!({ "removed": removed, "errors": errors }), &removed)?;
    Ok(app.conclude(&errors))
}
