//! `tmpl ps`

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tmpl_backend::Sweep;
use tmpl_base::error::Result;

use super::{App, Code};

pub async fn run(app: &App) -> Result<Code> {
    let workspace = app.workspace_for_forks()?;
    workspace.backend.runtime.sweep(Sweep::Now).await?;
    workspace.sweep_refusal_logs().await?;
    let mut forks = workspace.backend.runtime.forks(&|_| true).await?;
    forks.sort_by_key(|(_, fork)| fork.created);

    let width = forks.iter().map(|(_, fork)| fork.template.len()).max().unwrap_or(0);
    let lines = forks.iter().map(|(id, fork)| {
        let left = Duration::from_secs(
            fork.expires.duration_since(Timestamp::now()).as_secs().max(0).unsigned_abs(),
        );
        let build = fork.build.as_ref().map_or("failed state", |build| build.as_str());
        let allow = fork.allow.as_ref().filter(|allow| !allow.is_empty());
        let allow = allow.map(|allow| format!("  allows {}", allow.join(","))).unwrap_or_default();
        format!(
            "{id}  {:width$}  {build}  {:5}  ends in {}{allow}",
            fork.template,
            fork.size,
            humantime::format_duration(left)
        )
    });
    let entries = forks.iter().map(|(id, fork)| {
        let mut entry = json!({ "id": id, "name": fork.template, "build": fork.build, "size": fork.size, "created": fork.created, "expires": fork.expires });
        if let Some(allow) = &fork.allow {
            entry["allow"] = json!(allow);
        }
        entry
    });
    app.result(&json!({ "forks": entries.collect::<Vec<_>>() }), lines)?;
    Ok(0)
}
