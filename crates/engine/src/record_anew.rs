//! `tmpl lock --update` for templates: runs their pinned steps against upstream as it is today.

use serde::Serialize;
use tmpl_base::error::{Error, Result};
use tmpl_model::fetches::Moved;
use tmpl_model::reads::TemplateLock;

use crate::{Action, Options, State, Workspace, build};

#[derive(Serialize)]
pub struct Rerecorded {
    pub name: String,
    pub fetches: Vec<Moved>,
}

/// For those of the named templates, or of all, that have fetched something. The builds that this makes are not
/// published, and a later `build` adopts them.
pub async fn record_anew(workspace: &Workspace, names: &[String]) -> Result<(Vec<Rerecorded>, Vec<Error>)> {
    let read = |name: &str| TemplateLock::read(&workspace.project, &workspace.tree, name);
    let mut before = Vec::new();
    for name in workspace.project.templates.keys().filter(|name| names.is_empty() || names.contains(name)) {
        let lock = read(name)?;
        if lock.all_fetches().next().is_none() {
            continue;
        }
        let (_, statuses) = workspace.plan_and_observe(std::slice::from_ref(name)).await?;
        match statuses.last().filter(|status| status.state == State::Withheld && names.is_empty()) {
            Some(status) => {
                status.reasons.iter().for_each(|why| workspace.ui().warn(format!("skipping `{name}`: {why}")))
            }
            None => before.push((name.clone(), lock)),
        }
    }
    if before.is_empty() {
        return Ok(Default::default());
    }
    let names: Vec<_> = before.iter().map(|(name, _)| name.clone()).collect();
    let options = Options {
        force: true,
        record_anew: true,
        no_publish: true,
        experiment: true,
        jobs: 1,
        ..Options::default()
    };
    let (outcomes, _) = build(workspace, &names, options).await?;
    let mut rerecorded = Vec::new();
    for (name, old) in before {
        let fetches = read(&name)?.moved_since(&old);
        let is_built = outcomes.iter().any(|outcome| outcome.name == name && outcome.action == Action::Built);
        rerecorded.extend((is_built || !fetches.is_empty()).then_some(Rerecorded { name, fetches }));
    }
    Ok((rerecorded, outcomes.into_iter().flat_map(|outcome| outcome.errors).collect()))
}
