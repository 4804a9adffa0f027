//! The `qemu` backend: whole machines, with a qcow2 overlay per step.
//!
//! A guest boots its own kernel directly, with this binary as its first process (`initramfs`, `agent`).
//! tmpl reaches that over a serial port, through the process that owns QEMU (`supervisor`).

mod agent;
mod caches;
mod cloud_image;
mod disk_transfer;
mod disks;
mod export;
mod firewall;
mod flatten;
mod forks;
mod forks_without_agent;
mod hardware;
mod host;
mod initramfs;
mod kernel;
mod launch;
mod layer_checksum;
mod machine;
mod maintenance;
mod memory_snapshot;
mod process;
mod protocol;
mod start;
mod supervisor;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::{
    Backend, BackendContext, CachedLayer, Capabilities, Checkpoints, Finding, ForkInfo, Freed, IncomingLayer,
    Machine, Obstacle, Origin, OutgoingLayer, Requirements, Spec,
};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::{bytes_below, if_present};
use tmpl_linux::local::shared::{ChecksummedLayers, Depth};
use tmpl_linux::store::{Layers, Records, WorkFolder, sweep_interval};
use tmpl_model::project::QemuSettings;
use tmpl_model::receipt::{BuildId, Receipt, Record, SnapshotId};
use tokio::sync::OnceCell;

const BUILDS: &str = "qemu/builds";
const LAYERS: &str = "qemu/layers";
const MACHINES: &str = "qemu/machines";

pub struct Qemu(Rc<Store>);

/// What the backend shares with its machines.
struct Store {
    context: BackendContext,
    settings: QemuSettings,
    layers: Layers,
    records: Records,
    version: OnceCell<String>,
    examined: RefCell<BTreeSet<String>>,
}

/// If this process was started as a supervisor, or in a guest, does that work and returns how to exit.
pub fn play_part_if_asked() -> Option<ExitCode> {
    let played = match std::env::args_os().next()?.to_str()? {
        supervisor::NAME => supervisor::run().context(|| "cannot keep QEMU"),
        agent::NAME => agent::run(),
        initramfs::INIT if std::process::id() == 1 => agent::first_process(),
        _ => return None,
    };
    // In a guest, this goes to the console.
    Some(played.map_or_else(
        |error| {
            eprintln!("tmpl: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

impl Qemu {
    pub fn new(context: BackendContext, settings: QemuSettings) -> Self {
        let builds = context.home.path(format!("{BUILDS}/{}/{}", context.project, context.arch));
        Self(Rc::new(Store {
            layers: Layers::new(context.home.path(LAYERS)),
            records: Records { folder: builds, ui: context.ui.clone() },
            version: OnceCell::new(),
            examined: RefCell::default(),
            context,
            settings,
        }))
    }
}

impl Store {
    async fn version(&self) -> Result<&str> {
        let ask = async || {
            let said = host::QEMU.run(Path::new("/"), ["--version"]).await?;
            Ok::<_, Error>(said.lines().next().unwrap_or_default().to_owned())
        };
        Ok(self.version.get_or_try_init(ask).await?)
    }

    fn work_folder(&self) -> Result<WorkFolder> {
        WorkFolder::new(&self.context.home.folder(MACHINES)?)
    }

    /// Nothing may be running in it.
    fn clear(&self, work_folder: WorkFolder) -> Result<()> {
        remove_tree(&work_folder.path).and_then(|()| work_folder.release())
    }

    fn release(&self, top: &SnapshotId, build: Option<&BuildId>) -> Result<()> {
        self.layers.release(top, build)?.iter().try_for_each(|folder| remove_tree(folder))
    }
}

fn remove_tree(folder: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(folder)).map(drop).context(|| format!("cannot remove {}", folder.display()))
}

#[async_trait(?Send)]
impl Backend for Qemu {
    fn capabilities(&self) -> Capabilities {
        Capabilities { checkpoints: Checkpoints::EveryStep, is_remote: false }
    }

    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        Ok(host::obstacles(need, self.0.context.arch))
    }

    async fn sweep(&self) -> Result<()> {
        let abandoned = WorkFolder::abandoned(&self.0.context.home.path(MACHINES))?;
        abandoned.map(|work_folder| self.0.clear(work_folder?)).fold(Ok(()), with_cleanup)
    }

    async fn sweep_if_due(&self) -> Result<()> {
        let home = &self.0.context.home;
        let sweep =
            async { self.sweep().await.and_then(|()| Ok(WorkFolder::ids(&home.path(MACHINES))?.len())) };
        sweep_interval::if_due(&home.path("qemu/swept"), sweep).await
    }

    async fn cached(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        self.0.find_whole(parent, key, &self.0.context.ui).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        self.0.refuse_damaged_origin(&origin, spec.purpose).await?;
        Ok(Box::new(self.0.start(origin, spec).await?))
    }

    async fn scrub(&self, receipt: &Receipt) -> Result<()> {
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await
    }

    async fn record(&self, template: &str) -> Result<Record> {
        self.0.layers.whole_builds(self.0.records.read(template)?)
    }

    async fn keep(&self, receipt: &Receipt) -> Result<()> {
        self.0.layers.hold(&receipt.snapshot, &receipt.build).and_then(|()| self.0.records.write(receipt))
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.0.records.publish(receipt)
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.0.records.remove(receipt).and_then(|()| self.0.release(&receipt.snapshot, Some(&receipt.build)))
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.0.release(snapshot, None)
    }

    async fn layers_to_push(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        self.scrub(receipt).await?;
        self.0.outgoing(&receipt.snapshot).await
    }

    async fn import_layers(&self, _: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        self.0.take_in(layers).await
    }

    async fn export_disk(&self, receipt: &Receipt, out: &File) -> Result<()> {
        self.scrub(receipt).await?;
        self.0.export(receipt, out).await
    }

    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        self.0.forks(wanted)
    }

    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        Ok(self.0.fork(id)?.and_then(|guest| guest.fork_info))
    }

    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>> {
        Ok(Box::new(self.0.fork(id)?.ok_or_else(|| Error::failed(format!("the fork {id} has ended")))?))
    }

    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.0.collect(dry_run)
    }

    async fn disk_usage(&self) -> Result<u64> {
        bytes_below(&self.0.context.home.path("qemu"))
    }

    async fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.0.drop_caches(dry_run)
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.0.diagnose().await
    }
}
