//! Runs the base or some steps in a new machine, and saves its disk as a layer.

use tmpl_backend::secret::{PreexistingMatches, Secrets};
use tmpl_backend::{InputFolders, Machine, Origin, Purpose, SaveOptions, Spec};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::plan::Job;
use tmpl_model::project::{Cache, Network};
use tmpl_model::reads::JobKind;
use tmpl_model::receipt::{BuildId, LayerNotes, Receipt, SnapshotId, StepRecord};

use super::seal_output::read_seal;
use super::{Unit, secret_leaks};
use crate::cached_layers::layer_keys;
use crate::failed_state::{FailedState, NOT_KEPT};
use crate::job::PreparedJob;
use crate::job_log::Log;
use crate::{Run, failure_message};

impl<'a> Run<'a> {
    /// A step with a layer of its own is tried again on a fresh machine.
    pub(super) async fn make_with_retries(
        &self,
        group: &[Unit<'a>],
        top: Option<&SnapshotId>,
        receipt: &mut Receipt,
    ) -> Result<SnapshotId> {
        let mut prepared_jobs = Vec::new();
        for unit in group {
            prepared_jobs.push(match unit.job {
                Some(job) => Some(self.prepared(job, JobKind::Step, receipt.fork.base()).await?),
                None => None,
            });
        }
        let mut retries = if let [Unit { job: Some(job), .. }] = group { job.retries } else { 0 };
        let made = loop {
            match self.make(group, &prepared_jobs, top, receipt, retries == 0).await {
                Err(error)
                    if error.kind() == Kind::Failed
                        && prepared_jobs.iter().flatten().any(|it| it.was_unfit.take()) =>
                {
                    self.workspace.ui().note(format!("{error}; running it again, with every call watched"));
                }
                Err(error)
                    if error.is_verdict()
                        && let Some(tool) = prepared_jobs
                            .iter()
                            .flatten()
                            .find_map(|it| it.last_resorts.added_for.take()) =>
                {
                    let why = format!("{tool} did not trust the gateway");
                    self.workspace
                        .ui()
                        .note(format!("{error}, since {why}; running it again, with a setting for that"));
                }
                Err(error) if self.may_retry(&error, &mut retries) => {}
                made => break made,
            }
        };
        for prepared in prepared_jobs.iter().flatten() {
            let Some(reads) = prepared.reads.take() else { continue };
            if let (Ok(layer), Some(read_sets)) = (&made, &self.workspace.backend.read_sets) {
                read_sets.keep(layer, &reads)?;
            }
            if let Err(error) = self.observed(JobKind::Step, prepared.job, &reads, made.is_ok()) {
                return with_cleanup(made, Err(error));
            }
        }
        made
    }

    /// To be recorded anew or vendored, a step must fetch what it would find in its usual caches.
    fn caches_of(&self, job: &Job, build: &BuildId) -> Vec<Cache> {
        let mut caches = job.caches.clone();
        let is_cold = self.options.cold_caches || (self.options.record_anew && !job.fetches.is_empty());
        for cache in caches.iter_mut().filter(|_| is_cold) {
            (cache.key, cache.fallback) = (build.to_string(), None);
        }
        caches
    }

    fn may_retry(&self, error: &Error, retries: &mut u32) -> bool {
        let again = *retries > 0 && error.kind() == Kind::Failed;
        if again {
            self.workspace.ui().note(format!("{error}; trying again ({retries} left)"));
            *retries -= 1;
        }
        again
    }

    async fn make(
        &self,
        group: &[Unit<'a>],
        prepared_jobs: &[Option<PreparedJob<'a>>],
        top: Option<&SnapshotId>,
        receipt: &mut Receipt,
        last_try: bool,
    ) -> Result<SnapshotId> {
        let jobs = || group.iter().filter_map(|unit| unit.job);
        let spec = Spec {
            watch: jobs().find(|job| job.is_watched()).map(|job| self.watch_method(job)),
            console: Some(
                self.workspace
                    .home()
                    .path(self.log_file(group[0], &receipt.build))
                    .with_extension("console.log"),
            ),
            ..self
                .spec(Purpose::Build)
                .with_network(jobs().map(|job| job.network).max().unwrap_or(Network::None))
                .with_caches(jobs().flat_map(|job| self.caches_of(job, &receipt.build)).collect())
        };
        let mut secrets = Secrets::default();
        prepared_jobs.iter().flatten().for_each(|prepared| secrets.extend(&prepared.secrets));

        // The first unit's line is on the screen while its machine starts.
        let open_log = |unit, build| {
            Log::create(
                self.workspace.home().path(self.log_file(unit, build)),
                self.workspace.ui(),
                self.label(unit),
                &secrets,
            )
        };
        let mut log = open_log(group[0], &receipt.build)?;
        let (origin, inherited) = match top {
            Some(top) => (Origin::Snapshot(top), None),
            None => {
                let (origin, inherited) = self.base_origin(&mut log).await?;
                (self.onto_disk(origin, &mut log).await?, inherited)
            }
        };
        let mut log = Some(log);
        self.workspace.interrupt().check()?;
        let place = group[0].job.map_or(&self.plan.base.image.place, |job| &job.place);
        let machine = self.workspace.backend.runtime.start(origin, &spec).await.map_err(|error| {
            match self.boots() && error.kind() != Kind::Interrupted {
                true => error.at(place),
                false => error,
            }
        })?;

        let mut notes = LayerNotes { isolation: machine.isolation(), inherited, ..LayerNotes::default() };
        let mut draft = receipt.clone();
        let mut old = PreexistingMatches::default();
        for (&unit, prepared) in group.iter().zip(prepared_jobs) {
            let done = async {
                let mut log = log.take().map_or_else(|| open_log(unit, &receipt.build), Ok)?;
                let done = self.run_unit(&*machine, prepared.as_ref(), &mut log, &mut notes, &mut old).await;
                let seconds = log.finish(done.is_ok());
                done.and(seconds)
            };
            let done = done.await;
            let to_be_kept =
                done.as_ref().err().is_none_or(|it| self.options.keep_failed && it.kind() == Kind::Failed);
            let searched = match prepared.as_ref().filter(|_| to_be_kept) {
                Some(it) => self.refuse_leaks(&*machine, it.job, it.secrets.except_in(old.clone())).await,
                None => Ok(()),
            };
            let (error, failed) = match (done, searched) {
                (Err(error), Ok(())) => {
                    (error, prepared.as_ref().filter(|_| last_try).map(FailedState::of_job))
                }
                (Err(error), Err(why)) => (error.detail(format!("{NOT_KEPT}: {why}")), None),
                (Ok(_), Err(error)) => (error, None),
                (Ok(seconds), Ok(())) => {
                    prepared.iter().for_each(|it| self.note_fetched(it, unit.number, &mut draft, &mut notes));
                    notes.seconds += seconds;
                    notes.timeout_seconds = unit.job.map(|job| job.timeout.as_secs_f64());
                    notes.log = Some(self.log_file(unit, &receipt.build));
                    draft.steps.push(StepRecord {
                        name: self.name(unit),
                        cached: false,
                        seconds,
                        timeout_seconds: notes.timeout_seconds,
                        isolation: machine.isolation(),
                    });
                    continue;
                }
            };
            return Err(self.abandon(machine, failed, &secrets.except_in(old), error).await);
        }
        if let Some(base) = notes.inherited.clone() {
            draft.fork = self.plan.fork.on(base);
        }
        draft.unpinned.extend(notes.unpinned.clone());
        draft.hosts.extend(notes.hosts.clone());
        (draft.packages, draft.facts) = (notes.packages.clone(), notes.facts.clone());

        let last = group[group.len() - 1];
        let sealed = (last.number == self.plan.steps.len()).then_some(&draft);
        let made = if sealed.is_some() { self.plan.steps.iter().collect() } else { Vec::from_iter(jobs()) };
        let how = SaveOptions {
            key: Some(match draft.fingerprint == receipt.fingerprint {
                true => last.key,
                false => layer_keys(self.workspace, self.plan, &draft.manifest)[last.number],
            }),
            notes: &notes,
            secrets: &secrets.except_in(old),
            inputs: InputFolders::new(made.iter().map(|job| job.mount.as_str())),
            timeout: self.plan.save_timeout,
            receipt: sealed,
            checks: &self.plan.check_sections(),
        };
        let snapshot = machine.save_disk(how).await.map_err(|error| match last.job {
            Some(job) => failure_message::placed(error, job),
            None => error,
        })?;
        *receipt = draft;
        Ok(snapshot)
    }

    async fn run_unit(
        &self,
        machine: &dyn Machine,
        prepared: Option<&PreparedJob<'a>>,
        log: &mut Log,
        notes: &mut LayerNotes,
        old: &mut PreexistingMatches,
    ) -> Result<()> {
        if self.goes_without_shell(machine).await? {
            let workdir = notes.inherited.as_ref().and_then(|base| base.cwd.as_deref());
            return machine.make_folder(workdir.unwrap_or("/")).await;
        }
        let Some(prepared) = prepared else {
            self.workspace.interrupt().guard(self.finish_base(machine, log)).await?;
            return self.workspace.interrupt().guard(self.inherit(machine, &mut notes.inherited)).await;
        };
        let mut retries = if self.shares_machine() { prepared.job.retries } else { 0 };
        *old = self.old_text(machine, &prepared.secrets).await?;
        loop {
            let done = self.guarding_caches(machine, prepared, self.perform(machine, prepared, log)).await;
            let done = match done.map_err(|error| secret_leaks::masked(error, &prepared.secrets)) {
                Err(error) if !self.may_retry(&error, &mut retries) => return Err(error),
                done => done.ok(),
            };
            self.tidy(machine, prepared.job).await?;
            if let Some(machine) = machine.abilities().many_steps {
                let settled = self.workspace.interrupt().guard(machine.settle()).await;
                settled.map_err(|error| failure_message::placed(error, prepared.job))?;
            }
            if let Some((printed, unpinned)) = done {
                *old = self.with_installed(machine, &prepared.secrets, std::mem::take(old)).await?;
                notes.unpinned.extend(unpinned.iter().map(|source| prepared.secrets.mask(source)));
                read_seal(&printed, self.plan.target.arch, notes);
                return Ok(());
            }
        }
    }
}
