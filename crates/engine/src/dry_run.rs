//! What a build would do, worked out without doing any of it.

use std::rc::Rc;

use tmpl_backend::PlannedWork;
use tmpl_base::error::Result;
use tmpl_base::target::BackendKind;
use tmpl_model::plan::{Plan, Reason, check_image_layers};
use tmpl_model::receipt::SnapshotId;

use crate::build_steps::layer_keys;
use crate::{Options, State, Status, Workspace};

pub struct DryRun {
    pub name: String,
    pub state: State,
    pub reasons: Vec<Reason>,
    /// Of "lock", "build", "renew", "verify" and "publish".
    pub work: Vec<&'static str>,
    /// The steps that no layer holds.
    pub steps: Vec<String>,
}

impl DryRun {
    pub(super) fn pushes(&self) -> bool {
        self.work.iter().any(|work| ["build", "publish"].contains(work))
    }
}

/// Also returns what the backend has to say of the work, and fails if it would refuse it.
pub async fn dry_run(
    workspace: &Workspace,
    names: &[String],
    options: Options,
) -> Result<(Vec<DryRun>, Vec<String>)> {
    let (plans, statuses) = workspace.plan_and_observe(names).await?;
    workspace.refuse_withheld(names, &plans, &statuses).await?;
    admit(workspace, names, &plans, &statuses, options).await
}

pub(super) async fn admit(
    workspace: &Workspace,
    names: &[String],
    plans: &[Rc<Plan>],
    statuses: &[Status],
    options: Options,
) -> Result<(Vec<DryRun>, Vec<String>)> {
    let mut dry_runs: Vec<DryRun> = Vec::new();
    for (plan, status) in plans.iter().zip(statuses) {
        let parent =
            plan.parent.as_ref().and_then(|parent| plans.iter().position(|other| other.name == parent.name));
        let uprooted = parent.is_some_and(|index| dry_runs[index].work.contains(&"build"));
        let forced = options.force && (names.is_empty() || names.contains(&plan.name));
        let kept = status.usable.as_ref().filter(|_| !forced && !uprooted);
        let proved = kept
            .and_then(|receipt| receipt.proof(&plan.checks_key, plan.target.size))
            .is_some_and(|p| p.passed);
        let published = kept.is_some_and(|receipt| status.record.published.as_ref() == Some(&receipt.build));
        let work = [
            ("lock", status.state == State::Unpinned),
            ("build", kept.is_none()),
            ("renew", status.due.is_some() && !forced && (status.held || !uprooted)),
            ("verify", !proved),
            ("publish", !published && !options.no_publish && !workspace.is_behind(&status.record)?),
        ];
        let work = work.into_iter().filter(|&(name, needed)| {
            needed && status.state != State::Withheld && (forced || !status.held || name == "renew")
        });
        let work: Vec<_> = work.map(|(name, _)| name).collect();
        let mut steps = Vec::new();
        if work.contains(&"build") {
            // A disk travels in a number of layers that its steps do not decide.
            if workspace.registry().is_some() && !options.experiment && workspace.kind != BackendKind::Qemu {
                let template = workspace.project.template(&plan.name)?;
                check_image_layers(&plan.name, plan.layers()).map_err(|error| error.at(template.place()))?;
            }
            let fresh = forced || uprooted || status.state == State::Unpinned;
            let cached = if fresh {
                0
            } else {
                cached_steps(workspace, plan, parent.map(|index| &statuses[index])).await?
            };
            steps.extend(plan.steps[cached..].iter().map(|step| step.name().to_owned()));
        }
        dry_runs.push(DryRun {
            name: plan.name.clone(),
            state: status.state,
            reasons: status.reasons.clone(),
            work,
            steps,
        });
    }
    let work = plans.iter().zip(&dry_runs).map(|(plan, dry_run)| PlannedWork {
        template: plan.name.clone(),
        size: plan.target.size,
        build: dry_run.work.contains(&"build"),
        verify: dry_run.work.contains(&"verify"),
        network_checks: plan.checks.iter().any(|check| check.network),
        renew: dry_run.work.contains(&"renew"),
    });
    let work: Vec<_> = work.filter(|work| work.build || work.verify || work.renew).collect();
    let remarks = workspace.interrupt().guard(workspace.backend.admit(&work)).await?;
    Ok((dry_runs, remarks))
}

/// How many of a plan's first steps have a layer.
async fn cached_steps(workspace: &Workspace, plan: &Plan, parent: Option<&Status>) -> Result<usize> {
    let mut top: Option<SnapshotId> =
        parent.and_then(|parent| Some(parent.usable.as_ref()?.snapshot.clone()));
    for (index, key) in layer_keys(workspace, plan).iter().enumerate().skip(usize::from(parent.is_some())) {
        match workspace.backend.cached(top.as_ref(), key).await? {
            Some(layer) => top = Some(layer.snapshot),
            None => return Ok(index.saturating_sub(1)),
        }
    }
    Ok(plan.steps.len())
}
