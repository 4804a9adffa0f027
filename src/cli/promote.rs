//! `tmpl promote` and `tmpl rollback`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{BuildRef, NameMove};

use super::{App, Code};

#[derive(clap::Args)]
pub struct PromoteArgs {
    #[arg(value_name = "NAME@BUILD")]
    build_ref: BuildRef,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    name: String,
}

pub async fn promote(app: &App, args: PromoteArgs) -> Result<Code> {
    report(app, tmpl_engine::promote(&app.workspace()?, &args.build_ref).await?)
}

pub async fn rollback(app: &App, args: RollbackArgs) -> Result<Code> {
    report(app, tmpl_engine::rollback(&app.workspace()?, &args.name).await?)
}

fn report(app: &App, NameMove { template, build, previous }: NameMove) -> Result<Code> {
    let before = previous.as_ref().map_or_else(String::new, |build| format!(" (was {build})"));
    let value = json!({ "name": template, "build": build, "previous": previous });
    app.result(&value, [format!("{template}: published {build}{before}")]).map(|()| 0)
}
