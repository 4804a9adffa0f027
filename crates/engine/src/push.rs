//! `tmpl push`: sends this machine's proved builds to the registry.

use serde::Serialize;
use tmpl_backend::{Change, Query};
use tmpl_base::error::{Error, Result};
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt};

use crate::promote::require_proved;
use crate::{BuildRef, BuildScope, Workspace};

#[derive(Serialize)]
pub struct Pushed {
    pub name: String,
    pub build: BuildId,
    pub reference: String,
    pub published: bool,
}

/// Without `build_refs`, every template that has a published build.
pub async fn push(workspace: &Workspace, build_refs: &[BuildRef], no_publish: bool) -> Result<Vec<Pushed>> {
    let registry = workspace.needed_registry()?;
    let (chosen, mut pushed) = (chosen(workspace, build_refs, no_publish).await?, Vec::new());
    workspace
        .admit_pushes(&Vec::from_iter(chosen.iter().map(|(receipt, _)| receipt.template.as_str())))
        .await?;
    for (mut receipt, named) in chosen {
        let _lock = workspace.lock_template(&receipt.template).await?;
        let shared = workspace.record(&receipt.template, Query::build(receipt.build.as_str())).await?;
        let had_name = shared.published.as_ref() == Some(&receipt.build);
        if named && !had_name {
            refuse_going_back(workspace, &receipt, &shared)?;
        }
        workspace.share_bodies_of(&receipt).await?;
        if named && !had_name {
            workspace.publish(&mut receipt, &shared).await?;
        }
        registry.store(&receipt, Change::Added).await?;
        let reference = workspace.reference(&receipt);
        pushed.push(Pushed {
            name: receipt.template,
            build: receipt.build,
            reference,
            published: named || had_name,
        });
    }
    Ok(pushed)
}

fn refuse_going_back(workspace: &Workspace, ours: &Receipt, shared: &BuildHistory) -> Result<()> {
    let Some(theirs) = shared.published() else { return Ok(()) };
    workspace.refuse_foreign_name(shared)?;
    let replaced = shared.succession.iter().flatten().any(|build| *build == ours.build)
        || shared.build(&ours.build).is_some_and(|it| it.rejected);
    let is_later = match (workspace.history()?, &ours.commit, &theirs.commit) {
        (Some(history), Some(ours), Some(theirs)) if history.precedes(ours, theirs)? => true,
        (Some(history), Some(ours), Some(theirs)) if !replaced && history.precedes(theirs, ours)? => false,
        _ => replaced || theirs.published_at > ours.published_at,
    };
    if !is_later {
        return Ok(());
    }
    let name = &ours.template;
    Err(Error::failed(format!("the registry has since published {name}@{}", theirs.build))
        .hint(format!("take it with `tmpl pull`, or replace it with `tmpl promote {name}@{}`", ours.build)))
}

/// The builds to send, parents first, and whether each is to get the name.
async fn chosen(
    workspace: &Workspace,
    build_refs: &[BuildRef],
    no_publish: bool,
) -> Result<Vec<(Receipt, bool)>> {
    let mut chosen: Vec<(Receipt, bool)> = Vec::new();
    for build_ref in BuildRef::or_all(build_refs, workspace) {
        workspace.project.require_declared(&build_ref.name)?;
        let mut record = workspace.own_record(&build_ref.name).await?;
        if build_refs.is_empty() && record.published().is_none() {
            continue;
        }
        if build_ref.build.is_none() {
            workspace.require_current(build_ref.among(&record)?, BuildScope::Machine, "push").await?;
        }
        let (mut next, place) = (Some(build_ref.among(&record)?.clone()), chosen.len());
        while let Some(receipt) = next.take().filter(|it| chosen.iter().all(|(had, _)| had.build != it.build))
        {
            require_proved(&receipt)?;
            let named =
                !no_publish && build_ref.build.is_none() && record.published.as_ref() == Some(&receipt.build);
            if let Some(parent) = &receipt.parent {
                record = workspace.own_record(&parent.template).await?;
                next = record.builds.iter().find(|kept| kept.build == parent.build).cloned();
            }
            chosen.insert(place, (receipt, named));
        }
    }
    if chosen.is_empty() {
        return Err(Error::usage("this machine has no published build to push").hint("run `tmpl build`"));
    }
    Ok(chosen)
}
