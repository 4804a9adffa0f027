//! `tmpl promote` and `tmpl rollback`: moving a name by hand.

use tmpl_backend::Query;
use tmpl_base::error::{Error, Result};
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt};

use crate::{BuildRef, Workspace};

pub struct NameMove {
    pub template: String,
    pub build: BuildId,
    pub previous: Option<BuildId>,
}

pub async fn promote(workspace: &Workspace, wanted: &BuildRef) -> Result<NameMove> {
    let name = &wanted.name;
    workspace.project.require_declared(name)?;
    if wanted.build.is_none() {
        return Err(Error::usage("name the build to promote")
            .hint(format!("write {name}@BUILD; `tmpl show {name}` lists them")));
    }
    let _lock = workspace.lock_template(name).await?;
    let record = workspace.record(name, wanted.query()).await?;
    let receipt = wanted.among(&record)?;
    require_proved(receipt)?;
    move_name(workspace, &record, receipt.clone()).await
}

pub async fn rollback(workspace: &Workspace, name: &str) -> Result<NameMove> {
    workspace.project.require_declared(name)?;
    let _lock = workspace.lock_template(name).await?;
    let record = workspace.record(name, Query::default()).await?;
    let rejected = BuildRef { name: name.to_owned(), build: None }.among(&record)?;
    workspace.refuse_foreign_name(&record)?;
    let earlier = last_good(workspace, name, &record).await?;
    // In this order, a crash in between cannot leave a name that the next build moves back.
    workspace.reject(rejected).await?;
    move_name(workspace, &record, earlier).await
}

/// Of the builds that had the name before, the last that `promote` would take.
async fn last_good(workspace: &Workspace, name: &str, record: &BuildHistory) -> Result<Receipt> {
    let known = || record.earlier().into_iter().map(|receipt| receipt.build.clone()).collect();
    let mut refusals = Vec::new();
    for build in record.succession.clone().unwrap_or_else(known) {
        let receipt = match record.build(&build) {
            // A registry is asked for one build at a time.
            None if workspace.registry().is_some() => {
                workspace.record(name, Query::build(build.as_str())).await?.build(&build).cloned()
            }
            kept => kept.cloned(),
        };
        let is_candidate = |it: &Receipt| !it.rejected && record.published.as_ref() != Some(&it.build);
        let Some(receipt) = receipt.filter(is_candidate) else { continue };
        match require_proved(&receipt) {
            Ok(()) => {
                refusals
                    .iter()
                    .for_each(|why| workspace.ui().warn(format!("going further back, since {why}")));
                return Ok(receipt);
            }
            Err(refusal) => refusals.push(refusal),
        }
    }
    Err(refusals.into_iter().next().unwrap_or_else(|| {
        Error::usage(format!("`{name}` has no earlier build to go back to"))
            .hint("`keep` in tmpl.toml says how many builds are kept")
    }))
}

pub(super) fn require_proved(receipt: &Receipt) -> Result<()> {
    let build = format!("{}@{}", receipt.template, receipt.build);
    match receipt.proved() {
        true => Ok(()),
        false => Err(Error::failed(format!("{build} has not passed its checks"))
            .hint(format!("run `tmpl check {build}` first"))),
    }
}

async fn move_name(workspace: &Workspace, record: &BuildHistory, mut receipt: Receipt) -> Result<NameMove> {
    workspace.publish(&mut receipt, record).await?;
    Ok(NameMove { template: receipt.template, build: receipt.build, previous: record.published.clone() })
}
