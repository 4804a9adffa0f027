//! `tmpl rm`

use std::collections::BTreeSet;

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::Workspace;

use super::build_ref::find_forks;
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
        let forks = workspace.backend.forks(&|_| true).await?;
        let templates: BTreeSet<_> = forks.iter().map(|(_, fork)| &fork.template).collect();
        for template in templates.into_iter().filter(|_| workspace.backend_is_shared()) {
            workspace.refuse_foreign_name(&workspace.backend.record(template).await?)?;
        }
        ids.extend(forks.into_iter().map(|(id, _)| id));
    }
    ids.extend(find_forks(&workspace, args.ids.iter().map(String::as_str)).await?.into_keys());
    let (mut removed, mut errors) = (Vec::new(), Vec::new());
    for id in &ids {
        if let Err(interrupted) = app.interrupt.check() {
            errors.push(interrupted);
            break;
        }
        match remove(&workspace, id).await {
            Ok(()) => removed.push(id),
            Err(error) => errors.push(error),
        }
    }
    app.result(&json!({ "removed": removed, "errors": errors }), &removed)?;
    Ok(app.conclude(&errors))
}

async fn remove(workspace: &Workspace, id: &str) -> Result<()> {
    match workspace.backend.attach(id).await {
        Ok(machine) => machine.discard().await,
        // Its lease has ended while those before it were removed, or another `rm` was quicker.
        Err(_) if matches!(workspace.backend.fork(id).await, Ok(None)) => Ok(()),
        Err(error) => Err(error),
    }
}
