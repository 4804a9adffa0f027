//! The `qemu` backend: whole machines, with a qcow2 overlay per step.
//!
//! A guest boots its own kernel directly, with this binary as its first process (`initramfs`, `agent`).
//! tmpl reaches that over a serial port, through the process that owns QEMU (`supervisor`).

mod agent;
mod boot_or_restore;
mod caches;
mod cloud_image;
mod disk_transfer;
mod disks;
mod doctor;
mod export;
mod flatten;
mod forks;
mod forks_without_agent;
mod guest_protocol;
mod hardware;
mod host;
mod initramfs;
mod kernel;
mod launch;
mod loopback_filter;
mod machine;
mod memory_snapshot;
mod process;
mod supervisor;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::optional::{Disks, Layers};
use tmpl_backend::{
    Backend, BackendContext, Finding, ForkInfo, IncomingLayer, Machine, Obstacle, Origin, OutgoingLayer,
    Requirements, Runtime, Spec, Sweep,
};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{bytes_below, if_present};
use tmpl_base::target::BackendKind;
use tmpl_fetch::oci::blob::in_background;
use tmpl_linux::store::{
    Depth, Garbage, LayerChecksum, LayerStore, StoreCatalog, StoreState, WorkFolder, checksum_of,
};
use tmpl_model::project::QemuSettings;
use tmpl_model::receipt::{Receipt, SnapshotId};
use tokio::sync::OnceCell;

const LAYERS: &str = "qemu/layers";

struct Qemu(Rc<Store>);

/// What the backend shares with its machines.
struct Store {
    context: BackendContext,
    settings: QemuSettings,
    state: StoreState,
    version: OnceCell<String>,
}

pub fn backend(context: BackendContext, settings: QemuSettings) -> Backend {
    let store = Rc::new(Store {
        state: StoreState::new("qemu", &context),
        context,
        settings,
        version: OnceCell::new(),
    });
    let (qemu, catalog) = (Rc::new(Qemu(store.clone())), Rc::new(StoreCatalog(store)));
    Backend {
        layers: Some(qemu.clone()),
        disks: Some(qemu.clone()),
        scrub: Some(catalog.clone()),
        ..Backend::new(BackendKind::Qemu, qemu, catalog)
    }
}

/// If this process was started as a supervisor, or in a guest, does that work and returns how to exit.
pub fn become_helper_if_asked() -> Option<ExitCode> {
    let played = match std::env::args_os().next()?.to_str()? {
        supervisor::NAME => supervisor::run().context(|| "cannot supervise QEMU"),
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

impl Store {
    async fn version(&self) -> Result<&str> {
        let ask = async || {
            let said = host::QEMU.run(Path::new("/"), ["--version"]).await?;
            Ok::<_, Error>(said.lines().next().unwrap_or_default().to_owned())
        };
        Ok(self.version.get_or_try_init(ask).await?)
    }

    fn work_folder(&self) -> Result<WorkFolder> {
        WorkFolder::new(&self.context.home.folder(&self.state.machines)?)
    }
}

fn remove_tree(folder: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(folder)).map(drop).context(|| format!("cannot remove {}", folder.display()))
}

#[async_trait(?Send)]
impl LayerStore for Store {
    fn state(&self) -> &StoreState {
        &self.state
    }

    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum> {
        let counts =
            |name: &OsStr| [disks::BASE, disks::OVERLAY, kernel::FOLDER].iter().any(|part| name == *part);
        let layer = layer.to_owned();
        self.context.interrupt.guard(in_background(move || checksum_of(&layer, counts, read))).await
    }

    async fn measure(&self, folder: &Path) -> Result<u64> {
        bytes_below(folder)
    }

    async fn remove_tree(&self, folder: &Path) -> Result<()> {
        remove_tree(folder)
    }

    async fn clear(&self, work_folder: WorkFolder) -> Result<()> {
        remove_tree(&work_folder.path).and_then(|()| work_folder.release())
    }

    /// Memory snapshots are caches too.
    fn spare_caches(&self, all: bool) -> Result<Box<dyn Iterator<Item = Result<Garbage>> + '_>> {
        let snapshots =
            self.snapshots()?.into_iter().map(|(what, folder)| Ok(Garbage { what, folder, lock: None }));
        Ok(Box::new(snapshots.chain(self.unused_caches(all)?)))
    }
}

#[async_trait(?Send)]
impl Runtime for Qemu {
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        Ok(host::obstacles(need, self.0.context.arch))
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.0.diagnose().await
    }

    async fn sweep(&self, when: Sweep) -> Result<()> {
        self.0.sweep(when).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        self.0.refuse_damaged_origin(&origin, spec.purpose).await?;
        Ok(Box::new(self.0.start(origin, spec).await?))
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
}

#[async_trait(?Send)]
impl Layers for Qemu {
    fn are_an_image(&self) -> bool {
        false
    }

    async fn export(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await?;
        self.0.outgoing(&receipt.snapshot).await
    }

    async fn import(&self, _: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        self.0.take_in(layers).await
    }
}

#[async_trait(?Send)]
impl Disks for Qemu {
    async fn export(&self, receipt: &Receipt, out: &File) -> Result<()> {
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await?;
        self.0.export(receipt, out).await
    }
}
