//! The end of a step, in the guest: what must be so before its disk becomes a layer.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::mount::{MountFlags, mount_remount};
use rustix::process::{Pid, Signal, kill_process};
use tmpl_agent::protocol::{DATA, STDERR};
use tmpl_backend::InputFolders;
use tmpl_backend::secret::Secrets;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{deep, names_in};
use tmpl_linux::local::shared::{has_changed_resolver, names};
use walkdir::WalkDir;

use super::root::Mounted;
use super::{await_some, send_all};
use crate::qemu::kernel::{self, Kernel, Listing, PLACES};

/// With less than this left, a step may have lost a write and exited 0 all the same.
const LEAST_FREE_BYTES: u64 = 4 << 20;

/// Returns the stamp of the guest's newest kernel, having sent that, unless it is `known`.
pub fn send_kernel(stream: &UnixStream, known: &str) -> Result<Option<String>> {
    if kernel::newest(&list(&PLACES[..1], 1))?.1 == known {
        return Ok(None);
    }
    let kernel = Kernel::gather(&list(&PLACES, usize::MAX), &|path| fs::read(format!("/{path}")))?;
    send_all(stream, DATA, &kernel.image[..])
        .and_then(|()| send_all(stream, STDERR, &kernel.modules[..]))
        .context(|| "cannot send the kernel")?;
    Ok(Some(kernel.stamp))
}

fn list(places: &[&str], depth: usize) -> Listing {
    let entries =
        places.iter().flat_map(|place| WalkDir::new(format!("/{place}")).max_depth(depth)).flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|file| Some((file.path().to_str()?[1..].to_owned(), file.metadata().ok()?.len())))
        .collect()
}

pub fn finish(mounted: &Mounted, secrets: &Secrets, inputs: &InputFolders) -> Result<bool> {
    // An init would only start them again. Its disk is kept as a power cut after a flush would leave it.
    if !mounted.has_init {
        await_some("the step's processes to end", || (!kill_others()).then_some(()));
        mounted.run.keep()?;
    }
    names(None).context(|| "cannot give the guest /etc/hosts")?;
    let disk = rustix::fs::statvfs("/").context(|| "cannot measure the guest's disk")?;
    if disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES || disk.f_favail < 16 {
        return Err(Error::failed(
            "the guest's disk is full, so the step's result may be cut short and was not kept",
        )
        .hint("give the image a larger `disk`"));
    }
    if !secrets.is_empty() {
        mounted.kept.iter().try_for_each(|folder| refuse_secrets(folder, mounted, secrets))?;
    }
    mounted
        .kept
        .iter()
        .map(Path::new)
        .try_for_each(|folder| inputs.search(folder, folder, Path::exists)?)?;
    rustix::fs::sync();
    for folder in mounted.kept.iter().filter(|_| !mounted.has_init) {
        mount_remount(*folder, MountFlags::RDONLY, "")
            .context(|| format!("cannot close the guest's {folder}"))
            .map_err(|error| error.hint("a step must end with no swap file or loop device in use"))?;
    }
    has_changed_resolver(mounted.resolver.as_deref())
}

/// Returns whether there were any.
fn kill_others() -> bool {
    let numbers =
        names_in(Path::new("/proc")).unwrap_or_default().into_iter().filter_map(|name| name.parse().ok());
    // The kernel's own threads have no program.
    let others = numbers.filter(|&pid: &i32| {
        pid != 1 && pid as u32 != std::process::id() && fs::read_link(format!("/proc/{pid}/exe")).is_ok()
    });
    others.filter_map(Pid::from_raw).filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() > 0
}

fn refuse_secrets(folder: &str, mounted: &Mounted, secrets: &Secrets) -> Result<()> {
    let since = mounted.since.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64 - 1;
    let search = secrets.search();
    for entry in deep::walk(folder).same_file_system(true) {
        let path = entry.map_err(|error| deep::failure(Path::new("/"), error))?.into_path();
        let look = || match path.symlink_metadata()?.ctime() >= since {
            true => search.on_disk(&path, &path),
            false => Ok(None),
        };
        if let Some(leak) = look().map_err(|error| deep::failure_at(Path::new("/"), &path, error))? {
            return Err(leak.into());
        }
    }
    Ok(())
}
