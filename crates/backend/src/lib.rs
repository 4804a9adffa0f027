//! Where builds live and forks run. A backend holds only what is special to it: the pipeline in
//! `build` is written once, against these traits.

pub mod agent_client;
mod dangling_links;
pub mod dialer;
pub mod interrupt;
mod layer_transfer;
mod machine;
pub mod secret;
mod spec;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod timeout;

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::{Arch, Size};
use tmpl_base::ui::Ui;
use tmpl_model::plan::Reason;
use tmpl_model::receipt::{LayerNotes, Receipt, Record, SnapshotId};

use crate::interrupt::Interrupt;

pub use dangling_links::InputFolders;
pub use layer_transfer::{IncomingLayer, OutgoingLayer};
pub use machine::{Command, Control, Exit, Input, Io, Machine, ProxyListener, SaveOptions, Stream, Window};
pub use spec::{DiskSource, ForkInfo, Mount, Origin, Purpose, Services, Spec};

/// What every backend is opened with. It serves one project and one architecture.
#[derive(Clone)]
pub struct BackendContext {
    pub project: String,
    pub arch: Arch,
    pub home: Home,
    pub ui: Ui,
    /// The pipeline never drops `start` or `save_disk` half way, so a slow one must watch this itself.
    pub interrupt: Interrupt,
}

#[async_trait(?Send)]
pub trait Backend {
    fn capabilities(&self) -> Capabilities;

    /// Everything that keeps a template from being built here. It starts no machine.
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>>;

    /// Before the first start: refuses a plan that cannot be finished. Returns what `--dry-run` should
    /// add, such as its cost.
    async fn admit(&self, _work: &[PlannedWork]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Removes what killed runs left behind.
    async fn sweep(&self) -> Result<()>;

    /// The same before a fork starts. Where leftovers cost no money, it may be put off while many machines run.
    async fn sweep_if_due(&self) -> Result<()> {
        self.sweep().await
    }

    /// The newest layer with this key on exactly this parent. It stays usable until this run ends.
    async fn cached(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>>;

    /// Returns once commands can run. After an error nothing is left.
    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>>;

    /// For `check`: reads all of a build, and drops it if it is no longer what was stored.
    async fn scrub(&self, _receipt: &Receipt) -> Result<()> {
        Ok(())
    }

    /// Hears that a machine without the network is about to be started, and may begin on what any such needs.
    fn anticipate(&self) -> Result<()> {
        Ok(())
    }

    /// A template's builds and the one that has its name, read without starting a machine.
    async fn record(&self, template: &str) -> Result<Record>;

    /// Stores a receipt, or replaces it when it has gained a proof. Its snapshot is then durable.
    async fn keep(&self, receipt: &Receipt) -> Result<()>;

    /// Once a new build is proved: if another runner made the same since `before`, one of the two gives
    /// way. Returns the other's build if it is this one, which is then gone.
    async fn deduplicate(&self, _ours: &Receipt, _before: &Record) -> Result<Option<Receipt>> {
        Ok(None)
    }

    /// Moves the template's name to a kept build, atomically.
    async fn publish(&self, receipt: &Receipt) -> Result<()>;

    /// Removes a receipt, and as much of its build as nothing else uses. Idempotent.
    async fn forget(&self, receipt: &Receipt) -> Result<()>;

    /// Removes a snapshot that has no receipt. Idempotent.
    async fn delete(&self, snapshot: &SnapshotId) -> Result<()>;

    /// A build's layers, lowest first. They stay readable for as long as they are held.
    async fn export_layers(&self, _receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        Err(layer_transfer::unsupported())
    }

    /// The layers that a registry keeps of a build, and `import_layers` takes. They need not make a root file system.
    async fn layers_to_push(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        self.export_layers(receipt).await
    }

    /// Makes a snapshot of a build that was made elsewhere, from its layers, lowest first. `keep` follows.
    /// `oci::config_file` gives the configuration that goes with them.
    async fn import_layers(
        &self,
        _receipt: &Receipt,
        _layers: &[Box<dyn IncomingLayer + '_>],
    ) -> Result<SnapshotId> {
        Err(layer_transfer::unsupported())
    }

    /// Writes a build as a qcow2 disk that boots by itself. It watches for Ctrl-C, and is never dropped half way.
    async fn export_disk(&self, _receipt: &Receipt, _out: &std::fs::File) -> Result<()> {
        Err(Error::usage("only a build of the qemu backend can become a disk")
            .hint("build and export it with `--backend qemu`"))
    }

    /// What `resolve` prints: the handle by which others fork this build.
    fn reference(&self, receipt: &Receipt) -> String {
        receipt.snapshot.to_string()
    }

    /// When the backend will erase this build by itself, if ever.
    fn expiry(&self, _receipt: &Receipt) -> Option<jiff::Timestamp> {
        None
    }

    /// Puts off a build's `expiry`.
    async fn renew(&self, _receipt: &Receipt, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// The project's detached forks that are still running and whose ids are `wanted`, with those ids.
    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>>;

    /// The one of `forks` that has this whole id, at a cost that does not depend on the others. `id` may be any text.
    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>>;

    /// One of `forks`. Dropping the machine leaves it running, and `discard` ends it.
    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>>;

    /// Returns the size that the fork then has.
    async fn resize(&self, _id: &str, _size: Size) -> Result<Size> {
        Err(Error::usage("this backend cannot resize a fork").hint("make a new one with `tmpl fork --size`"))
    }

    /// For `gc`: removes the layers and caches that no receipt holds and nothing uses, and lists them.
    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>>;

    /// For `gc --max-size`: the bytes that this backend keeps in the home.
    async fn disk_usage(&self) -> Result<u64> {
        Ok(0)
    }

    /// For `gc --max-size`: removes every cache of the project that is not in use.
    async fn drop_caches(&self, _dry_run: bool) -> Result<Vec<Freed>> {
        Ok(Vec::new())
    }

    /// For `doctor`: tries each thing that this backend needs.
    async fn diagnose(&self) -> Vec<Finding>;

    /// For `doctor`, where this backend is somebody's service.
    async fn rehearsal(&self, _size: Option<Size>) -> Result<Option<Rehearsal<'_>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub checkpoints: Checkpoints,
    /// Its machines are at the far end of a slow line, and have `fetch` and `extract`.
    pub is_remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    /// Each step gets a machine of its own and leaves a layer.
    EveryStep,
    /// A start costs money, so one machine runs all of a template's steps.
    EndOnly,
}

#[derive(Clone, Copy, Debug)]
pub struct Requirements {
    pub size: Size,
    pub min_size: Option<Size>,
    pub kvm: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Obstacle {
    pub problem: String,
    pub remedy: String,
}

impl From<Obstacle> for Reason {
    fn from(Obstacle { problem, remedy }: Obstacle) -> Self {
        Self::Withheld { problem, remedy }
    }
}

/// What a build is about to do to one template.
#[derive(Clone, Debug)]
pub struct PlannedWork {
    pub template: String,
    pub size: Size,
    pub build: bool,
    pub verify: bool,
    /// Some of its checks have the network, and so a fork of their own.
    pub network_checks: bool,
    pub renew: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Freed {
    pub what: String,
    pub bytes: u64,
}

pub struct Finding {
    pub subject: String,
    /// What was seen, or the fault with its remedy as a hint.
    pub outcome: Result<String>,
    /// If this fails, some things still work.
    pub optional: bool,
}

/// A trial of what tmpl assumes of a service. It costs or writes something on the user's account.
pub struct Rehearsal<'a> {
    /// A sentence without its full stop, such as "It uses 2 starts".
    pub cost: String,
    /// Does nothing until it is awaited. After Ctrl-C it still cleans up.
    pub run: LocalBoxFuture<'a, Vec<Finding>>,
}

#[derive(Clone, Debug)]
pub struct CachedLayer {
    pub snapshot: SnapshotId,
    pub notes: LayerNotes,
}
