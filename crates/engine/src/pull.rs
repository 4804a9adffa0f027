//! `tmpl pull`: brings the registry's builds to this machine. It plans nothing, so that it works while a template is
//! stale or unpinned.

use serde::Serialize;
use tmpl_base::error::{Error, Result};
use tmpl_model::receipt::BuildId;

use crate::{BuildRef, Workspace};

#[derive(Serialize)]
pub struct Pulled {
    pub name: String,
    pub build: BuildId,
    /// If not, this machine had it.
    pub pulled: bool,
    pub published: bool,
}

/// Without `build_refs`, every template that has a published build.
pub async fn pull(workspace: &Workspace, build_refs: &[BuildRef]) -> Result<Vec<Pulled>> {
    workspace.needed_registry()?;
    let mut all = Vec::new();
    for wanted in BuildRef::or_all(build_refs, workspace) {
        let name = &wanted.name;
        workspace.project.require_declared(name)?;
        let _lock = workspace.lock_template(name).await?;
        let record = workspace.record(name, wanted.query()).await?;
        if build_refs.is_empty() && record.published().is_none() {
            continue;
        }
        let mut receipt = wanted.among(&record)?.clone();
        let (pulled, published) = (!receipt.is_here(), record.published.as_ref() == Some(&receipt.build));
        workspace.fetch(&mut receipt, published).await?;
        workspace.prune(name, workspace.project.settings.keep(), Some(&receipt.build)).await?;
        all.push(Pulled { name: wanted.name, build: receipt.build, pulled, published });
    }
    if all.is_empty() {
        let (backend, arch) = (workspace.backend.kind, workspace.context.arch);
        return Err(Error::usage(format!("the registry has no published build for {backend} {arch}"))
            .hint("run `tmpl build`, or give the `--backend` that the builds were made with"));
    }
    Ok(all)
}
