//! `tmpl promote` and `tmpl rollback`: moving a name by hand.

use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_engine::Workspace;
use tmpl_fetch::registry::Seek;
use tmpl_model::receipt::{Receipt, Record};

use super::build_ref::BuildRef;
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

pub async fn promote(app: &App, PromoteArgs { build_ref }: PromoteArgs) -> Result<Code> {
    let (workspace, name) = (app.workspace()?, &build_ref.name);
    workspace.project.require_declared(name)?;
    if build_ref.build.is_none() {
        return Err(Error::usage("name the build to promote")
            .hint(format!("write {name}@BUILD; `tmpl show {name}` lists them")));
    }
    let _lock = workspace.lock_template(name).await?;
    let record = workspace.record(&build_ref.name, build_ref.seek()).await?;
    let receipt = build_ref.among(&record)?;
    require_proved(receipt)?;
    move_name(app, &workspace, &record, receipt.clone()).await
}

pub async fn rollback(app: &App, RollbackArgs { name }: RollbackArgs) -> Result<Code> {
    let workspace = app.workspace()?;
    workspace.project.require_declared(&name)?;
    let _lock = workspace.lock_template(&name).await?;
    let build_ref = BuildRef { name, build: None };
    let record = workspace.record(&build_ref.name, build_ref.seek()).await?;
    let rejected = build_ref.among(&record)?;
    workspace.refuse_foreign_name(&record)?;
    let earlier = last_good(&workspace, &build_ref.name, &record).await?;
    // In this order, a crash in between cannot leave a name that the next build moves back.
    workspace.reject(rejected).await?;
    move_name(app, &workspace, &record, earlier).await
}

/// Of the builds that had the name before, the last that `promote` would take.
async fn last_good(workspace: &Workspace, name: &str, record: &Record) -> Result<Receipt> {
    let known = || record.earlier().into_iter().map(|receipt| receipt.build.clone()).collect();
    let mut refusals = Vec::new();
    for build in record.succession.clone().unwrap_or_else(known) {
        let receipt = match record.build(&build) {
            // A registry is asked for one build at a time.
            None if workspace.registry().is_some() => {
                workspace.record(name, Seek::Build(build.as_str())).await?.build(&build).cloned()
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

pub fn require_proved(receipt: &Receipt) -> Result<()> {
    let build = format!("{}@{}", receipt.template, receipt.build);
    match receipt.proved() {
        true => Ok(()),
        false => Err(Error::failed(format!("{build} has not passed its checks"))
            .hint(format!("run `tmpl check {build}` first"))),
    }
}

async fn move_name(app: &App, workspace: &Workspace, record: &Record, mut receipt: Receipt) -> Result<Code> {
    workspace.publish(&mut receipt, record).await?;
    let before = record.published.as_ref().map_or_else(String::new, |build| format!(" (was {build})"));
    let value = json!({ "name": receipt.template, "build": receipt.build, "previous": record.published });
    app.result(&value, [format!("{}: published {}{before}", receipt.template, receipt.build)])?;
    Ok(0)
}
