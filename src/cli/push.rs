//! `tmpl push`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::BuildRef;

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Templates that are current on this machine, after their parents, or builds, which move no name [default: all]
    #[arg(value_name = "NAME[@BUILD]")]
    build_refs: Vec<BuildRef>,
    /// Leave the registry's names where they are
    #[arg(long)]
    no_publish: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let (workspace, _listening) = (app.workspace()?, app.catch_signals()?);
    let pushed = tmpl_engine::push(&workspace, &args.build_refs, args.no_publish).await?;
    let lines = pushed.iter().map(|it| format!("{}: {}", it.name, it.reference));
    app.result(&json!({ "templates": pushed }), lines).map(|()| 0)
}
