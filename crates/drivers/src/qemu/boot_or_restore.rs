//! Decides how a machine starts: cold, or from a memory snapshot, which is made first if need be.

use std::fs::{self, File};
use std::io::Seek;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tmpl_backend::timeout::wait_for_lock;
use tmpl_backend::{DiskSource, Machine, Origin, Purpose, Spec};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_base::fs::is_present;
use tmpl_base::ui::seconds;
use tmpl_linux::store::LayerStore;
use tmpl_model::receipt::SnapshotId;

use super::disks::{self, BASE, OVERLAY, STAGED};
use super::kernel::{self, Description, Kernel};
use super::launch::BootMode;
use super::machine::Guest;
use super::{LAYERS, Store, cloud_image, host, memory_snapshot, remove_tree};

/// Each takes a slot on the PCI bus.
const MAX_CACHES: usize = 20;

/// What a machine stands on. Paths are relative to a machine's folder.
pub struct BootDisks {
    pub parent: Option<SnapshotId>,
    pub overlays: Vec<String>,
    pub base: String,
    pub kernel: String,
    pub description: Description,
    /// Keeps the layers in place.
    pub lock: Option<File>,
}

impl Store {
    pub(super) async fn start(self: &Rc<Self>, origin: Origin<'_>, spec: &Spec) -> Result<Guest> {
        refuse_unsupported(spec)?;
        if let Some(why) = host::emulation() {
            self.context.ui.warn(format!(
                "guests are emulated, since {}; they are slow, and timeouts are {} times as long",
                why.problem,
                host::slowdown()
            ));
        }
        match origin {
            Origin::Snapshot(top) => self.start_on(&Rc::new(self.boot_disks(top)?), spec).await,
            Origin::Disk(contents, bytes) => {
                // The base is laid in a folder of its own, since a first try at the machine may be thrown away.
                let work_folder = self.work_folder()?;
                let started =
                    self.start_base(&work_folder.path, &work_folder.id, contents, bytes, spec).await;
                with_cleanup(started, self.clear(work_folder).await)
            }
            _ => Err(Error::usage("the qemu backend needs a disk to start from")),
        }
    }

    async fn start_base(
        self: &Rc<Self>,
        work_folder: &Path,
        id: &str,
        contents: DiskSource,
        bytes: u64,
        spec: &Spec,
    ) -> Result<Guest> {
        let lay = async {
            match &contents {
                DiskSource::Tar(tar) => Ok((Kernel::of_tar(tar)?, disks::blank(work_folder, bytes).await?)),
                DiskSource::Image(image) => cloud_image::import(image, work_folder, bytes).await,
            }
        };
        let (kernel, partitions) = self.context.interrupt.guard(lay).await?;
        kernel.write(work_folder, partitions)?;
        let boot_disks = BootDisks {
            parent: None,
            overlays: Vec::new(),
            base: format!("../{id}/{BASE}"),
            kernel: format!("../{id}/{}", kernel::FOLDER),
            description: Description::read(&work_folder.join(kernel::FOLDER))?,
            lock: None,
        };
        let guest = self.start_on(&Rc::new(boot_disks), spec).await?;
        let fill = async {
            let staged = guest.process.path(STAGED);
            let take = |name| fs::rename(work_folder.join(name), staged.join(name));
            [BASE, kernel::FOLDER].into_iter().try_for_each(take).context(|| "cannot move the base")?;
            let DiskSource::Tar(mut tar) = contents else { return Ok(()) };
            tar.rewind().context(|| "cannot read the base")?;
            <dyn Machine>::put(&guest, "/", tar).await
        };
        match self.context.interrupt.guard(fill).await {
            Ok(()) => Ok(guest),
            Err(error) => with_cleanup(Err(error), guest.remove().await),
        }
    }

    pub(super) fn boot_disks(&self, top: &SnapshotId) -> Result<BootDisks> {
        let (chain, lock) = self.state.layers.chain(top)?;
        let place = |id: &SnapshotId, name: &str| format!("../../../{LAYERS}/{id}/{name}");
        let lowest = chain.last().unwrap_or(top);
        let mut with_kernel = lowest;
        for id in chain.iter().rev() {
            if is_present(&self.state.layers.path(id).join(kernel::FOLDER))? {
                with_kernel = id;
            }
        }
        Ok(BootDisks {
            parent: Some(top.clone()),
            overlays: chain.iter().map(|id| place(id, OVERLAY)).collect(),
            base: place(lowest, BASE),
            kernel: place(with_kernel, kernel::FOLDER),
            description: Description::read(&self.state.layers.path(with_kernel).join(kernel::FOLDER))?,
            lock: Some(lock),
        })
    }

    async fn start_on(self: &Rc<Self>, boot_disks: &Rc<BootDisks>, spec: &Spec) -> Result<Guest> {
        // A check proves a cold boot. A cache is one more disk, which a snapshot does not have.
        let cold = spec.purpose == Purpose::Check || !spec.sandbox.caches.is_empty();
        let guest = match self.settings.memory_snapshots() && !cold {
            true => self.restore(boot_disks, spec).await?,
            false => self.launch(boot_disks, spec, BootMode::Cold).await?,
        };
        self.boot(guest, boot_disks, spec).await
    }

    /// Makes the snapshot if it is missing. A kernel that does not boot is an error, and one that is not saved
    /// or restored a warning.
    async fn restore(self: &Rc<Self>, boot_disks: &Rc<BootDisks>, spec: &Spec) -> Result<Guest> {
        let snapshot = self.snapshot(boot_disks.description.digest, spec.size).await?;
        if !self.save_if_missing(boot_disks, spec, &snapshot).await? {
            return self.launch(boot_disks, spec, BootMode::Cold).await;
        }
        match self.launch(boot_disks, spec, BootMode::Snapshot(&snapshot)).await {
            Err(error) if error.kind() == Kind::Failed => {
                // If this fails too, the fault is not the snapshot's.
                let guest = self.launch(boot_disks, spec, BootMode::Cold).await?;
                self.context.ui.warn(format!("booting cold, since a memory snapshot did not start: {error}"));
                match remove_tree(&snapshot) {
                    Ok(()) => Ok(guest),
                    Err(error) => with_cleanup(Err(error), guest.remove().await),
                }
            }
            restored => restored,
        }
    }

    /// Returns whether it is there now.
    async fn save_if_missing(
        self: &Rc<Self>,
        boot_disks: &Rc<BootDisks>,
        spec: &Spec,
        snapshot: &Path,
    ) -> Result<bool> {
        let _lock = self.lock_snapshot(snapshot).await?;
        if !memory_snapshot::exists(snapshot)? {
            let bare =
                Spec { console: spec.console.clone(), ..Spec::new(&spec.template, Purpose::Fork, spec.size) };
            self.save(self.launch(boot_disks, &bare, BootMode::ColdToSave).await?, snapshot).await?;
        }
        memory_snapshot::exists(snapshot)
    }

    async fn lock_snapshot(&self, snapshot: &Path) -> Result<File> {
        // Few locks serve all snapshots.
        let name = format!("memory-{}", &snapshot.extension().unwrap_or_default().to_string_lossy()[..2]);
        self.context.interrupt.guard(wait_for_lock(&self.context.home, &name, || ())).await
    }

    async fn save(&self, mut guest: Guest, snapshot: &Path) -> Result<()> {
        let timeout = self.boot_timeout();
        let saving = async {
            let saved =
                tokio::time::timeout(timeout, memory_snapshot::save(&mut guest.process, snapshot)).await;
            saved.unwrap_or_else(|_| {
                Err(Error::failed(format!("its save timed out after {}", seconds(timeout))))
            })
        };
        let saved = self.context.interrupt.guard(saving).await;
        with_cleanup(self.only_warn(saved), guest.remove().await)
    }

    fn only_warn(&self, saved: Result<()>) -> Result<()> {
        match saved {
            Err(error) if error.kind() == Kind::Failed => {
                self.context.ui.warn(format!("guests will boot cold, with no memory snapshot: {error}"));
                Ok(())
            }
            other => other,
        }
    }

    pub(super) fn boot_timeout(&self) -> Duration {
        self.settings.boot_timeout() * host::slowdown()
    }
}

fn refuse_unsupported(spec: &Spec) -> Result<()> {
    let refuse =
        |what: &str, hint: &str| Err(Error::usage(format!("the qemu backend has no {what}")).hint(hint));
    match &spec.sandbox.runtime {
        Some(runtime) if runtime != "qemu" => {
            refuse(&format!("runtime `{runtime}`"), "leave out `--runtime`")
        }
        _ if !spec.sandbox.mounts.is_empty() => {
            refuse("mounts", "make a fork with `tmpl fork`, and use `tmpl cp`")
        }
        _ if spec.sandbox.caches.len() > MAX_CACHES => {
            refuse("room for more than 20 caches", "cache a folder above them")
        }
        _ if spec.sandbox.read_only => {
            refuse("read-only forks", "leave out `--read-only`; a fork's disk is its own")
        }
        _ => host::TOOLS.into_iter().try_for_each(|tool| tool.find().map(drop)),
    }
}
