//! What a build would do, worked out without doing any of it.

use std::rc::Rc;

use tmpl_backend::optional::PlannedWork;
use tmpl_base::error::Result;
use tmpl_model::plan::{Plan, Reason, check_image_layers};
use tmpl_model::project::Network;
use tmpl_model::receipt::SnapshotId;

use crate::cached_layers::layer_keys;
use crate::decide::{Decision, Work, decide};
use crate::{Options, State, Status, Workspace};

pub struct DryRun {
    pub name: String,
    pub state: State,
    pub reasons: Vec<Reason>,
    pub work: Work,
    /// The steps that no layer holds.
    pub steps: Vec<String>,
}

/// Also returns what the backend has to say of the work, and fails if it would refuse it.
pub async fn dry_run(
    workspace: &Workspace,
    names: &[String],
    options: Options,
) -> Result<(Vec<DryRun>, Vec<String>)> {
    let (plans, statuses) = workspace.plan_and_observe(names).await?;
    workspace.refuse_withheld(names, &plans, &statuses).await?;
    workspace.admit_offline(names, &plans, &statuses, options).await?;
    admit(workspace, names, &plans, &statuses, options).await
}

pub(super) async fn admit(
    workspace: &Workspace,
    names: &[String],
    plans: &[Rc<Plan>],
    statuses: &[Status],
    options: Options,
) -> Result<(Vec<DryRun>, Vec<String>)> {
    let (mut decisions, mut dry_runs): (Vec<Decision>, _) = (Vec::new(), Vec::new());
    // The last layer of each template's build, where that exists already.
    let mut tops: Vec<Option<SnapshotId>> = Vec::new();
    for (plan, status) in plans.iter().zip(statuses) {
        let parent =
            plan.parent.as_ref().and_then(|parent| plans.iter().position(|other| other.name == parent.name));
        let parent_is_rebuilt = parent.is_some_and(|index| decisions[index].work.build);
        let known = status
            .known
            .after_parent(parent_is_rebuilt, parent.is_some_and(|index| decisions[index].hold.is_some()));
        let options = options.for_template(&plan.name, names);
        let decision @ Decision { mut work, .. } = decide(&known, &options);
        decisions.push(decision);
        work.publish = work.publish && !workspace.is_behind(&status.record)?;

        let (mut steps, mut top) = (Vec::new(), status.usable.as_ref().map(|it| it.snapshot.clone()));
        if work.build {
            refuse_too_many_layers(workspace, plan, options)?;
            let beneath = parent.and_then(|index| tops[index].clone());
            let cached;
            (cached, top) = match options.force || work.lock || (parent.is_some() && beneath.is_none()) {
                true => (0, None),
                false => cached_steps(workspace, plan, beneath).await?,
            };
            steps.extend(plan.steps[cached..].iter().map(|step| step.name().to_owned()));
        }
        tops.push(top);
        dry_runs.push(DryRun {
            name: plan.name.clone(),
            state: status.state,
            reasons: status.reasons.clone(),
            work,
            steps,
        });
    }
    let remarks = ask_quota(workspace, plans, &dry_runs).await?;
    Ok((dry_runs, remarks))
}

/// For a build that is to go to a registry as an image.
fn refuse_too_many_layers(workspace: &Workspace, plan: &Plan, options: Options) -> Result<()> {
    let is_image = workspace.backend.layers.as_ref().is_some_and(|layers| layers.are_an_image());
    if !is_image || workspace.registry().is_none() || options.experiment {
        return Ok(());
    }
    let template = workspace.project.template(&plan.name)?;
    check_image_layers(&plan.name, plan.layers()).map_err(|error| error.at(template.place()))
}

async fn ask_quota(workspace: &Workspace, plans: &[Rc<Plan>], dry_runs: &[DryRun]) -> Result<Vec<String>> {
    let Some(quota) = &workspace.backend.quota else { return Ok(Vec::new()) };
    let planned = plans.iter().zip(dry_runs).map(|(plan, DryRun { work, .. })| PlannedWork {
        template: plan.name.clone(),
        size: plan.target.size,
        build: work.build,
        verify: work.verify,
        network_checks: plan.checks.iter().any(|check| check.network == Network::Open),
        renew: work.renew,
    });
    let planned: Vec<_> = planned.filter(|work| work.build || work.verify || work.renew).collect();
    workspace.interrupt().guard(quota.admit(&planned)).await
}

/// How many of a plan's first steps have a layer on `top`, its parent's, and the last layer if all have.
async fn cached_steps(
    workspace: &Workspace,
    plan: &Plan,
    mut top: Option<SnapshotId>,
) -> Result<(usize, Option<SnapshotId>)> {
    let jobs = [None].into_iter().chain(plan.steps.iter().map(Some));
    for (index, (key, job)) in layer_keys(workspace, plan, &plan.manifest)
        .iter()
        .zip(jobs)
        .enumerate()
        .skip(usize::from(top.is_some()))
    {
        match workspace.cached_layer(top.as_ref(), key, job).await? {
            Some((layer, _)) => top = Some(layer.snapshot),
            None => return Ok((index.saturating_sub(1), None)),
        }
    }
    Ok((plan.steps.len(), top))
}
