//! `tmpl build`: takes each template from how it stands to current.

use std::cell::Cell;
use std::rc::Rc;

use tmpl_backend::Sweep;
use tmpl_base::error::{Kind, Result};
use tmpl_model::plan::Plan;
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt};

use crate::decide::{Decision, decide};
use crate::frozen_inputs::FrozenInputs;
use crate::learning::Learning;
use crate::outcome::timed;
use crate::passes::{Pass, Progress};
use crate::pinning::Recorded;
use crate::status::stands_on;
use crate::{Action, Journal, Outcome, Phases, State, Status, Workspace, dry_run, schedule};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Build the named templates again, with no cached step.
    pub force: bool,
    /// Write no lock, and fail where one would have to grow.
    pub locked: bool,
    /// With `force`: only the steps that have fetched something are run again, and are held to no lock.
    pub record_anew: bool,
    /// Steps find their `cache` folders empty.
    pub cold_caches: bool,
    pub no_publish: bool,
    /// The build is for this user alone: it is not sent to a registry either. It goes with `no_publish`.
    pub experiment: bool,
    /// Leave a registry's builds there, unless this run must check them or build on them.
    pub no_pull: bool,
    pub keep_failed: bool,
    pub audit: bool,
    /// How many templates are worked on at once.
    pub jobs: usize,
}

impl Options {
    /// `--force` and `--audit` are for the templates that were named, and not for their ancestors.
    pub(super) fn for_template(self, name: &String, names: &[String]) -> Self {
        let is_named = names.is_empty() || names.contains(name);
        let (force, audit, record_anew) =
            (self.force && is_named, self.audit && is_named, self.record_anew && is_named);
        Self { force, audit, record_anew, ..self }
    }
}

/// One template's way through the pipeline.
pub(super) struct Run<'a> {
    pub workspace: &'a Workspace,
    pub plan: &'a Plan,
    pub frozen_inputs: &'a FrozenInputs,
    pub options: Options,
    pub journal: Journal,
    /// What a build that is made now gets.
    pub serial: Cell<u64>,
    pub learning: Learning,
    pub recorded: Recorded,
    pub progress: Progress,
}

/// Brings the named templates, or all, up to date. The phases returned are those that they share.
pub async fn build(
    workspace: &Workspace,
    names: &[String],
    options: Options,
) -> Result<(Vec<Outcome>, Phases)> {
    if options.audit && !workspace.watches() {
        return Err(workspace.cannot_audit());
    }
    let mut shared = Phases::default();
    let (mut plans, mut statuses) = timed(&mut shared.plan, workspace.plan_and_observe(names)).await?;
    workspace.refuse_withheld(names, &plans, &statuses).await?;
    workspace.admit_offline(names, &plans, &statuses, options).await?;
    if timed(&mut shared.pin, workspace.pin(&plans, &statuses, options.locked)).await? {
        (plans, statuses) = timed(&mut shared.plan, workspace.plan_and_observe(names)).await?;
    }
    workspace.claim()?;
    workspace.cache_recipes(&plans);
    workspace.backend.runtime.sweep(Sweep::Now).await?;

    let frozen_inputs = FrozenInputs::default();
    if options.force || options.audit || statuses.iter().any(Status::needs_work) {
        let (dry_runs, _) = dry_run::admit(workspace, names, &plans, &statuses, options).await?;
        let pushed = dry_runs.iter().filter(|it| !options.experiment && (it.work.build || it.work.publish));
        workspace.admit_pushes(&Vec::from_iter(pushed.map(|it| it.name.as_str()))).await?;
        let wanted = plans.iter().zip(&statuses).filter(|(_, status)| status.state != State::Withheld);
        wanted.into_iter().try_for_each(|(plan, _)| frozen_inputs.copy_plan(workspace, plan))?;
    }
    let frozen_inputs = &frozen_inputs;
    let outcomes = schedule::parents_first(&plans, statuses, options.jobs, async |plan, status, parent| {
        Run::new(workspace, plan, frozen_inputs, options.for_template(&plan.name, names))
            .update(status, parent)
            .await
    });
    Ok((outcomes.await, shared))
}

impl<'a> Run<'a> {
    pub(super) fn new(
        workspace: &'a Workspace,
        plan: &'a Plan,
        frozen_inputs: &'a FrozenInputs,
        options: Options,
    ) -> Self {
        Self {
            workspace,
            plan,
            frozen_inputs,
            options,
            journal: workspace.journal(&plan.name),
            serial: Cell::new(0),
            learning: Learning::default(),
            recorded: Recorded::default(),
            progress: Progress::default(),
        }
    }

    /// Returns, beside the outcome, the status that the template's children stand on.
    async fn update(&self, status: Status, parent: Option<Rc<Status>>) -> (Outcome, Option<Status>) {
        let Self { workspace, plan, options, .. } = *self;
        let mut outcome = Outcome::new(plan, Action::Current, &status);
        let is_relocked = plan.lineage().iter().any(|it| workspace.relocked.borrow().contains(&it.name));
        let parent_is_rebuilt =
            status.usable.as_ref().is_some_and(|build| !stands_on(build, parent.as_deref()));
        let known = status.known.after_parent(parent_is_rebuilt, parent.as_ref().is_some_and(|it| it.held));
        let Decision { state, work, .. } = decide(&known, &options);
        if state == State::Withheld {
            outcome.action = Action::Withheld;
            status
                .reasons
                .iter()
                .for_each(|why| workspace.ui().warn(format!("skipping `{}`: {why}", plan.name)));
            return (outcome, Some(status));
        }
        if state == State::Current
            && work.is_empty()
            && !options.audit
            && !is_relocked
            && !self.takes_name_from_registry(&status)
        {
            if let Err(error) = workspace.finish_pruning(&plan.name, &status.record).await {
                workspace.ui().warn(format!("cannot remove old builds of `{}`: {error}", plan.name));
            }
            return (outcome, Some(status));
        }
        // Boxed, or a run with nothing to do would copy its large state through every caller.
        match Box::pin(self.advance(parent.as_deref(), is_relocked, &mut outcome)).await {
            Ok(status) if outcome.errors.is_empty() => return (outcome, Some(status)),
            Ok(_) => {}
            Err(error) => outcome.errors.push(error),
        }
        // The last good build must outlive a fault that takes weeks to fix.
        if outcome.errors.iter().all(|error| error.kind() == Kind::Failed)
            && let Some(published) = status.record.published().filter(|it| workspace.expires_soon(it))
            && status.to_renew().is_none_or(|renewed| renewed.build != published.build)
        {
            outcome.errors.extend(self.renew(published).await.err());
        }
        outcome.action = Action::Failed;
        (outcome, None)
    }

    fn takes_name_from_registry(&self, status: &Status) -> bool {
        status.behind && !self.options.no_pull
    }

    pub(super) async fn pass(&self, parent: Option<&Status>, outcome: &mut Outcome) -> Result<Pass<Status>> {
        let Self { workspace, plan, options, .. } = *self;
        // Another process may have built it while we waited for the lock.
        let mut status = workspace.observe(plan, parent).await?;
        *outcome = Outcome { seconds: outcome.seconds, ..Outcome::new(plan, Action::Current, &status) };
        if let Some(receipt) = status.to_renew().filter(|_| decide(&status.known, &options).work.renew) {
            timed(&mut outcome.seconds.publish, self.renew(receipt)).await?;
            status = workspace.observe(plan, parent).await?;
            outcome.did(Action::Renewed);
        }
        let Decision { hold, work, .. } = decide(&status.known, &options);
        if hold.is_some() {
            (outcome.action, outcome.build) = (Action::Held, status.record.published.clone());
            status
                .reasons
                .first()
                .inspect(|why| workspace.ui().warn(format!("leaving `{}`: {why}", plan.name)));
            return Ok(Pass::Done(status));
        }
        self.refuse_foreign(&status.record, work.build).await?;

        let existing = status.usable.take().filter(|_| !work.build);
        let mut receipt = match self.obtain(existing, &status, parent, outcome).await? {
            Pass::Done(receipt) => receipt,
            Pass::Relocked(plan) => return Ok(Pass::Relocked(plan)),
        };
        let had_name = status.record.published.as_ref() == Some(&receipt.build);
        (outcome.build, outcome.published) = (Some(receipt.build.clone()), had_name);
        if options.audit {
            self.audit_checks(&receipt).await?;
        }
        if work.verify {
            outcome.errors = timed(&mut outcome.seconds.verify, self.verify(&mut receipt)).await?.failures;
            outcome.did(Action::Verified);
        }
        if work.build
            && outcome.errors.is_empty()
            && let Some(other) = self.deduplicate(&receipt, &status.record).await?
        {
            (outcome.action, outcome.build) = (Action::Adopted, Some(other.build.clone()));
            receipt = other;
        }
        workspace.interrupt().check()?;

        let publish = async {
            if outcome.errors.is_empty() && !options.experiment {
                self.share_bodies_with(&receipt).await?;
            }
            if !outcome.errors.is_empty() {
                self.share_proofs(&receipt).await?;
            } else if work.publish {
                outcome.published = self.try_publish(&mut receipt, &status.record).await?;
            } else if !options.experiment {
                workspace.share(&receipt).await?;
            }
            workspace.prune(&plan.name, workspace.project.settings.keep(), Some(&receipt.build)).await
        };
        timed(&mut outcome.seconds.publish, publish).await?;
        if !had_name || self.takes_name_from_registry(&status) {
            outcome.did(Action::Adopted);
        }
        (status.usable, status.held) = (Some(receipt), false);
        Ok(Pass::Done(status))
    }

    async fn renew(&self, receipt: &Receipt) -> Result<()> {
        let Some(backend) = &self.workspace.backend.expiry else { return Ok(()) };
        backend.renew(receipt, self.plan.save_timeout).await
    }

    async fn deduplicate(&self, ours: &Receipt, before: &BuildHistory) -> Result<Option<Receipt>> {
        let Some(backend) = &self.workspace.backend.deduplicate else { return Ok(None) };
        self.workspace.interrupt().guard(backend.deduplicate(ours, before)).await
    }

    /// Opens a new folder in the journal, and lets go of the failed state that the last one kept.
    pub(super) async fn begin(&self, build: &BuildId) -> Result<()> {
        if let Some(failed) = self.journal.last()?.and_then(|last| last.failed_state) {
            self.workspace.backend.snapshots.delete(&failed.snapshot).await?;
        }
        self.journal.begin(build, self.plan.fingerprint)
    }
}
