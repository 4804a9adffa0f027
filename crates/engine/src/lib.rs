//! The pipeline, written once for every backend: pin, plan, observe, construct, verify, publish.

mod audit;
mod base_image;
mod boot_disk;
mod build_steps;
mod certificates;
mod check_running_fork;
mod compose;
mod dry_run;
mod evidence;
mod failed_state;
mod failure_message;
mod input_copies;
mod job;
mod job_log;
mod journal;
mod new_receipt;
mod oci_base;
mod outcome;
mod project_ownership;
mod provider_base;
mod prune;
mod publish;
mod recipe;
mod recipe_cache;
mod registry_sync;
mod sandbox_refusal;
mod schedule;
pub mod since;
mod staging_tar;
mod staleness;
mod start_fork;
mod status;
mod verify;
mod withheld;
mod workspace;

use std::cell::Cell;
use std::rc::Rc;

use tmpl_backend::Checkpoints;
use tmpl_base::error::{Error, Kind, Result};
use tmpl_fetch::registry::Seek;
use tmpl_model::plan::Plan;
use tmpl_model::receipt::{BuildId, Receipt};

use input_copies::InputCopies;
use outcome::timed;

pub use check_running_fork::inspect;
pub use dry_run::dry_run;
pub use failed_state::FailedState;
pub use journal::Journal;
pub use outcome::{Action, Outcome, Phases};
pub use prune::surplus;
pub use sandbox_refusal::sandbox_refusal;
pub use staleness::BuildScope;
pub use start_fork::boot;
pub use status::{State, Status};
pub use verify::Findings;
pub use workspace::{Parts, Workspace};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Build the named templates again, with no cached step.
    pub force: bool,
    /// Refuse to write a lock.
    pub locked: bool,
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

/// One template's way through the pipeline.
struct Run<'a> {
    workspace: &'a Workspace,
    plan: &'a Plan,
    copies: &'a InputCopies,
    options: Options,
    journal: Journal,
    /// What a build that is made now gets.
    serial: Cell<u64>,
}

/// Brings the named templates, or all, up to date. The phases returned are those that they share.
pub async fn build(
    workspace: &Workspace,
    names: &[String],
    options: Options,
) -> Result<(Vec<Outcome>, Phases)> {
    if options.audit && workspace.backend.capabilities().checkpoints == Checkpoints::EndOnly {
        return Err(Error::usage(format!("{} cannot record what a step opens", workspace.kind))
            .hint("audit with `--backend local`"));
    }
    let mut shared = Phases::default();
    let (mut plans, mut statuses) = timed(&mut shared.plan, workspace.plan_and_observe(names)).await?;
    workspace.refuse_withheld(names, &plans, &statuses).await?;
    if timed(&mut shared.pin, workspace.pin(&plans, &statuses, options.locked)).await? {
        (plans, statuses) = timed(&mut shared.plan, workspace.plan_and_observe(names)).await?;
    }
    workspace.claim()?;
    workspace.cache_recipes(&plans);
    workspace.backend.sweep().await?;

    let mut copies = InputCopies::default();
    if options.force || options.audit || statuses.iter().any(Status::needs_work) {
        let (dry_runs, _) = dry_run::admit(workspace, names, &plans, &statuses, options).await?;
        let pushed = dry_runs.iter().filter(|dry_run| !options.experiment && dry_run.pushes());
        workspace.admit_pushes(pushed.map(|dry_run| dry_run.name.as_str())).await?;
        let wanted = plans.iter().zip(&statuses).filter(|(_, status)| status.state != State::Withheld);
        wanted.into_iter().try_for_each(|(plan, _)| copies.copy_plan(workspace, plan))?;
    }
    let copies = &copies;
    let outcomes = schedule::parents_first(&plans, statuses, options.jobs, async |plan, status, parent| {
        let named = names.is_empty() || names.contains(&plan.name);
        let options = Options { force: options.force && named, audit: options.audit && named, ..options };
        Run::new(workspace, plan, copies, options).update(status, parent).await
    });
    let outcomes = outcomes.await;
    Ok((outcomes, shared))
}

/// Runs a build's checks as they are today, in a fresh fork, and keeps the proof with it.
pub async fn check(
    workspace: &Workspace,
    plan: &Plan,
    receipt: &mut Receipt,
    options: Options,
) -> Result<Findings> {
    let mut copies = InputCopies::default();
    copies.copy_jobs(workspace, &plan.checks)?;
    let run = Run::new(workspace, plan, &copies, options);
    let _lock = workspace.lock_template(&plan.name).await?;
    // Another run may have added proofs, or removed the build, while this one waited.
    let record = workspace.record_at_hand(&plan.name, Seek::Build(receipt.build.as_str())).await?;
    *receipt = record.builds.into_iter().find(|kept| kept.build == receipt.build).ok_or_else(|| {
        Error::failed(format!("build {} was removed in the meantime", receipt.build)).hint("try again")
    })?;
    workspace.fetch(receipt, record.published.as_ref() == Some(&receipt.build)).await?;
    workspace.backend.scrub(receipt).await?;
    run.begin(&receipt.build).await?;
    let findings = run.verify(receipt).await?;
    run.pass_on(receipt).await.map(|()| findings)
}

impl<'a> Run<'a> {
    fn new(workspace: &'a Workspace, plan: &'a Plan, copies: &'a InputCopies, options: Options) -> Self {
        Self {
            workspace,
            plan,
            copies,
            options,
            journal: workspace.journal(&plan.name),
            serial: Cell::new(0),
        }
    }

    /// Returns, beside the outcome, the status that the template's children stand on.
    async fn update(&self, status: Status, parent: Option<Rc<Status>>) -> (Outcome, Option<Status>) {
        let mut outcome = Outcome::new(self.plan, Action::Current, &status);
        if status.state == State::Withheld {
            outcome.action = Action::Withheld;
            status
                .reasons
                .iter()
                .for_each(|why| self.workspace.ui().warn(format!("skipping `{}`: {why}", self.plan.name)));
            return (outcome, Some(status));
        }
        let same_parent =
            status.usable.as_ref().is_some_and(|build| status::stands_on(build, parent.as_deref()));
        let settled = status.state == State::Current && same_parent && status.due.is_none();
        let to_pull = status.behind && !self.options.no_pull;
        if settled && !to_pull && !self.options.force && !self.options.audit {
            if let Err(error) = self.workspace.finish_pruning(&self.plan.name, &status.record).await {
                self.workspace
                    .ui()
                    .warn(format!("cannot remove old builds of `{}`: {error}", self.plan.name));
            }
            return (outcome, Some(status));
        }
        // Boxed, or a run with nothing to do would copy its large state through every caller.
        match Box::pin(self.advance(parent.as_deref(), &mut outcome)).await {
            Ok(status) if outcome.errors.is_empty() => return (outcome, Some(status)),
            Ok(_) => {}
            Err(error) => outcome.errors.push(error),
        }
        // The last good build must outlive a fault that takes weeks to fix.
        if outcome.errors.iter().all(|error| error.kind() == Kind::Failed)
            && let Some(published) = status.record.published().filter(|it| self.workspace.is_due(it))
            && status.due.as_ref().is_none_or(|renewed| renewed.build != published.build)
        {
            outcome
                .errors
                .extend(self.workspace.backend.renew(published, self.plan.save_timeout).await.err());
        }
        outcome.action = Action::Failed;
        (outcome, None)
    }

    async fn advance(&self, parent: Option<&Status>, outcome: &mut Outcome) -> Result<Status> {
        let Self { workspace, plan, options, .. } = *self;
        let _lock = workspace.lock_template(&plan.name).await?;
        // Another process may have built it while we waited for the lock.
        let mut status = workspace.observe(plan, parent).await?;
        *outcome = Outcome::new(plan, Action::Current, &status);
        if let Some(receipt) = status.due.as_ref().filter(|_| !options.force) {
            timed(&mut outcome.seconds.publish, workspace.backend.renew(receipt, plan.save_timeout)).await?;
            status = workspace.observe(plan, parent).await?;
            outcome.did(Action::Renewed);
        }
        if status.held && (!options.force || parent.is_some_and(|parent| parent.held)) {
            outcome.action = Action::Held;
            outcome.build.clone_from(&status.record.published);
            status
                .reasons
                .first()
                .iter()
                .for_each(|why| workspace.ui().warn(format!("leaving `{}`: {why}", plan.name)));
            return Ok(status);
        }
        let mut existing = status.usable.take().filter(|_| !options.force);
        self.refuse_foreign(&status.record, existing.is_none()).await?;
        self.serial.set(status.record.next_serial());
        let parent = timed(&mut outcome.seconds.publish, self.gather(&mut existing, &status, parent)).await?;
        let build = existing.as_ref().map_or_else(BuildId::new, |receipt| Ok(receipt.build.clone()))?;
        self.begin(&build).await?;

        let mut receipt = match existing {
            Some(receipt) if !options.audit => receipt,
            existing => {
                let made = timed(&mut outcome.seconds.build, self.construct(build, parent.as_ref())).await;
                let made = self.journal.note_failure(made)?;
                if existing.is_none() {
                    timed(&mut outcome.seconds.publish, workspace.backend.keep(&made)).await?;
                    outcome.action = Action::Built;
                }
                existing.unwrap_or(made)
            }
        };
        outcome.build = Some(receipt.build.clone());
        outcome.published = status.record.published.as_ref() == Some(&receipt.build);

        if options.audit {
            self.audit_checks(&receipt).await?;
        }
        if !receipt.proof(&plan.checks_key, plan.target.size).is_some_and(|proof| proof.passed) {
            outcome.errors = timed(&mut outcome.seconds.verify, self.verify(&mut receipt)).await?.failures;
            outcome.did(Action::Verified);
        }
        if outcome.action == Action::Built
            && outcome.errors.is_empty()
            && let Some(other_build) =
                workspace.interrupt().guard(workspace.backend.deduplicate(&receipt, &status.record)).await?
        {
            (outcome.action, outcome.build) = (Action::Adopted, Some(other_build.build.clone()));
            receipt = other_build;
        }
        workspace.interrupt().check()?;

        let before = outcome.published;
        let publish = async {
            if !outcome.errors.is_empty() {
                self.pass_on(&receipt).await?;
            } else if !outcome.published && !options.no_publish {
                outcome.published = self.offer(&mut receipt, &status.record).await?;
            } else if !options.experiment {
                workspace.share(&receipt).await?;
            }
            workspace.prune(&plan.name, workspace.project.settings.keep(), Some(&receipt.build)).await
        };
        timed(&mut outcome.seconds.publish, publish).await?;
        if !before || (status.behind && !options.no_pull) {
            outcome.did(Action::Adopted);
        }
        (status.usable, status.held) = (Some(receipt), false);
        Ok(status)
    }

    /// Opens a new page of the journal, and lets go of the failed state that the last one kept.
    async fn begin(&self, build: &BuildId) -> Result<()> {
        if let Some(failed) = self.journal.last()?.and_then(|last| last.failed_state) {
            self.workspace.backend.delete(&failed.snapshot).await?;
        }
        self.journal.begin(build, self.plan.fingerprint)
    }
}
