//! `tmpl why`

use tmpl_base::error::Result;
use tmpl_engine::State;
use tmpl_trace::explain;
use tmpl_trace::standalone::from_root;

use super::inputs::labelled;
use super::{App, Code, status};
use crate::report::Row;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Say what makes this file or folder an input, or what rules it out
    path: Option<String>,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    match &args.path {
        Some(path) => explain_path(app, &args.name, path)?,
        None => explain_state(app, args.name).await?,
    }
    Ok(0)
}

async fn explain_state(app: &App, name: String) -> Result<()> {
    let (plans, statuses) = app.workspace()?.plan_and_observe(&[name]).await?;
    for (plan, status) in plans.last().into_iter().zip(statuses.last()) {
        let current = (status.state == State::Current)
            .then(|| format!("{} is current: nothing has changed", plan.name));
        app.result(
            &status::as_json(&Row { reasons: status.reasons.clone(), ..Row::of(plan, status) }),
            status.reasons.iter().map(ToString::to_string).chain(current),
        )?;
    }
    Ok(())
}

fn explain_path(app: &App, name: &str, path: &str) -> Result<()> {
    let workspace = app.workspace()?;
    let plan = workspace.plan(name)?;
    // A path from the root is what `inputs` prints. One from the working folder is what a shell completes.
    let typed = app.folder()?.join(path);
    let spellings = [Some(path), typed.to_str()].map(|path| from_root(&workspace.tree, path?).ok());
    let existing =
        spellings.into_iter().flatten().find(|path| matches!(workspace.tree.entry(path), Ok(Some(_))));
    let path = existing.map_or_else(|| from_root(&workspace.tree, path), Ok)?;
    let why = explain::why(&workspace.tree, &labelled(&plan), &path)?;
    app.result(&why, why.lines())
}
