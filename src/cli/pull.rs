//! `tmpl pull`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{BuildRef, Pulled};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Templates as the registry publishes them, or builds of them [default: all]
    #[arg(value_name = "NAME[@BUILD]")]
    build_refs: Vec<BuildRef>,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let (workspace, _listening) = (app.workspace()?, app.catch_signals()?);
    let all = tmpl_engine::pull(&workspace, &args.build_refs).await?;
    let line = |Pulled { name, build, pulled, .. }: &Pulled| {
        format!("{name}: {} {build}", if *pulled { "pulled" } else { "already has" })
    };
    app.result(&json!({ "templates": all }), all.iter().map(line)).map(|()| 0)
}
