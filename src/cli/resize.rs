//! `tmpl resize`

use serde_json::json;

use super::{App, Code};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// A fork, as `tmpl ps` lists it
    id: String,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = app.workspace()?;
    let asked = site
        .size
        .ok_or_else(|| Error::usage("`resize` needs a size").hint("give one, as in `--size large`"))?;
    let _listening = app.interrupt.listen()?;
    let size = site.backend.resize(&args.id, asked).await?;
    app.result(&json!({ "id": args.id, "size": size }), [format!("{}: {size}", args.id)])?;
    Ok(0)
}
