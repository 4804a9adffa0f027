//! Powers one guest on, and waits until it takes commands.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::json;

use super::disks::{self, OVERLAY, STAGED};
use super::hardware::{Hardware, INITRAMFS, Memory, RAM};
use super::keeper::Brief;
use super::kernel::{self};
use super::machine::Guest;
use super::process::Process;
use super::protocol::{Boot, Request};
use super::start::Ground;
use super::{Store, host, initramfs, memory};
use crate::backend::{Purpose, Spec};
use crate::error::{Context, Error, Result, with_cleanup};
use crate::guest;
use crate::project::Cache;
use crate::receipt::{Isolation, random_id};
use crate::store::remove_if_present;
use crate::ui::seconds;

const SCRATCH: &str = "tmp.raw";

/// Where a guest starts from.
#[derive(Clone, Copy)]
pub enum From<'a> {
    Cold,
    Kernel(&'a Path),
    Booted(&'a Path),
}

impl Store {
    /// `to_save` is given for a guest that is to become a snapshot, and says whether it boots from its disk first.
    pub(super) async fn launch(
        self: &Rc<Self>,
        ground: &Rc<Ground>,
        spec: &Spec,
        from: From<'_>,
        to_save: Option<bool>,
    ) -> Result<Guest> {
        let mut guest = Guest::new(self.clone(), Process::new(self.scratch()?, true));
        (guest.ground, guest.tenancy) = (Some(ground.clone()), spec.tenancy.clone());
        (guest.log, guest.has_caches) = (spec.console.clone(), !spec.caches.is_empty());
        let work = async {
            self.power_on(&mut guest.process, ground, spec, from, to_save.is_some()).await?;
            let timeout = self.boot_timeout();
            let release = tokio::time::timeout(timeout, boot(&guest, ground, spec, from, to_save)).await;
            guest.isolation = isolation(
                spec,
                release.map_err(|_| {
                    let error = Error::failed(format!("the guest did not boot within {}", seconds(timeout)));
                    guest
                        .process
                        .with_console(error)
                        .hint("if it is only slow, raise `boot_timeout` under [qemu]")
                })??,
            );
            remove_if_present(&guest.process.path(INITRAMFS))
        };
        match self.setting.interrupt.guard(work).await {
            Ok(()) => Ok(guest),
            Err(error) => {
                let error =
                    spec.console.iter().fold(error, |e, log| e.detail(format!("console: {}", log.display())));
                with_cleanup(Err(error), guest.remove().await)
            }
        }
    }

    async fn power_on(
        &self,
        process: &mut Process,
        ground: &Ground,
        spec: &Spec,
        from: From<'_>,
        to_save: bool,
    ) -> Result<()> {
        let folder = &process.scratch.path.clone();
        let doing = || format!("cannot prepare {}", folder.display());
        fs::create_dir(folder.join(STAGED)).context(doing)?;
        let bytes = fs::metadata(folder.join(&ground.base)).context(doing)?.len();
        disks::overlay(folder, bytes).await?;

        let mut overlays = vec![format!("{STAGED}/{OVERLAY}")];
        match from {
            From::Cold => {
                initramfs::write(&folder.join(INITRAMFS), &folder.join(&ground.kernel).join(kernel::MODULES))
                    .await?;
            }
            From::Kernel(snapshot) | From::Booted(snapshot) => {
                if !memory::borrow(snapshot, folder)? {
                    return Err(Error::failed("the memory snapshot has just been removed"));
                }
                overlays.extend(matches!(from, From::Booted(_)).then(|| memory::WRITTEN.to_owned()));
                if to_save {
                    disks::copy_sparse(folder, Path::new(RAM), "copy").await?;
                    fs::rename(folder.join("copy"), folder.join(RAM)).context(doing)?;
                }
            }
        }
        overlays.extend(ground.overlays.iter().cloned());
        let scratch = if spec.purpose == Purpose::Build {
            disks::format(folder, SCRATCH, bytes, 0, &["-O", "^has_journal,sparse_super2", "-m", "0"])
                .await?;
            disks::unflushed(disks::raw(SCRATCH))
        } else {
            json!({ "driver": "null-co", "size": 0 })
        };
        let mut disks = vec![disks::unflushed(disks::chain(&overlays, &ground.base)), scratch];
        let mut held: Vec<_> =
            ground.lock.iter().map(File::try_clone).collect::<Result<_, _>>().context(doing)?;
        for cache in caches(spec) {
            let (disk, lock) = self.open_cache(cache, folder, bytes).await?;
            disks.push(disks::raw(&disk));
            held.push(lock);
        }

        let ((cores, mebibytes), resume) = (host::share(spec.size), !matches!(from, From::Cold));
        let memory = match (to_save, resume) {
            (true, _) => Memory::ToSave,
            (false, true) => Memory::Restored,
            (false, false) => Memory::Private,
        };
        let kernel = format!("{}/{}", ground.kernel, kernel::IMAGE);
        let hardware = Hardware { cores, mebibytes, memory, resume, kernel, disks, network: spec.network };
        let patience = (self.settings.silence_timeout() * host::slowdown()).as_secs().max(2);
        process
            .start(&Brief { program: host::QEMU.find()?, arguments: hardware.arguments(), patience }, &held)
    }
}

/// Returns the kernel's release.
async fn boot(
    guest: &Guest,
    ground: &Ground,
    spec: &Spec,
    from: From<'_>,
    to_save: Option<bool>,
) -> Result<String> {
    let process = &guest.process;
    // The time is taken once the agent is there to hear it.
    match from {
        From::Cold => process.ask(&Request::Sync).await?,
        _ => memory::resume(process).await?,
    }
    let release = process.ask(&Request::Refresh(Timestamp::now(), random_id(128)?)).await?;
    if let From::Booted(_) = from {
        guest.store.setting.ui.detail("restored from a memory snapshot");
        if spec.network {
            process.ask::<()>(&Request::Network).await?;
        }
        guest.chore(guest::qemu::WAKE, &[&random_id(32)?], "cannot give the fork its own identity").await?;
    } else if to_save != Some(false) {
        let boot = Boot {
            partitions: ground.description.partitions,
            init: spec.purpose != Purpose::Build,
            hold: to_save.is_some(),
            network: spec.network,
            scratch: spec.purpose == Purpose::Build,
            caches: caches(spec).iter().map(|cache| cache.path.clone()).collect(),
        };
        process.ask::<()>(&Request::Boot(boot)).await?;
        if to_save.is_some() {
            guest.chore(guest::qemu::REST, &[], "the guest did not come to rest").await?;
        }
    }
    Ok(release)
}

/// One for each path, in an order that mounts an outer one first and takes the locks as every other guest does.
fn caches(spec: &Spec) -> Vec<&Cache> {
    spec.caches.iter().map(|cache| (&cache.path, cache)).collect::<BTreeMap<_, _>>().into_values().collect()
}

fn isolation(spec: &Spec, kernel: String) -> Isolation {
    let (cores, mebibytes) = host::share(spec.size);
    Isolation {
        runtime: if host::emulation().is_some() { "qemu-emulated" } else { "qemu-kvm" }.into(),
        kernel,
        network: if spec.network { "slirp" } else { "none" }.into(),
        protections: vec!["virtual-machine".into()],
        cores: Some(cores),
        memory_bytes: Some(mebibytes << 20),
        swap_limited: true,
        processes: None,
    }
}
