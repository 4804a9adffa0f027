//! Decides how a machine starts: cold, or from a memory snapshot, which is made first if need be.

use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::disks::{self, BASE, OVERLAY, STAGED};
use super::kernel::{self, Description, Kernel};
use super::launch::From;
use super::machine::Guest;
use super::{LAYERS, Store, cloud, host, memory};
use crate::backend::{Contents, Machine, Origin, Purpose, Spec};
use crate::error::{Context, Error, Kind, Result, with_cleanup};
use crate::receipt::SnapshotId;
use crate::store::if_present;
use crate::ui::seconds;

/// Each takes a slot on the PCI bus.
const MAX_CACHES: usize = 20;

/// What a machine stands on. Paths are relative to a machine's folder.
pub struct Ground {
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
            self.setting.ui.warn(format!(
                "guests are emulated, since {}; they are slow, and timeouts are {} times as long",
                why.problem,
                host::slowdown()
            ));
        }
        match origin {
            Origin::Snapshot(top) => self.start_on(&Rc::new(self.ground(top)?), spec).await,
            Origin::Disk(contents, bytes) => {
                // The base is laid in a folder of its own, since a first try at the machine may be thrown away.
                let site = self.scratch()?;
                let started = self.start_base(&site.path, &site.id, contents, bytes, spec).await;
                with_cleanup(started, self.clear(site))
            }
            _ => Err(Error::usage("the qemu backend needs a disk to start from")),
        }
    }

    async fn start_base(
        self: &Rc<Self>,
        site: &Path,
        id: &str,
        contents: Contents,
        bytes: u64,
        spec: &Spec,
    ) -> Result<Guest> {
        let lay = async {
            match &contents {
                Contents::Tar(tar) => Ok((Kernel::of_tar(tar)?, disks::blank(site, bytes).await?)),
                Contents::Image(image) => cloud::import(image, site, bytes).await,
            }
        };
        let (kernel, partitions) = self.setting.interrupt.guard(lay).await?;
        kernel.write(site, partitions)?;
        let ground = Ground {
            parent: None,
            overlays: Vec::new(),
            base: format!("../{id}/{BASE}"),
            kernel: format!("../{id}/{}", kernel::FOLDER),
            description: Description::read(&site.join(kernel::FOLDER))?,
            lock: None,
        };
        let guest = self.start_on(&Rc::new(ground), spec).await?;
        let fill = async {
            let staged = guest.process.path(STAGED);
            let take = |name| fs::rename(site.join(name), staged.join(name));
            [BASE, kernel::FOLDER].into_iter().try_for_each(take).context(|| "cannot move the base")?;
            let Contents::Tar(mut tar) = contents else { return Ok(()) };
            tar.rewind().context(|| "cannot read the base")?;
            guest.put("/", tar).await
        };
        match self.setting.interrupt.guard(fill).await {
            Ok(()) => Ok(guest),
            Err(error) => with_cleanup(Err(error), guest.remove().await),
        }
    }

    pub(super) fn ground(&self, top: &SnapshotId) -> Result<Ground> {
        let (chain, lock) = self.layers.chain(top)?;
        let place = |id: &SnapshotId, name: &str| format!("../../../{LAYERS}/{id}/{name}");
        let lowest = chain.last().unwrap_or(top);
        let has_kernel = |id: &&SnapshotId| self.layers.path(id).join(kernel::FOLDER).exists();
        let with_kernel = chain.iter().find(has_kernel).unwrap_or(lowest);
        Ok(Ground {
            parent: Some(top.clone()),
            overlays: chain.iter().map(|id| place(id, OVERLAY)).collect(),
            base: place(lowest, BASE),
            kernel: place(with_kernel, kernel::FOLDER),
            description: Description::read(&self.layers.path(with_kernel).join(kernel::FOLDER))?,
            lock: Some(lock),
        })
    }

    async fn start_on(self: &Rc<Self>, ground: &Rc<Ground>, spec: &Spec) -> Result<Guest> {
        // A check proves a cold boot.
        let snapshot = match (spec.purpose, &ground.parent) {
            _ if !self.may_restore(spec) => None,
            (Purpose::Build, _) => self.kernel_snapshot(ground, spec).await?,
            (Purpose::Fork, Some(top)) => {
                Some(self.snapshot(&top.0, ground.description.digest, spec.size).await?)
            }
            _ => None,
        };
        if let Some(snapshot) = snapshot.filter(|snapshot| memory::exists(snapshot)) {
            let from =
                if spec.purpose == Purpose::Fork { From::Booted(&snapshot) } else { From::Kernel(&snapshot) };
            match self.launch(ground, spec, from, None).await {
                Err(error) if error.kind() == Kind::Failed => {
                    self.setting
                        .ui
                        .warn(format!("booting cold, since a memory snapshot did not start: {error}"));
                    if_present(fs::remove_dir_all(&snapshot))
                        .context(|| "cannot remove a memory snapshot")?;
                }
                started => return started,
            }
        }
        self.launch(ground, spec, From::Cold, None).await
    }

    /// A cache is one more disk, which a snapshot does not have.
    fn may_restore(&self, spec: &Spec) -> bool {
        self.settings.memory_snapshots() && spec.caches.is_empty()
    }

    /// Makes it if it is missing. A kernel that does not boot is an error, and one that is not saved a warning.
    async fn kernel_snapshot(self: &Rc<Self>, ground: &Rc<Ground>, spec: &Spec) -> Result<Option<PathBuf>> {
        let snapshot = self.snapshot(memory::KERNEL, ground.description.digest, spec.size).await?;
        let _turn = self.turn(&snapshot).await?;
        if !memory::exists(&snapshot) {
            let guest = self.launch(ground, &quiet(spec), From::Cold, Some(false)).await?;
            self.save(guest, &snapshot, self.boot_timeout()).await?;
        }
        Ok(memory::exists(&snapshot).then_some(snapshot))
    }

    /// Makes the snapshot that forks of this size start from, if it is missing.
    pub(super) async fn warm(
        self: &Rc<Self>,
        top: &SnapshotId,
        spec: &Spec,
        timeout: Duration,
    ) -> Result<()> {
        refuse_unsupported(spec)?;
        if !self.may_restore(spec) {
            return Ok(());
        }
        let ground = Rc::new(self.ground(top)?);
        let snapshot = self.snapshot(&top.0, ground.description.digest, spec.size).await?;
        let _turn = self.turn(&snapshot).await?;
        if memory::exists(&snapshot) {
            return Ok(());
        }
        let task = self.setting.ui.task(format!("{}: save a memory snapshot", spec.template));
        let work = async {
            let kernel = self.snapshot(memory::KERNEL, ground.description.digest, spec.size).await?;
            let from = if memory::exists(&kernel) { From::Kernel(&kernel) } else { From::Cold };
            let guest = self.launch(&ground, &quiet(spec), from, Some(true)).await?;
            self.save(guest, &snapshot, timeout).await
        };
        let saved = self.only_warn(work.await);
        task.finish(memory::exists(&snapshot));
        saved
    }

    async fn turn(&self, snapshot: &Path) -> Result<File> {
        // Few locks serve all snapshots.
        let name = format!("memory-{}", &snapshot.extension().unwrap_or_default().to_string_lossy()[..2]);
        self.setting.interrupt.guard(self.setting.home.lock(&name, || ())).await
    }

    async fn save(&self, mut guest: Guest, snapshot: &Path, timeout: Duration) -> Result<()> {
        let saving = async {
            let saved = tokio::time::timeout(timeout, memory::save(&mut guest.process, snapshot)).await;
            saved.unwrap_or_else(|_| {
                Err(Error::failed(format!("its save timed out after {}", seconds(timeout))))
            })
        };
        let saved = self.setting.interrupt.guard(saving).await;
        with_cleanup(self.only_warn(saved), guest.remove().await)
    }

    fn only_warn(&self, saved: Result<()>) -> Result<()> {
        match saved {
            Err(error) if error.kind() == Kind::Failed => {
                self.setting.ui.warn(format!("guests will boot cold, with no memory snapshot: {error}"));
                Ok(())
            }
            other => other,
        }
    }

    pub(super) fn boot_timeout(&self) -> Duration {
        self.settings.boot_timeout() * host::slowdown()
    }
}

/// For a machine that only boots, to be saved.
fn quiet(spec: &Spec) -> Spec {
    Spec { console: spec.console.clone(), ..Spec::new(&spec.template, Purpose::Fork, spec.size) }
}

fn refuse_unsupported(spec: &Spec) -> Result<()> {
    let refuse =
        |what: &str, hint: &str| Err(Error::usage(format!("the qemu backend has no {what}")).hint(hint));
    match &spec.runtime {
        Some(runtime) if runtime != "qemu" => {
            refuse(&format!("runtime `{runtime}`"), "leave out `--runtime`")
        }
        _ if !spec.mounts.is_empty() => refuse("mounts", "make a fork with `tmpl fork`, and use `tmpl cp`"),
        _ if spec.caches.len() > MAX_CACHES => {
            refuse("room for more than 20 caches", "cache a folder above them")
        }
        _ if spec.read_only => refuse("read-only forks", "leave out `--read-only`; a fork's disk is its own"),
        _ => host::TOOLS.into_iter().try_for_each(|tool| tool.find().map(drop)),
    }
}
