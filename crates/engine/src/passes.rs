//! What a template's steps learn changes its plan, and a build must be of the final one. So the pipeline then makes
//! another pass, which finds the layers of the first and runs no step again.

use std::cell::RefCell;
use std::collections::HashMap;

use tmpl_backend::Change;
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::plan::Plan;
use tmpl_model::reads::JobKind;
use tmpl_model::receipt::{BuildId, Receipt, SnapshotId};

use crate::cached_layers::run_alike;
use crate::outcome::timed;
use crate::{Action, Outcome, Run, Status};

/// A later pass changes the lock only if a learned script has changed how its step is run, or somebody else writes it.
const MAX_PASSES: usize = 5;

pub(super) enum Pass<T> {
    Done(T),
    Relocked(Box<Plan>),
}

/// What one pass hands to the next.
#[derive(Default)]
pub(super) struct Progress {
    pub is_repeat: bool,
    build: RefCell<Option<BuildId>>,
    /// A build that is of the next pass's plan already, since its steps taught the lock nothing but fetches.
    made: RefCell<Option<Receipt>>,
    /// The layers that have been shown to the user, and whether this run made each.
    pub layers: RefCell<HashMap<SnapshotId, bool>>,
}

impl Run<'_> {
    /// `is_relocked` if an ancestor's lock has changed since the plan was made.
    pub(super) async fn advance(
        &self,
        parent: Option<&Status>,
        is_relocked: bool,
        outcome: &mut Outcome,
    ) -> Result<Status> {
        let Self { workspace, frozen_inputs, options, .. } = *self;
        let _lock = workspace.lock_template(&self.plan.name).await?;
        let mut newer = is_relocked.then(|| self.plan_again().map(Box::new)).transpose()?;
        let mut progress = Progress::default();
        for _ in 0..MAX_PASSES {
            let plan = newer.as_deref().unwrap_or(self.plan);
            let run = Run { progress, ..Run::new(workspace, plan, frozen_inputs, options) };
            match run.pass(parent, outcome).await? {
                Pass::Done(status) => return Ok(status),
                Pass::Relocked(plan) => {
                    (progress, newer) = (Progress { is_repeat: true, ..run.progress }, Some(plan))
                }
            }
        }
        Err(Error::failed(format!(
            "what the steps of `{}` read changes each time that they run",
            self.plan.name
        ))
        .hint("name those files in the steps' `inputs`"))
    }

    /// The build to go on with: the one that exists, pulled if it is needed here, or else a new one.
    pub(super) async fn obtain(
        &self,
        mut existing: Option<Receipt>,
        status: &Status,
        parent: Option<&Status>,
        outcome: &mut Outcome,
    ) -> Result<Pass<Receipt>> {
        // What is still to be done was decided for the build that exists, if one does.
        let is_wanted = |made: &Receipt| existing.as_ref().is_none_or(|other| other.build == made.build);
        if let Some(made) = self.progress.made.take().filter(is_wanted) {
            self.journal.amend(|attempt| attempt.fingerprint = made.fingerprint)?;
            return self.store(made, outcome).await;
        }
        self.serial.set(status.record.next_serial());
        let parent =
            timed(&mut outcome.seconds.publish, self.pull_needed(&mut existing, status, parent)).await?;
        let build =
            existing.as_ref().map(|receipt| receipt.build.clone()).or_else(|| self.progress.build.take());
        let build = build.map_or_else(&self.workspace.build_ids, Ok)?;
        self.begin(&build).await?;
        self.progress.build.replace(existing.is_none().then(|| build.clone()));
        if let Some(receipt) = existing.take_if(|_| !self.options.audit) {
            return Ok(Pass::Done(receipt));
        }
        let made = timed(&mut outcome.seconds.build, self.build_steps(build, parent.as_ref())).await;
        if made.as_ref().err().is_none_or(|error| error.kind() == Kind::Failed) {
            match self.relock(JobKind::Step, made.is_ok()) {
                Ok(Some(plan)) if made.is_ok() || !run_alike(&plan.steps, &self.plan.steps) => {
                    let is_of_plan =
                        |made: &Receipt| made.fingerprint == plan.fingerprint && existing.is_none();
                    self.progress.made.replace(made.ok().filter(is_of_plan));
                    return Ok(Pass::Relocked(Box::new(plan)));
                }
                Ok(Some(plan)) => self.journal.amend(|attempt| attempt.fingerprint = plan.fingerprint)?,
                Ok(None) => {}
                Err(error) => return with_cleanup(made, Err(error)).map(Pass::Done),
            }
        }
        let made = self.journal.note_failure(made)?;
        if let Some(audited) = existing {
            return Ok(Pass::Done(audited));
        }
        self.store(made, outcome).await
    }

    async fn store(&self, made: Receipt, outcome: &mut Outcome) -> Result<Pass<Receipt>> {
        timed(&mut outcome.seconds.publish, self.workspace.backend.catalog.store(&made, Change::Added))
            .await?;
        outcome.action = Action::Built;
        Ok(Pass::Done(made))
    }
}
