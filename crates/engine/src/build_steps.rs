//! Makes a build: the base, then each step that no layer holds already.

mod seal_output;
mod secret_leaks;

use tmpl_backend::secret::{PreexistingMatches, Secrets};
use tmpl_backend::{CachedLayer, Checkpoints, InputFolders, Machine, Origin, Purpose, SaveOptions, Spec};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::plan::Job;
use tmpl_model::project::name_from;
use tmpl_model::reads::JobKind;
use tmpl_model::receipt::{BuildId, LayerNotes, Receipt, SnapshotId, StepRecord};

use crate::cached_layers::layer_keys;
use crate::failed_state::{FailedState, NOT_KEPT};
use crate::job::PreparedJob;
use crate::job_log::Log;
use crate::{Run, failure_message};
use seal_output::read_seal;

/// How a run came by a layer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passed {
    Made,
    Reused,
}

/// The base, which has no job, or a step.
#[derive(Clone, Copy)]
struct Unit<'a> {
    number: usize,
    key: Digest,
    job: Option<&'a Job>,
}

impl<'a> Run<'a> {
    pub(super) async fn build_steps(&self, build: BuildId, parent: Option<&Receipt>) -> Result<Receipt> {
        let Self { workspace, plan, options, .. } = *self;
        let jobs = [None].into_iter().chain(plan.steps.iter().map(Some));
        let units = jobs.zip(layer_keys(workspace, plan)).enumerate().map(|(number, (job, key))| Unit {
            number,
            key,
            job,
        });
        let units: Vec<_> = units.skip(usize::from(parent.is_some())).collect();
        let per_layer = match workspace.backend.capabilities.checkpoints {
            Checkpoints::EveryStep => 1,
            Checkpoints::EndOnly => units.len(),
        };

        let mut receipt = self.blank_receipt(build, parent);
        receipt.unpinned.extend(plan.base.provider().map(|backend| format!("{backend}'s own machine")));
        if plan.base.dockerfile.as_ref().is_some_and(|dockerfile| dockerfile.reading.fetches) {
            let image = &plan.base.image.name;
            receipt.unpinned.insert(format!("whatever the Dockerfile of image `{image}` fetched by itself"));
        }
        let mut top = parent.map(|parent| parent.snapshot.clone());
        let mut missed = Vec::new();
        for (index, group) in units.chunks(per_layer).enumerate() {
            let last = group[group.len() - 1];
            if let (true, Some(job), Some(top)) = (options.audit, last.job, &top) {
                missed.extend(self.audit_step(job, top, &receipt.build).await?);
            }
            // Templates that begin alike share layers, so each is made once. Few locks serve all keys.
            let _lock = workspace.lock(&last.key.short()[..4], &self.label(last)).await?;
            // Any other base is fixed by its pin. Templates that share a Dockerfile run it once.
            let runs = last.job.is_some()
                || (plan.base.dockerfile.is_some() && !workspace.forced_bases.borrow().contains(&last.key));
            let cached = match options.force && runs && self.passed.is_empty() {
                true => None,
                false => {
                    workspace
                        .interrupt()
                        .guard(workspace.cached_layer(top.as_ref(), &last.key, last.job))
                        .await?
                }
            };
            let is_fresh = |layer: &CachedLayer| self.passed.get(&layer.snapshot) == Some(&Passed::Made);
            let layer = match cached.filter(|(layer, _)| !(options.force && runs) || is_fresh(layer)) {
                Some((layer, reads)) => {
                    if let Some((job, reads)) = last.job.zip(reads) {
                        self.observed(JobKind::Step, job, &reads, true)?;
                    }
                    let how = self.passed.get(&layer.snapshot).copied().unwrap_or(Passed::Reused);
                    self.passing.borrow_mut().insert(layer.snapshot.clone(), how);
                    self.reuse(group, layer, &mut receipt)
                }
                None => {
                    // Better now than after an hour of the steps before.
                    for job in units[index * per_layer..].iter().filter_map(|unit| unit.job) {
                        Secrets::from_host(&job.secrets).map_err(|error| error.at(&job.place))?;
                    }
                    let layer = self.make_with_retries(group, top.as_ref(), &mut receipt).await?;
                    self.passing.borrow_mut().insert(layer.clone(), Passed::Made);
                    workspace
                        .forced_bases
                        .borrow_mut()
                        .extend((options.force && last.job.is_none()).then_some(last.key));
                    layer
                }
            };
            top = Some(layer);
        }
        self.refuse_missed(&missed)?;
        Ok(Receipt { snapshot: top.unwrap_or_default(), unrecorded: self.unrecorded.take(), ..receipt })
    }

    fn name(&self, unit: Unit) -> String {
        unit.job.map_or_else(|| format!("image {}", self.plan.base.image.name), |job| job.name().to_owned())
    }

    fn label(&self, unit: Unit) -> String {
        format!("{} [{}/{}] {}", self.plan.name, unit.number, self.plan.steps.len(), self.name(unit))
    }

    /// Relative to the home.
    fn log_file(&self, unit: Unit, build: &BuildId) -> String {
        format!("{}/{:03}-{}.log", self.journal.relative(build), unit.number, name_from(&self.name(unit)))
    }

    fn reuse(
        &self,
        group: &[Unit],
        CachedLayer { snapshot, notes }: CachedLayer,
        receipt: &mut Receipt,
    ) -> SnapshotId {
        let passed = self.passed.get(&snapshot);
        for &unit in group {
            if passed.is_none() {
                self.workspace.ui().skipped(&self.label(unit), "cached");
            }
            let isolation = notes.isolation.clone();
            receipt.steps.push(StepRecord {
                name: self.name(unit),
                cached: passed != Some(&Passed::Made),
                seconds: notes.seconds,
                timeout_seconds: notes.timeout_seconds,
                isolation,
            });
            if let Some(log) = &notes.log {
                // It is gone if the build that made it is, or was never on this machine.
                _ = std::fs::hard_link(
                    self.workspace.home().path(log),
                    self.workspace.home().path(self.log_file(unit, &receipt.build)),
                );
            }
        }
        if let Some(base) = notes.inherited {
            receipt.fork = self.plan.fork.on(base);
        }
        receipt.unpinned.extend(notes.unpinned);
        (receipt.packages, receipt.facts) = (notes.packages, notes.facts);
        snapshot
    }

    /// A step with a layer of its own is tried again on a fresh machine.
    async fn make_with_retries(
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
            watched: jobs().any(Job::is_watched),
            console: Some(
                self.workspace
                    .home()
                    .path(self.log_file(group[0], &receipt.build))
                    .with_extension("console.log"),
            ),
            ..self
                .spec(Purpose::Build)
                .with_network(jobs().any(|job| job.network))
                .with_caches(jobs().flat_map(|job| job.caches.iter().cloned()).collect())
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
        (draft.packages, draft.facts) = (notes.packages.clone(), notes.facts.clone());

        let last = group[group.len() - 1];
        let sealed = (last.number == self.plan.steps.len()).then_some(&draft);
        let made = if sealed.is_some() { self.plan.steps.iter().collect() } else { Vec::from_iter(jobs()) };
        let how = SaveOptions {
            key: Some(last.key),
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

    pub(super) fn spec(&self, purpose: Purpose) -> Spec {
        let plan = self.plan;
        let has_start = purpose != Purpose::Build && plan.fork.has_stages();
        Spec { kvm: plan.needs_kvm(), has_start, ..Spec::new(&plan.name, purpose, plan.target.size) }
    }
}
