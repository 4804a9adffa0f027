//! Runs a template's checks in a fork that is already running. What has been used proves nothing of its
//! build, so no proof is kept.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tmpl_backend::{ALLOWLIST_NETWORK, Machine};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_model::guest;
use tmpl_model::plan::Plan;
use tmpl_model::project::Network;
use tmpl_model::reads::JobKind;
use tmpl_model::receipt::{BuildId, CheckRecord};

use crate::frozen_inputs::FrozenInputs;
use crate::verify::Findings;
use crate::{Journal, Options, Run, Workspace, evidence};

/// Returns, beside what was found, the folder of the logs and the evidence.
pub async fn check_running_fork(
    workspace: &Workspace,
    plan: &Plan,
    machine: &dyn Machine,
    build: &BuildId,
) -> Result<(Findings, PathBuf)> {
    let frozen_inputs = FrozenInputs::default();
    frozen_inputs.copy_jobs(workspace, &plan.checks)?;
    let name = format!("{}+{}+{}+fork", workspace.project.name, plan.name, workspace.backend.kind);
    let _lock = workspace.lock(&name, &format!("a fork of `{}`", plan.name)).await?;
    let journal: Journal = workspace.journal(&plan.name).of_forks();
    journal.keep_only(&BTreeSet::from([build]))?;
    journal.begin(build, plan.fingerprint)?;
    let log_folder = journal.log_folder(build);
    evidence::clear(&log_folder)?;

    // A fork may outlive its build's receipt.
    let builds = workspace.interrupt().guard(workspace.own_record(&plan.name)).await?.builds;
    let receipt = builds.iter().find(|kept| kept.build == *build).or(builds.first());
    let base = receipt.map(|receipt| receipt.fork.base()).unwrap_or_default();

    let run = Run { journal, ..Run::new(workspace, plan, &frozen_inputs, Options::default()) };
    let mut findings = Findings::default();
    for (number, check) in (1..).zip(&plan.checks) {
        // The apt proxy that such a check is given would be a way past `--allow`.
        if check.network == Network::Open
            && ["none", ALLOWLIST_NETWORK].contains(&&*machine.isolation().network)
        {
            let error = Error::failed(format!("check `{}` was not run: it needs the network", check.name()))
                .at(&check.place)
                .hint("check a fork that was made with `--network`");
            findings.records.push(CheckRecord {
                name: check.name().to_owned(),
                passed: false,
                seconds: 0.0,
                isolation: machine.isolation(),
                failure: Some(error.to_string()),
                evidence: Vec::new(),
            });
            findings.failures.push(error);
            continue;
        }
        let prepared = run.prepared(check, JobKind::Check, base.clone()).await?;
        let ran = run.run_check(machine, build, number, &prepared, &mut findings).await;
        // The fork lives on, so it is tidied even after Ctrl-C.
        with_cleanup(ran, machine.run_internal(guest::TIDY.argv([&check.mount])).await.map(drop))?;
    }
    Ok((findings, log_folder))
}
