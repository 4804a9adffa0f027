//! The `docker` backend: a container per step, committed as an image, on Docker Engine or Podman.
//!
//! Everything goes through the daemon's API, so it may be in a virtual machine or on another host, and
//! nothing here needs Linux. The daemon is the record: the home holds only locks.

mod agent;
mod archive_api;
mod buildkit;
mod caches;
mod changed_files;
mod commit_losses;
mod compose;
mod container_config;
mod daemon_ping;
mod dockerfile_builder;
mod doctor;
mod endpoint;
mod engine;
mod errors;
mod etc_files;
mod exec;
mod fuse_overlayfs;
mod images;
mod labels;
mod layer_fixup;
mod layer_transfer;
mod layers;
mod machine;
mod mounts;
mod receipts;
mod secret_leaks;
mod sparse_files;
mod start;
mod sweep;
mod tls;
mod tunnel;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::optional::Layers;
use tmpl_backend::{
    Backend, BackendContext, CachedLayer, Capabilities, Catalog, Change, Finding, ForkInfo, Freed,
    IncomingLayer, Machine, Obstacle, Origin, OutgoingLayer, Query, Requirements, Runtime, Snapshots, Spec,
    Sweep,
};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_base::target::{Arch, BackendKind, Size};
use tmpl_linux::store::{LayerLocks, sweep_interval};
use tmpl_model::project::DockerSettings;
use tmpl_model::receipt::{BuildHistory, Receipt, SnapshotId};

use engine::{DaemonInfo, Engine};
use labels::Names;
use machine::Container;

pub use dockerfile_builder::DockerfileBuilder;

struct Docker {
    context: BackendContext,
    settings: DockerSettings,
    daemon: OnceCell<Rc<Daemon>>,
}

/// One project in one daemon: what the backend shares with its machines.
struct Daemon {
    context: BackendContext,
    settings: DockerSettings,
    engine: Engine,
    names: Names,
    held: LayerLocks,
    /// The daemon has ignored the configuration of a commit.
    wants_changes: std::cell::Cell<bool>,
    /// It has left a ping unanswered.
    has_hung: std::cell::Cell<bool>,
}

pub fn backend(context: BackendContext, settings: DockerSettings) -> Backend {
    let capabilities = Capabilities {
        is_shared: true,
        has_compose: true,
        has_daemon_images: true,
        may_be_unlimited: settings.unlimited,
        ..Capabilities::default()
    };
    let docker = Rc::new(Docker::new(context, settings));
    Backend {
        capabilities,
        layers: Some(docker.clone()),
        ..Backend::new(BackendKind::Docker, docker.clone(), docker)
    }
}

impl Docker {
    fn new(context: BackendContext, settings: DockerSettings) -> Self {
        Self { context, settings, daemon: OnceCell::new() }
    }

    /// Commands that never ask the daemon anything must work without one.
    fn daemon(&self) -> Result<&Rc<Daemon>> {
        if let Some(daemon) = self.daemon.get() {
            return Ok(daemon);
        }
        let daemon = Daemon {
            engine: Engine::connect()?,
            names: Names { project: self.context.project.clone() },
            context: self.context.clone(),
            settings: self.settings.clone(),
            held: LayerLocks::default(),
            wants_changes: false.into(),
            has_hung: false.into(),
        };
        Ok(self.daemon.get_or_init(|| Rc::new(daemon)))
    }

    async fn ask<T>(&self, work: impl AsyncFnOnce(&Rc<Daemon>) -> Result<T>) -> Result<T> {
        let daemon = self.daemon()?;
        daemon.while_alive(work(daemon)).await
    }

    async fn facts(&self) -> Result<&DaemonInfo> {
        let daemon = self.daemon()?;
        daemon.while_alive(daemon.engine.facts()).await
    }
}

impl Daemon {
    fn relative(&self, name: &str) -> String {
        format!("docker/{}/{name}", self.names.project)
    }

    fn folder(&self, name: &str) -> Result<PathBuf> {
        self.context.home.folder(self.relative(name))
    }

    fn home_id(&self) -> String {
        let (host, home) = (rustix::system::uname(), self.context.home.path(""));
        Digest::of_fields([host.nodename().to_bytes(), home.as_os_str().as_encoded_bytes()]).short()
    }
}

#[async_trait(?Send)]
impl Runtime for Docker {
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        let mut found = Vec::new();
        let mut add = |problem: String, remedy: &str| found.push(Obstacle { problem, remedy: remedy.into() });
        if let Some(least) = need.min_size {
            let facts = self.facts().await?;
            // The kernel keeps some memory for itself, so a machine that is given 8 GiB shows less.
            let size = Size::new(facts.cores(), ((facts.memory_bytes() / 10 * 11) >> 30) as u32);
            if !size.holds(least) {
                add(
                    format!("it needs {least}, and Docker has {size}"),
                    "give Docker more, or use another backend",
                );
            }
        }
        if self.context.arch != Arch::HOST && !self.facts().await?.runs(self.context.arch) {
            let arch = self.context.arch;
            add(
                format!("this Docker does not run {arch}"),
                "set DOCKER_HOST to one that does, or use `--backend local`",
            );
        }
        if need.kvm {
            #[cfg(target_os = "linux")]
            if self.daemon()?.engine.endpoint.socket().is_some() {
                return Ok(found.into_iter().chain(tmpl_linux::kvm::prove().err()).collect());
            }
            if !cfg!(target_os = "linux") {
                add(
                    "it needs KVM, which Docker's virtual machine does not offer".into(),
                    "build it on Linux",
                );
            }
        }
        Ok(found)
    }

    async fn diagnose(&self) -> Vec<Finding> {
        let answers = self.facts().await;
        doctor::diagnose(answers.and_then(|_| self.daemon())).await
    }

    async fn sweep(&self, when: Sweep) -> Result<()> {
        let marker = self.context.home.path(self.daemon()?.relative("swept"));
        sweep_interval::run(when, &marker, self.ask(async |daemon| daemon.sweep().await)).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        Ok(Box::new(Container::start(self.daemon()?.clone(), origin, spec).await?))
    }

    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        let forks = self.ask(async |daemon| daemon.forks().await).await?;
        Ok(forks.into_iter().filter(|(id, _)| wanted(id)).collect())
    }

    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        self.ask(async |daemon| daemon.fork(id).await).await
    }

    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>> {
        Ok(Box::new(self.ask(async |daemon| Container::attach(daemon.clone(), id).await).await?))
    }
}

#[async_trait(?Send)]
impl Snapshots for Docker {
    async fn lookup(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        self.ask(async |daemon| daemon.find_layer(parent, key).await).await
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.ask(async |daemon| daemon.release(Some(snapshot), false).await).await.map(drop)
    }

    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        let daemon = self.daemon()?;
        if !dry_run {
            daemon.while_alive(daemon.remove_stray_notes()).await?;
        }
        let mut freed = daemon.while_alive(daemon.release(None, dry_run)).await?;
        freed.extend(daemon.while_alive(daemon.remove_agents(false, dry_run)).await?);
        Ok(freed)
    }

    async fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        let mut freed = self.ask(async |daemon| daemon.remove_caches(dry_run).await).await?;
        freed.extend(self.ask(async |daemon| daemon.remove_agents(true, dry_run).await).await?);
        Ok(freed)
    }

    async fn usage(&self) -> Result<u64> {
        Ok(0)
    }
}

#[async_trait(?Send)]
impl Catalog for Docker {
    async fn read(&self, template: &str, _: Query<'_>) -> Result<BuildHistory> {
        self.ask(async |daemon| daemon.read_record(template).await).await
    }

    async fn store(&self, receipt: &Receipt, _: Change) -> Result<()> {
        self.ask(async |daemon| daemon.write_receipt(receipt).await).await
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.store(receipt, Change::Added).await?;
        self.ask(async |daemon| daemon.move_name(receipt).await).await
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.ask(async |daemon| daemon.remove_build(receipt).await).await
    }
}

#[async_trait(?Send)]
impl Layers for Docker {
    fn are_an_image(&self) -> bool {
        true
    }

    async fn export(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        self.daemon()?.hold(&receipt.snapshot.0).await?;
        self.ask(async |daemon| daemon.outgoing(&receipt.snapshot.0).await).await
    }

    async fn import(&self, receipt: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        self.ask(async |daemon| daemon.incoming(receipt, layers).await).await
    }
}
