//! `tmpl run` and `tmpl fork`: chooses the build to fork, and brings the fork up.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use tmpl_backend::{Command, ForkInfo, Machine, Origin, Purpose, SandboxOptions, Spec, Sweep};
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::remove_if_present;
use tmpl_base::home::Home;
use tmpl_fetch::allowlist::Refusal;
use tmpl_fetch::apt::Proxy;
use tmpl_model::plan::{Fork, size_of};
use tmpl_model::project::{Project, Requirement};
use tmpl_model::receipt::{BuildId, Isolation, Receipt, SnapshotId};

use crate::fork_network::{ForkNetwork, NetworkRequest, RefusalLog, Server, carry_for_ever};
use crate::{Action, BuildRef, FailedState, Options, Workspace, boot, build};

pub struct LaunchRequest {
    pub source: ForkSource,
    pub sandbox: SandboxOptions,
    pub network: NetworkRequest,
    pub run_as: RunAs,
    /// For a fork that is to be detached.
    pub lease: Option<Duration>,
    /// Find out whether it is stale even for a build that was named, and so needs no warning.
    pub always_judge: bool,
}

/// What to fork. Each names a template.
pub enum ForkSource {
    /// The published build, or the one that is named.
    Build(BuildRef),
    /// The build that fits the checkout, which is made first if need be.
    Checkout(String),
    /// The same, for the template of `project_of_image`.
    Image(String),
    /// The disk that `--keep-failed` kept.
    FailedState(String),
}

/// What the user gave in place of the template's user and working folder.
#[derive(Default)]
pub struct RunAs {
    pub user: Option<String>,
    pub workdir: Option<String>,
}

impl RunAs {
    pub fn apply(self, command: &mut Command) {
        command.user = self.user.or(command.user.take());
        command.cwd = self.workdir.or(command.cwd.take());
    }
}

/// A fork that is ready to be started.
pub struct Launch<'a> {
    workspace: &'a Workspace,
    pub spec: Spec,
    /// All but its words.
    pub command: Command,
    pub build: Option<BuildId>,
    snapshot: SnapshotId,
    preparation: Preparation,
    network: ForkNetwork,
    /// Once tmpl carries its connections.
    refusals: Option<RefusalLog>,
    /// A build that may be stale, if anybody is to hear of that.
    to_judge: Option<Receipt>,
    /// Whether the user named the build, and so needs no warning.
    is_named: bool,
    /// Once it has started. Unknown for a failed state, and while the template cannot be planned.
    pub stale: Option<bool>,
}

/// What is done in a machine before it is the user's.
enum Preparation {
    Boot(Fork),
    Restore(FailedState),
}

impl<'a> Launch<'a> {
    pub async fn prepare(workspace: &'a Workspace, request: LaunchRequest) -> Result<Self> {
        let LaunchRequest { source, mut sandbox, network, run_as, lease, always_judge } = request;
        let (ForkSource::Build(BuildRef { name, .. })
        | ForkSource::Checkout(name)
        | ForkSource::Image(name)
        | ForkSource::FailedState(name)) = &source;
        let (_, lineage) = workspace.project.lineage(name, workspace.backend.kind)?;
        sandbox.caches = sandbox.caches.into_iter().map(|cache| cache.for_fork(&workspace.project)).collect();
        let spec = Spec {
            sandbox,
            kvm: lineage.iter().any(|template| template.requires.contains(&Requirement::Kvm)),
            ..Spec::new(name, Purpose::Fork, size_of(workspace.project.template(name)?, workspace.size)?)
        };
        ForkNetwork::refuse_remote(workspace, &network)?;
        let mut launch = match &source {
            ForkSource::FailedState(_) => Self::of_failed_state(workspace, spec)?,
            ForkSource::Build(wanted) => {
                let (receipt, is_named) = (wanted.fetch(workspace).await?, wanted.build.is_some());
                let to_judge = (!is_named || always_judge).then(|| receipt.clone());
                Self { to_judge, is_named, ..Self::of_build(workspace, spec, receipt)? }
            }
            ForkSource::Checkout(_) | ForkSource::Image(_) => {
                let build = bring_up_to_date(workspace, name, matches!(source, ForkSource::Image(_))).await?;
                let receipt =
                    BuildRef { name: name.clone(), build: Some(build.to_string()) }.fetch(workspace).await?;
                Self { stale: Some(false), ..Self::of_build(workspace, spec, receipt)? }
            }
        };
        launch.give_network(network)?;
        launch.choose_user(run_as);
        launch.spec.fork_info = lease.map(|lease| launch.fork_info(lease)).transpose()?;
        Ok(launch)
    }

    fn new(
        workspace: &'a Workspace,
        spec: Spec,
        command: Command,
        snapshot: SnapshotId,
        preparation: Preparation,
    ) -> Self {
        let (build, network, refusals, to_judge, is_named, stale) = Default::default();
        Self {
            workspace,
            spec,
            command,
            build,
            snapshot,
            preparation,
            network,
            refusals,
            to_judge,
            is_named,
            stale,
        }
    }

    fn of_build(
        workspace: &'a Workspace,
        spec: Spec,
        Receipt { build, snapshot, fork, .. }: Receipt,
    ) -> Result<Self> {
        let Fork { user, cwd, env, .. } = fork.clone();
        let command = Command { env, user, cwd, confined: !spec.sandbox.sudo, ..Command::default() };
        let spec = Spec { compose: workspace.services(&fork)?, has_start: fork.has_stages(), ..spec };
        Ok(Self {
            build: Some(build),
            ..Self::new(workspace, spec, command, snapshot, Preparation::Boot(fork))
        })
    }

    fn of_failed_state(workspace: &'a Workspace, mut spec: Spec) -> Result<Self> {
        let name = &spec.template;
        let failed = workspace.journal(name).last()?.and_then(|last| last.failed_state).ok_or_else(|| {
            Error::usage(format!("no failed state of `{name}` is kept"))
                .hint(format!("run `tmpl build {name} --keep-failed`"))
        })?;
        spec.sandbox.network |= failed.network;
        let (command, snapshot) = (failed.command(workspace.ui())?, failed.snapshot.clone());
        Ok(Self::new(workspace, spec, command, snapshot, Preparation::Restore(failed)))
    }

    fn give_network(&mut self, request: NetworkRequest) -> Result<()> {
        self.network = ForkNetwork::new(self.workspace, &self.spec.template, request)?;
        self.network.name_in(&mut self.command.env);
        if let Preparation::Boot(fork) = &mut self.preparation {
            self.network.name_in(&mut fork.env);
        }
        self.network.shape(&mut self.spec)
    }

    fn choose_user(&mut self, run_as: RunAs) {
        let (command, mounts) = (&mut self.command, &mut self.spec.sandbox.mounts);
        // One who mounts a folder means to work in it, and another user may be locked out of the template's.
        let first_folder =
            mounts.iter().find(|mount| mount.source.is_dir()).map(|mount| mount.target.clone());
        command.cwd = first_folder.or(command.cwd.take().filter(|_| run_as.user.is_none()));
        run_as.apply(command);
        mounts.iter_mut().for_each(|mount| mount.writer.clone_from(&command.user));
    }

    fn fork_info(&self, lease: Duration) -> Result<ForkInfo> {
        let created = self.workspace.now();
        let expires = Timestamp::from_millisecond(created.as_millisecond() + lease.as_millis() as i64)
            .context(|| "the lease is too long")?;
        let Command { user, cwd, env, confined, .. } = self.command.clone();
        let (template, build, size) = (self.spec.template.clone(), self.build.clone(), self.spec.size);
        Ok(ForkInfo {
            template,
            build,
            size,
            created,
            expires,
            user,
            cwd,
            env,
            confined,
            allow: self.allowed(),
        })
    }

    /// The values of `--allow`, if tmpl carries the fork's connections.
    pub fn allowed(&self) -> Option<Vec<String>> {
        self.network.reach.as_ref().map(|reach| reach.rules.iter().map(ToString::to_string).collect())
    }

    /// What the fork has been refused since it started.
    pub async fn refused(&self) -> Result<Vec<Refusal>> {
        match &self.refusals {
            Some(log) => log.read().await,
            None => Ok(Vec::new()),
        }
    }

    /// Returns a machine for `once_ready`.
    pub async fn start(&mut self) -> Result<Box<dyn Machine>> {
        let (workspace, spec) = (self.workspace, &self.spec);
        workspace.backend.runtime.sweep(Sweep::IfDue).await?;
        // Planning takes no time of its own while the machine is starting.
        let judge = async {
            match &self.to_judge {
                Some(receipt) => is_stale(workspace, receipt, !self.is_named).await,
                None => self.stale,
            }
        };
        let (machine, stale) =
            tokio::join!(workspace.backend.runtime.start(Origin::Snapshot(&self.snapshot), spec), judge);
        self.stale = stale;
        machine
    }

    /// Brings the fork up, and awaits `work`. It has its network for that long.
    pub async fn once_ready<T>(
        &mut self,
        machine: &dyn Machine,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut allowlist = None;
        if let Some(reach) = &self.network.reach {
            let log = self.workspace.home().spool()?;
            self.refusals = Some(RefusalLog::of(&log)?);
            allowlist = Some(reach.open(self.workspace, log));
        }
        let work = async {
            let _apt = self.bring_up(machine).await?;
            work.await
        };
        tokio::select! {
            biased;
            done = work => done,
            Err(error) = carry_for_ever(allowlist, machine) => Err(error),
        }
    }

    /// Returns the id of a fork that is ready and outlives this process, and its isolation.
    pub async fn start_detached(&mut self) -> Result<(String, Isolation)> {
        let (workspace, expires) = (self.workspace, self.spec.fork_info.as_ref().map(|it| it.expires));
        let Some((reach, expires)) = self.network.reach.clone().zip(expires) else {
            let machine = self.start().await?;
            let isolation = machine.isolation();
            return match self.bring_up(&*machine).await {
                Ok(_) => machine.detach().await.map(|id| (id, isolation)),
                Err(error) => with_cleanup(Err(error), machine.discard().await),
            };
        };
        workspace.sweep_refusal_logs().await?;
        let machine = self.start().await?;
        let isolation = machine.isolation();
        // First, so that one server carries the connections of `start` and all later ones.
        let id = machine.detach().await?;
        let mut server = None;
        let served = async {
            let server = server.insert(Server::start(workspace, &id, expires, reach).await?);
            self.refusals = workspace.open_refusal_log(&id)?.map(RefusalLog::rewound);
            self.bring_up(&*workspace.backend.runtime.attach(&id).await?).await?;
            server.let_go().await
        };
        match served.await {
            Ok(()) => Ok((id, isolation)),
            Err(error) => with_cleanup(Err(error), workspace.remove_fork(&id).await),
        }
    }

    /// A failed state's apt works for as long as the proxy that is returned lives.
    async fn bring_up(&self, machine: &dyn Machine) -> Result<Option<Proxy>> {
        let (workspace, spec) = (self.workspace, &self.spec);
        let work = async {
            self.network.lend(workspace, machine, spec, &self.command.env).await?;
            match &self.preparation {
                Preparation::Boot(fork) => boot(machine, spec, fork).await.map(|()| None),
                Preparation::Restore(state) => state.restore(workspace, machine, spec).await,
            }
        };
        match workspace.interrupt().guard(work).await {
            Err(error) if error.is_verdict() => {
                let lines =
                    self.refused().await?.into_iter().take(10).map(|it| format!("it was refused {it}"));
                Err(lines.fold(error, Error::detail))
            }
            other => other,
        }
    }
}

/// The project around `folder` with one more template, which is `image` and nothing else, and that template's name.
/// A reference needs no project, and keeps its first pin until it is asked to be `fresh`.
pub fn project_of_image(folder: &Path, home: &Home, image: &str, fresh: bool) -> Result<(Project, String)> {
    let is_reference = image.contains([':', '/']);
    let mut project = match Project::locate(folder) {
        None if is_reference => Project::bare("tmpl", folder)?,
        _ => Project::find(folder)?,
    };
    let mut image = image.to_owned();
    if is_reference {
        let added = project.add_reference(&image, &home.folder("references")?)?;
        if fresh {
            remove_if_present(added.lock_file().as_ref())?;
        }
        image.clone_from(&added.name);
    }
    // Nobody else has a use for this build.
    project.settings.registry = None;
    project.add_bare(&image).map(|name| (project, name))
}

/// Returns the build that fits the checkout. What is being tried here is not for others, so a name that they
/// go by stays where it is. Nobody goes by that of a `bare` image.
async fn bring_up_to_date(workspace: &Workspace, name: &str, bare: bool) -> Result<BuildId> {
    let experiment = workspace.shares_names() && !bare;
    let options = Options { experiment, no_publish: experiment, ..Options::default() };
    let (outcomes, _) = build(workspace, &[name.to_owned()], options).await?;
    outcomes.iter().flat_map(|outcome| &outcome.errors).next().cloned().map_or(Ok(()), Err)?;
    if let Some(id) = outcomes.last().filter(|it| it.action != Action::Held).and_then(|it| it.build.clone()) {
        return Ok(id);
    }
    // A rollback has left the name with a build of another recipe, which may be another checkout's.
    let (_, mut statuses) = workspace.plan_and_observe(&[name.to_owned()]).await?;
    let fitting = statuses.pop().and_then(|status| status.usable).filter(Receipt::proved);
    fitting.map(|receipt| receipt.build).ok_or_else(|| {
        Error::failed(format!("`{name}` is held by a rollback, and no build of this checkout is kept")).hint(
            format!("`tmpl why {name}` says what ends that; without `--build` you get the published build"),
        )
    })
}

/// The last good build must stay usable while the project is broken, so this only ever warns.
async fn is_stale(workspace: &Workspace, build: &Receipt, warn: bool) -> Option<bool> {
    let name = &build.template;
    let judged = workspace.is_stale(build).await;
    match &judged {
        Ok(true) if warn => workspace.ui().warn(format!(
            "`{name}` is stale; `tmpl why {name}` says why, and `--build` forks what the checkout has now"
        )),
        Err(error) if warn && workspace.interrupt().check().is_ok() => {
            workspace.ui().warn(format!("cannot tell whether `{name}` is current: {error}"));
        }
        _ => {}
    }
    judged.ok()
}
