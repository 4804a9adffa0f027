//! Powers one guest on, and waits until it takes commands.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::json;
use tmpl_backend::{Purpose, Spec};
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::remove_if_present;
use tmpl_base::random::random_id;
use tmpl_base::ui::seconds;
use tmpl_model::project::Cache;
use tmpl_model::receipt::Isolation;

use super::boot_or_restore::BootDisks;
use super::disks::{self, OVERLAY, STAGED};
use super::guest_protocol::{Boot, Request};
use super::hardware::{Hardware, INITRAMFS, Memory};
use super::machine::Guest;
use super::process::Process;
use super::supervisor::QemuCommand;
use super::{Store, host, initramfs, kernel, memory_snapshot};

const SCRATCH: &str = "tmp.raw";

/// Where a guest starts from.
#[derive(Clone, Copy)]
pub enum BootMode<'a> {
    Cold,
    /// To become a snapshot.
    ColdToSave,
    Snapshot(&'a Path),
}

impl Store {
    /// Returns once the kernel is up, with the host's time and randomness of its own.
    pub(super) async fn launch(
        self: &Rc<Self>,
        boot_disks: &Rc<BootDisks>,
        spec: &Spec,
        from: BootMode<'_>,
    ) -> Result<Guest> {
        let mut guest = Guest::new(self.clone(), Process::new(self.work_folder()?, true));
        (guest.boot_disks, guest.fork_info) = (Some(boot_disks.clone()), spec.fork_info.clone());
        (guest.log, guest.has_caches) = (spec.console.clone(), !spec.sandbox.caches.is_empty());
        let work = async {
            self.power_on(&mut guest.process, boot_disks, spec, from).await?;
            let process = &guest.process;
            let wake = async {
                match from {
                    BootMode::Snapshot(_) => memory_snapshot::resume(process).await?,
                    _ => process.ask(&Request::Sync).await?,
                }
                // The time is taken once the agent is there to hear it.
                process.ask(&Request::Refresh(Timestamp::now(), random_id(128)?)).await
            };
            guest.isolation = isolation(spec, self.within_boot_timeout(process, wake).await?);
            if let BootMode::Snapshot(_) = from {
                self.context.ui.detail("restored from a memory snapshot");
            }
            remove_if_present(&guest.process.path(INITRAMFS))
        };
        let launched = self.context.interrupt.guard(work).await;
        unless_failed(guest, launched).await
    }

    /// Has a launched guest mount its disks and, unless it is for a step, start its init.
    pub(super) async fn boot(&self, guest: Guest, boot_disks: &BootDisks, spec: &Spec) -> Result<Guest> {
        let request = Request::Boot(Boot {
            partitions: boot_disks.description.partitions,
            init: spec.purpose != Purpose::Build,
            network: spec.sandbox.network,
            is_intercepted: spec.is_intercepted,
            holds_start: spec.holds_start,
            resolver_settings: tmpl_fetch::net::dns::ResolvConf::of_host().settings,
            work_folder: spec.purpose == Purpose::Build,
            caches: caches(spec).iter().map(|cache| cache.path.clone()).collect(),
        });
        let work = self.within_boot_timeout(&guest.process, guest.process.ask(&request));
        let booted = self.context.interrupt.guard(work).await;
        unless_failed(guest, booted).await
    }

    async fn within_boot_timeout<T>(
        &self,
        process: &Process,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let timeout = self.boot_timeout();
        tokio::time::timeout(timeout, work).await.map_err(|_| {
            let error = Error::failed(format!("the guest did not boot within {}", seconds(timeout)));
            process.with_console(error).hint("if it is only slow, raise `boot_timeout` under [qemu]")
        })?
    }

    async fn power_on(
        &self,
        process: &mut Process,
        boot_disks: &BootDisks,
        spec: &Spec,
        from: BootMode<'_>,
    ) -> Result<()> {
        let folder = &process.work_folder.path.clone();
        let doing = || format!("cannot prepare {}", folder.display());
        fs::create_dir(folder.join(STAGED)).context(doing)?;
        let bytes = fs::metadata(folder.join(&boot_disks.base)).context(doing)?.len();
        disks::overlay(folder, bytes).await?;

        if let BootMode::Snapshot(snapshot) = from {
            if !memory_snapshot::borrow(snapshot, folder)? {
                return Err(Error::failed("the memory snapshot has just been removed"));
            }
        } else {
            let modules = folder.join(&boot_disks.kernel).join(kernel::MODULES);
            initramfs::write(&folder.join(INITRAMFS), &modules).await?;
        }
        let mut overlays = vec![format!("{STAGED}/{OVERLAY}")];
        overlays.extend(boot_disks.overlays.iter().cloned());
        let work_folder = if spec.purpose == Purpose::Build {
            disks::format(folder, SCRATCH, bytes, 0, &["-O", "^has_journal,sparse_super2", "-m", "0"])
                .await?;
            disks::unflushed(disks::raw(SCRATCH))
        } else {
            json!({ "driver": "null-co", "size": 0 })
        };
        let mut disks = vec![disks::unflushed(disks::chain(&overlays, &boot_disks.base)), work_folder];
        let mut held: Vec<_> =
            boot_disks.lock.iter().map(File::try_clone).collect::<Result<_, _>>().context(doing)?;
        for cache in caches(spec) {
            let (disk, lock) = self.open_cache(cache, folder, bytes).await?;
            disks.push(disks::raw(&disk));
            held.push(lock);
        }

        let (cores, mebibytes) = host::share(spec.size);
        let memory = match from {
            BootMode::Cold => Memory::Private,
            BootMode::ColdToSave => Memory::ToSave,
            BootMode::Snapshot(_) => Memory::Restored,
        };
        let kernel = format!("{}/{}", boot_disks.kernel, kernel::IMAGE);
        let hardware = Hardware { cores, mebibytes, memory, kernel, disks, network: spec.sandbox.network };
        let silence_timeout = (self.settings.silence_timeout() * host::slowdown()).as_secs().max(2);
        let (program, arguments) = (host::QEMU.find()?, hardware.arguments());
        process
            .start(&QemuCommand { program, arguments, network: spec.sandbox.network, silence_timeout }, &held)
    }
}

async fn unless_failed(guest: Guest, outcome: Result<()>) -> Result<Guest> {
    let Err(error) = outcome else { return Ok(guest) };
    let error =
        guest.log.iter().fold(error, |error, log| error.detail(format!("console: {}", log.display())));
    with_cleanup(Err(error), guest.remove().await)
}

/// One for each path, in an order that mounts an outer one first and takes the locks as every other guest does.
fn caches(spec: &Spec) -> Vec<&Cache> {
    spec.sandbox
        .caches
        .iter()
        .map(|cache| (&cache.path, cache))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

fn isolation(spec: &Spec, kernel: String) -> Isolation {
    let (cores, mebibytes) = host::share(spec.size);
    Isolation {
        runtime: if host::emulation().is_some() { "qemu-emulated" } else { "qemu-kvm" }.into(),
        kernel,
        network: spec.network_name("slirp"),
        protections: vec!["virtual-machine".into()],
        cores: Some(cores),
        memory_bytes: Some(mebibytes << 20),
        swap_limited: true,
        processes: None,
    }
}
