//! `tmpl check`: proves a build again.

use tmpl_backend::Query;
use tmpl_base::error::{Error, Result};
use tmpl_model::plan::Plan;
use tmpl_model::receipt::Receipt;

use crate::frozen_inputs::FrozenInputs;
use crate::{Findings, Options, Run, Workspace};

/// Runs a build's checks as they are today, in a fresh fork, and keeps the proof with it.
pub async fn check(
    workspace: &Workspace,
    plan: &Plan,
    receipt: &mut Receipt,
    options: Options,
) -> Result<Findings> {
    let frozen_inputs = FrozenInputs::default();
    frozen_inputs.copy_jobs(workspace, &plan.checks)?;
    let run = Run::new(workspace, plan, &frozen_inputs, options);
    let _lock = workspace.lock_template(&plan.name).await?;
    // Another run may have added proofs, or removed the build, while this one waited.
    let record = workspace.record_or_own(&plan.name, Query::build(receipt.build.as_str())).await?;
    *receipt = record.builds.into_iter().find(|kept| kept.build == receipt.build).ok_or_else(|| {
        Error::failed(format!("build {} was removed in the meantime", receipt.build)).hint("try again")
    })?;
    workspace.fetch(receipt, record.published.as_ref() == Some(&receipt.build)).await?;
    if let Some(backend) = &workspace.backend.scrub {
        backend.scrub(receipt).await?;
    }
    run.begin(&receipt.build).await?;
    let findings = run.verify(receipt).await?;
    run.share_proofs(receipt).await.map(|()| findings)
}
