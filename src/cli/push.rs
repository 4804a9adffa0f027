//! `tmpl push`

use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_engine::{BuildScope, Workspace};
use tmpl_fetch::registry::Seek;
use tmpl_model::receipt::{Receipt, Record};

use super::build_ref::BuildRef;
use super::promote::require_proved;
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
    let workspace = app.workspace()?;
    let (registry, _listening) = (workspace.needed_registry()?, app.catch_signals()?);
    let (mut lines, mut templates) = (Vec::new(), Vec::new());
    let chosen = chosen(&workspace, &args).await?;
    workspace.admit_pushes(chosen.iter().map(|(receipt, _)| receipt.template.as_str())).await?;
    for (mut receipt, named) in chosen {
        let name = receipt.template.clone();
        let _lock = workspace.lock_template(&name).await?;
        let shared = workspace.record(&name, Seek::Build(receipt.build.as_str())).await?;
        let published = shared.published.as_ref() == Some(&receipt.build);
        if named && !published {
            refuse_going_back(&workspace, &receipt, &shared)?;
            workspace.publish(&mut receipt, &shared).await?;
        }
        let entry = app.interrupt.guard(registry.share(&*workspace.backend, &receipt)).await?;
        let reference = registry.reference(&entry)?.to_string();
        lines.push(format!("{name}: {reference}"));
        templates.push(json!({ "name": name, "build": receipt.build, "reference": reference, "published": named || published }));
    }
    app.result(&json!({ "templates": templates }), lines).map(|()| 0)
}

fn refuse_going_back(workspace: &Workspace, ours: &Receipt, shared: &Record) -> Result<()> {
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
async fn chosen(workspace: &Workspace, args: &Args) -> Result<Vec<(Receipt, bool)>> {
    let mut chosen: Vec<(Receipt, bool)> = Vec::new();
    for build_ref in BuildRef::or_all(&args.build_refs, workspace) {
        workspace.project.require_declared(&build_ref.name)?;
        let mut record = workspace.backend.record(&build_ref.name).await?;
        if args.build_refs.is_empty() && record.published().is_none() {
            continue;
        }
        if build_ref.build.is_none() {
            workspace.require_current(build_ref.among(&record)?, BuildScope::Machine, "push").await?;
        }
        let (mut next, place) = (Some(build_ref.among(&record)?.clone()), chosen.len());
        while let Some(receipt) = next.take().filter(|it| chosen.iter().all(|(had, _)| had.build != it.build))
        {
            require_proved(&receipt)?;
            let named = !args.no_publish
                && build_ref.build.is_none()
                && record.published.as_ref() == Some(&receipt.build);
            if let Some(parent) = &receipt.parent {
                record = workspace.backend.record(&parent.template).await?;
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
