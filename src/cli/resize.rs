//! `tmpl resize`

use serde_json::json;
use tmpl_base::error::{Error, Result};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// A fork's id, or the start of it
    id: String,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace_for_forks()?;
    let asked = workspace
        .size
        .ok_or_else(|| Error::usage("`resize` needs a size").hint("give one, as in `--size large`"))?;
    let _listening = app.catch_signals()?;
    // A fork that an earlier `resize` left stopped is not listed, and needs its whole id.
    let id = workspace.find_fork(&args.id).await.map_or(args.id, |(id, _)| id);
    let backend = workspace.backend.resize.as_ref().ok_or_else(|| {
        Error::usage("this backend cannot resize a fork").hint("make a new one with `tmpl fork --size`")
    })?;
    let size = backend.resize(&id, asked).await?;
    app.result(&json!({ "id": id, "size": size }), [format!("{id}: {size}")])?;
    Ok(0)
}
