//! Proves a build: a fresh fork must come up, and every check must pass in it.

use std::time::{Duration, Instant};

use tmpl_backend::secret::Secrets;
use tmpl_backend::{Change, Exit, Machine, Origin, Purpose, Spec, WatchMethod};
use tmpl_base::error::{Error, Kind, Report, Result, with_cleanup};
use tmpl_model::plan::Job;
use tmpl_model::project::Network;
use tmpl_model::project::name_from;
use tmpl_model::reads::JobKind;
use tmpl_model::receipt::{BuildId, CheckRecord, Proof, Receipt, time_after};

use crate::cached_layers::run_alike;
use crate::job::PreparedJob;
use crate::job_log::Log;
use crate::start_and_ready::{boot_plainly, prove_start, save_start_log};
use crate::{FailedState, Run, evidence};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const DISK_FULL: &str = "No space left on device";

/// What the forks of one verification found.
#[derive(Default)]
pub struct Findings {
    pub records: Vec<CheckRecord>,
    pub failures: Vec<Error>,
}

impl<'a> Run<'a> {
    /// Keeps the proof with the build whether it passed or not, unless all that failed was the host.
    pub(super) async fn verify(&self, receipt: &mut Receipt) -> Result<Findings> {
        let mut findings = Findings::default();
        evidence::clear(&self.journal.log_folder(&receipt.build))?;
        for (network, checks) in self.forks() {
            self.try_fork(receipt, network, &checks, &mut findings).await?;
        }
        let relocked = self.relock(JobKind::Check, false)?;
        let plan = relocked.as_ref().unwrap_or(self.plan);
        if !run_alike(&plan.checks, &self.plan.checks) {
            return Box::pin(
                Run::new(self.workspace, plan, self.frozen_inputs, self.options).verify(receipt),
            )
            .await;
        }
        let passed = findings.failures.is_empty();
        if passed || findings.failures.iter().any(Error::is_verdict) {
            receipt.add_proof(Proof {
                key: plan.checks_key,
                size: plan.target.size,
                passed,
                time: time_after(self.workspace.now(), receipt.proofs.iter().map(|proof| proof.time)),
                checks: findings.records.clone(),
                manifest: plan.check_sections(),
            });
            self.workspace.backend.catalog.store(receipt, Change::Checked).await?;
        }
        Ok(findings)
    }

    /// Takes the verdict out of a guest's failure where the host left it too little disk or memory.
    fn blame(&self, machine: &dyn Machine, error: Error) -> Error {
        if !error.is_verdict() {
            return error;
        }
        let Report { message, details, .. } = error.report();
        let is_full = match self.workspace.home().is_full() {
            Ok(is_full) => is_full,
            Err(fault) => return error.inconclusive().detail(fault.to_string()),
        };
        let shortage = if is_full || details.iter().any(|line| line.contains(DISK_FULL)) {
            "a disk is full"
        } else if message.ends_with(&Exit::OutOfMemory(Exit::KILLED).describe(Duration::ZERO))
            && machine.isolation().memory_bytes.is_some_and(|had| had < self.plan.target.size.bytes())
        {
            "this host has less memory than the template's size"
        } else {
            return error;
        };
        error.inconclusive().detail(format!("{shortage}, so this is not held against the build"))
    }

    /// The checks, numbered, by the fork that they run in. One without the network is always made,
    /// since that is how users get their forks.
    pub(super) fn forks(&self) -> Vec<(bool, Vec<(usize, &'a Job)>)> {
        let checks = (1..).zip(&self.plan.checks);
        let (online, offline): (Vec<_>, Vec<_>) =
            checks.partition(|(_, check)| check.network == Network::Open);
        [(false, offline), (true, online)]
            .into_iter()
            .filter(|(online, checks)| !online || !checks.is_empty())
            .collect()
    }

    async fn try_fork(
        &self,
        receipt: &Receipt,
        network: bool,
        checks: &[(usize, &'a Job)],
        findings: &mut Findings,
    ) -> Result<()> {
        let Self { workspace, plan, .. } = *self;
        let name = if network { "start a fork with the network" } else { "start a fork" };
        let task = workspace.ui().task(format!("{}: {name}", plan.name));
        workspace.interrupt().check()?;
        let log = self.journal.log_folder(&receipt.build).join(format!("check-00-{}.log", name_from(name)));
        let console = Some(log.with_extension("console.log"));
        let spec = Spec {
            console,
            watch: checks.iter().any(|(_, check)| check.is_watched()).then_some(WatchMethod::Calls),
            compose: workspace.services(&plan.fork)?,
            ..self.spec(Purpose::Check).with_network(network.into())
        };
        let machine = workspace.backend.runtime.start(Origin::Snapshot(&receipt.snapshot), &spec).await?;

        let earlier = findings.failures.len();
        let mut first_failed = None;
        let work = async {
            let booted = workspace.interrupt().guard(async {
                if self.goes_without_shell(&*machine).await? {
                    return boot_plainly(&*machine).await.map(drop);
                }
                match prove_start(&*machine, &spec, &receipt.fork).await {
                    Err(error) if error.is_verdict() => {
                        Err(save_start_log(&*machine, &log, self.with_unbaked(error, &receipt.fork)).await)
                    }
                    other => other,
                }
            });
            let booted = booted.await;
            let booted = booted.map_err(|error| self.blame(&*machine, error));
            let seconds = task.finish(booted.is_ok()).as_secs_f64();
            let place = workspace.project.template(&plan.name)?.fork.place.as_ref();
            let booted = booted.map_err(|error| place.iter().fold(error, |error, place| error.at(place)));
            if !findings.add(&*machine, name, seconds, Vec::new(), booted)? {
                first_failed = Some(FailedState::of_start(&receipt.fork, &spec));
                return Ok(());
            }
            if !receipt.proofs.is_empty() {
                workspace.interrupt().guard(self.notice_new_base(&*machine, receipt)).await?;
            }
            for (position, &(number, check)) in checks.iter().enumerate() {
                let prepared = self.prepared(check, JobKind::Check, receipt.fork.base()).await?;
                if !self.run_check(&*machine, &receipt.build, number, &prepared, findings).await? {
                    first_failed.get_or_insert_with(|| FailedState::of_job(&prepared));
                    if self.options.keep_failed {
                        break;
                    }
                }
                if position + 1 < checks.len() {
                    self.tidy(&*machine, check).await?;
                }
            }
            Ok(())
        };
        let worked = work.await;
        // Only one failed state is kept: the first.
        let Some(state) = first_failed.filter(|_| worked.is_ok() && earlier == 0) else {
            return with_cleanup(worked, machine.discard().await);
        };
        let first = findings.failures.remove(0);
        findings.failures.insert(0, self.abandon(machine, Some(state), &Secrets::default(), first).await);
        Ok(())
    }

    /// Returns whether it passed.
    pub(super) async fn run_check(
        &self,
        machine: &dyn Machine,
        build: &BuildId,
        number: usize,
        prepared: &PreparedJob<'_>,
        findings: &mut Findings,
    ) -> Result<bool> {
        let check = prepared.job;
        let (log_folder, slug) =
            (self.journal.log_folder(build), format!("{number:02}-{}", name_from(check.name())));
        let label = format!("{}: check {}", self.plan.name, check.name());
        let mut log = Log::create(
            log_folder.join(format!("check-{slug}.log")),
            self.workspace.ui(),
            label,
            &prepared.secrets,
        )?;
        let result = self.retry_check(machine, prepared, &mut log).await;
        let observed =
            prepared.reads.take().map(|it| self.observed(JobKind::Check, check, &it, result.is_ok()));
        let mut result =
            with_cleanup(result, observed.unwrap_or(Ok(()))).map_err(|error| self.blame(machine, error));
        let mut kept = Vec::new();
        // A failed check's evidence is the most wanted of all.
        match self
            .workspace
            .interrupt()
            .guard(evidence::collect(machine, self.workspace.home(), &log_folder, &slug))
            .await
        {
            Ok(files) => kept = files,
            Err(error) => result = with_cleanup(result, Err(error.at(&check.place))),
        }
        let seconds = log.finish(result.is_ok())?;
        let show = |error: Error| {
            kept.iter()
                .take(5)
                .fold(error, |e, file| e.detail(format!("evidence: {}", log_folder.join(file).display())))
        };
        let result = result.map_err(show);
        findings.add(machine, check.name(), seconds, kept, result)
    }

    /// Tries a check until it passes or its `wait` is over.
    async fn retry_check(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        log: &mut Log,
    ) -> Result<()> {
        let started = Instant::now();
        let mut result = self.perform(machine, prepared, log).await.map(drop);
        while result.as_ref().is_err_and(|error| error.kind() == Kind::Failed)
            && started.elapsed() < prepared.job.wait * machine.slowdown()
        {
            tokio::time::sleep(RETRY_PAUSE).await;
            self.tidy(machine, prepared.job).await?;
            result = self.perform(machine, prepared, log).await.map(drop);
        }
        result
    }
}

impl Findings {
    /// Notes a result and returns whether it passed. An interruption says nothing of the build, and is passed on.
    fn add(
        &mut self,
        machine: &dyn Machine,
        name: &str,
        seconds: f64,
        evidence: Vec<String>,
        result: Result<()>,
    ) -> Result<bool> {
        let failure = match result {
            Err(error) if error.kind() != Kind::Failed => return Err(error),
            result => result.err(),
        };
        let passed = failure.is_none();
        self.records.push(CheckRecord {
            name: name.to_owned(),
            passed,
            seconds,
            isolation: machine.isolation(),
            failure: failure.as_ref().map(ToString::to_string),
            evidence,
        });
        self.failures.extend(failure);
        Ok(passed)
    }
}
