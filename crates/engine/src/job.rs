//! Runs one step or check in a machine: ships it, runs it, and removes every trace of having done so.

mod contents;
mod download;
mod input_mtimes;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::time::{Duration, Instant};

use tmpl_archive::{Repack, repack};
use tmpl_backend::secret::Secrets;
use tmpl_backend::{Command, Io, Machine};
use tmpl_base::error::{Context, Result, with_cleanup};
use tmpl_fetch::apt::{self, Proxy};
use tmpl_fetch::gateway::{self, Report};
use tmpl_model::guest::{self, STAGE};
use tmpl_model::pin::AptPin;
use tmpl_model::plan::{Fork, Inherited, Job, Work};
use tmpl_model::project::{Env, Network};
use tmpl_model::reads::{JobKind, ReadSet};
use tmpl_trace::DEFAULT_MOUNT;

use crate::certificates::Certificates;
use crate::gateway_trust::LastResorts;
use crate::job_log::Log;
use crate::staging_tar::StagingTar;
use crate::{Run, Workspace, failure_message};
use contents::{commands, fill};
use download::Download;

pub use contents::{INLINE, has_traps, traps_errors};
pub use download::{is_public, public};

/// A job, and what it needs from the host.
pub struct PreparedJob<'a> {
    pub job: &'a Job,
    pub kind: JobKind,
    /// The job's own, and for a check what its fork takes from the base.
    pub env: Env,
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub fork: Fork,
    pub secrets: Secrets,
    pub download: Option<Download<'a>>,
    pub certificates: Certificates,
    /// It is shown the project even under `--locked` or `trace = false`, since its result is thrown away.
    pub is_audit: bool,
    /// What its last try was seen to read.
    pub reads: RefCell<Option<ReadSet>>,
    /// What it fetched through the gateway, if it ended well.
    pub fetched: RefCell<Option<Report>>,
    pub last_resorts: LastResorts,
    /// That try was given up, since the quicker watch cannot serve this job.
    pub was_unfit: Cell<bool>,
}

impl<'a> Run<'a> {
    /// Gathers what a job needs before a machine is started for it, since a machine may cost money.
    pub(super) async fn prepared(
        &self,
        job: &'a Job,
        kind: JobKind,
        base: Inherited,
    ) -> Result<PreparedJob<'a>> {
        let secrets = Secrets::from_host(&job.secrets).map_err(|error| error.at(&job.place))?;
        self.supply(job).await?;
        let download = self.prepare_download(job).await?;
        let certificates = Certificates::for_job(job)?;
        let fork = self.plan.fork.on(base);
        let (mut env, mut user, mut cwd) = (job.env.clone(), job.user.clone(), job.cwd.clone());
        if kind == JobKind::Check {
            let is_forks = |(name, _): &(String, _)| job.env.get(name) == self.plan.fork.env.get(name);
            env.extend(fork.env.clone().into_iter().filter(is_forks));
            (user, cwd) = (user.or_else(|| fork.user.clone()), cwd.or_else(|| fork.cwd.clone()));
        }
        Ok(PreparedJob {
            job,
            kind,
            env,
            user,
            cwd,
            fork,
            secrets,
            download,
            certificates,
            is_audit: false,
            reads: RefCell::default(),
            fetched: RefCell::default(),
            last_resorts: LastResorts::default(),
            was_unfit: Cell::new(false),
        })
    }

    /// Puts a job's files in the machine, with that time. Its apt calls go through the proxy that is returned, if any.
    pub(super) async fn ship(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        time: u64,
    ) -> Result<Option<Proxy>> {
        let job = prepared.job;
        let mut stage = StagingTar::at(self.workspace.home().spool()?, time);
        prepared.certificates.ship(&mut stage)?;
        let proxy = match self.apt_pin(job) {
            Some(pin) => self.workspace.serve_apt(machine, pin, job.network, &mut stage).await?,
            None => None,
        };
        let apt_files = self.recorded_indexes(job).guest_files(proxy.is_some());
        let tar = fill(&mut stage, prepared, self.frozen_inputs)
            .and_then(|()| apt_files.iter().try_for_each(|(name, mode, text)| stage.text(name, *mode, text)))
            .and_then(|()| prepared.download.iter().try_for_each(|it| self.stage_download(it, &mut stage)))
            .and_then(|()| stage.finish())
            .context(|| "cannot pack the job's files")?;
        machine.put(STAGE, tar).await?;
        if let Some(download) = &prepared.download {
            self.finish_download(machine, download).await?;
        }
        if proxy.is_some() || prepared.user.is_some() || job.mount != DEFAULT_MOUNT {
            machine
                .run_internal(
                    guest::PREPARE.argv([job.mount.as_str(), prepared.user.as_deref().unwrap_or("")]),
                )
                .await?;
        }
        Ok(proxy)
    }

    pub(super) fn recorded_indexes(&self, job: &Job) -> apt::RecordedIndexes {
        if self.options.record_anew { Default::default() } else { apt::RecordedIndexes::among(&job.fetches) }
    }

    fn apt_pin(&self, job: &Job) -> Option<&'a AptPin> {
        self.plan.base.lock.as_ref().and_then(|lock| lock.apt()).filter(|_| job.network != Network::None)
    }

    /// Makes a plain tar that is safe to unpack from any archive.
    pub(super) async fn repacked(
        &self,
        archive: io::Result<File>,
        shown: &str,
        options: Repack,
    ) -> Result<File> {
        let (archive, shown) = (archive.context(|| format!("cannot read {shown}"))?, shown.to_owned());
        let mut tar = self.workspace.home().spool()?;
        let work = tokio::task::spawn_blocking(move || {
            repack(archive, &shown, &options, io::BufWriter::with_capacity(1 << 18, &tar))?;
            tar.rewind().context(|| format!("cannot unpack {shown}"))?;
            Ok(tar)
        });
        work.await.context(|| "unpacking ended early")?
    }

    fn env_of(&self, prepared: &PreparedJob<'_>) -> Env {
        let job = prepared.job;
        let mut env = if matches!(job.work, Work::Packages(_)) || job.runs_code() {
            prepared.env.clone()
        } else {
            guest::plain_env()
        };
        if job.runs_code() && !traps_errors(job) {
            env.entry("BASH_ENV".into()).or_insert(format!("{STAGE}/lines.bash"));
        }
        if self.apt_pin(job).is_some() {
            env.entry("APT_CONFIG".into()).or_insert(apt::GUEST_CONFIG.into());
        }
        prepared.certificates.name_in(&mut env);
        env
    }

    /// Runs a shipped job. Returns what it printed if it is the seal, whose output is the list of packages.
    async fn execute(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        env: Env,
        log: &mut Log,
    ) -> Result<String> {
        let job = prepared.job;
        let (started, lost, mut printed) = (Instant::now(), time_lost(machine), Vec::new());
        let spent = || started.elapsed().saturating_sub(time_lost(machine).saturating_sub(lost));
        for (script, argv) in commands(prepared) {
            let command = Command {
                argv,
                env: env.clone(),
                secrets: prepared.secrets.clone(),
                user: prepared.user.clone(),
                cwd: prepared.cwd.clone(),
                timeout: Some((job.timeout * machine.slowdown()).saturating_sub(spent())),
                ..Command::default()
            };
            log.mark();
            let exit = machine
                .exec(
                    &command,
                    Io::output_to(&mut |_, bytes| {
                        if matches!(job.work, Work::Seal(_)) {
                            printed.extend_from_slice(bytes);
                        }
                        log.write(bytes)
                    }),
                )
                .await?;
            if !exit.passed() {
                return Err(self.explain(machine, prepared, script, exit, log).await?);
            }
        }
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    /// Ships and runs a job. Returns its output, as `execute` does, and what it took that no pin fixes.
    pub(super) async fn perform(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        log: &mut Log,
    ) -> Result<(String, BTreeSet<String>)> {
        let job = prepared.job;
        let work = async {
            if let Some(machine) = machine.abilities().many_steps {
                // tmpl's own jobs only place files, and a switch may restart the guest's services.
                if job.network != Network::None || job.runs_code() || matches!(job.work, Work::Packages(_)) {
                    machine.set_network(job.network == Network::Open).await?;
                }
                machine.set_caches(&job.caches).await?;
            }
            let time = self.input_time(machine, job).await?;
            let proxy = self.ship(machine, prepared, time).await?;
            let pinned =
                proxy.is_some() || job.network == Network::Pinned || self.plan.base.provider().is_some();
            let watched = async |env| {
                self.watching(machine, prepared, time, self.execute(machine, prepared, env, log)).await
            };
            let printed =
                self.behind_gateway(machine, prepared, proxy.as_ref(), self.env_of(prepared), watched).await;
            let printed = with_cleanup(printed, self.release_caches(job));
            let served = proxy.map(Proxy::finish).unwrap_or_default();
            self.workspace.refuse_unserved(job, &served.failures)?;
            let printed = printed.map_err(|error| failure_message::with_causes(error, &served.failures))?;
            let mut unpinned: BTreeSet<_> =
                served.unpinned.into_iter().map(|source| format!("apt source {source}")).collect();
            if matches!(job.work, Work::Packages(_)) && !pinned {
                unpinned.insert(format!("the packages of step `{}` of {}", job.name(), job.template));
            } else if job.runs_code() && job.network == Network::Open {
                unpinned.insert(format!(
                    "whatever step `{}` of {} fetched by itself",
                    job.name(),
                    job.template
                ));
            }
            Ok((printed, unpinned))
        };
        self.workspace.interrupt().guard(work).await.map_err(|error| failure_message::placed(error, job))
    }

    pub(super) async fn tidy(&self, machine: &dyn Machine, job: &Job) -> Result<()> {
        // The scripts of the other kinds clean up after themselves.
        if job.runs_code() || matches!(job.work, Work::Packages(_)) {
            self.workspace.interrupt().guard(machine.run_internal(guest::TIDY.argv([&job.mount]))).await?;
        }
        Ok(())
    }
}

/// How long the machine's provider has been out of reach so far.
pub(super) fn time_lost(machine: &dyn Machine) -> Duration {
    machine.abilities().provider.map_or(Duration::ZERO, |provider| provider.time_lost())
}

impl Workspace {
    /// Serves a pinned archive to a machine that can reach the host, and adds apt's settings for it to `stage`.
    pub(super) async fn serve_apt(
        &self,
        machine: &dyn Machine,
        pin: &AptPin,
        network: Network,
        stage: &mut StagingTar,
    ) -> Result<Option<Proxy>> {
        let Some(machine) = machine.abilities().host_proxy else { return Ok(None) };
        let proxy = self.archives().proxy(pin, self.context.arch)?;
        let url = if network == Network::Pinned {
            gateway::apt_proxy_url()
        } else {
            let socket = machine.listen().await?;
            proxy.listen(socket.listener, machine.route().await?.into())?;
            socket.url
        };
        for (name, mode, text) in proxy.guest_files(&url) {
            stage.text(name, mode, &text).context(|| "cannot pack the job's files")?;
        }
        Ok(Some(proxy))
    }
}
