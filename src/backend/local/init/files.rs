//! Files into and out of a guest. This runs inside it, so no path or link can lead to the host.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify;

use crate::archive::{Entry, Kind};
pub use crate::backend::local::unpack::files as unpack;
use crate::error::{Context, Error, Result};
use crate::store::deep;

/// Holes do not count towards the `limit`.
pub fn pack(path: &Path, tar: File, limit: u64) -> Result<()> {
    let doing = || format!("cannot read {} in the guest", path.display());
    let mut archive = tar::Builder::new(BufWriter::new(tar));
    let (base, depth) = if path.is_dir() { (path, 1) } else { (path.parent().unwrap_or(path), 0) };
    let mut bytes = 0_u64;
    for found in deep::walk(path).min_depth(depth).sort_by_file_name() {
        let found = found.map_err(|error| deep::failure(Path::new("/"), error))?;
        let (at, name) = (found.path(), found.path().strip_prefix(base).unwrap_or(found.path()));
        let doing = || format!("cannot read {} in the guest", at.display());
        let file = at.symlink_metadata().map_err(|error| deep::failure_at(Path::new("/"), at, error))?;
        let entry = Entry::of_file(at, name.as_os_str().as_bytes(), &file).context(doing)?;
        let Some(mut entry) = entry.filter(|it| !matches!(it.kind, Kind::Fifo | Kind::Device { .. })) else {
            continue;
        };
        entry.keep_holes(at, &file).context(doing)?;
        bytes = bytes.saturating_add(512 + entry.stored_size());
        if bytes > limit {
            return Err(Error::failed(format!("{} passes the limit of {} MiB", path.display(), limit >> 20)));
        }
        entry.append_from(&mut archive, at).context(doing)?;
    }
    archive.into_inner().and_then(|mut out| out.flush()).context(doing)
}

pub fn watch(folders: &[String]) -> Result<(Vec<i32>, OwnedFd)> {
    let watch = || -> io::Result<_> {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        let numbers =
            folders.iter().map(|folder| inotify::add_watch(&events, folder, inotify::WatchFlags::OPEN));
        Ok((numbers.collect::<Result<_, _>>()?, events))
    };
    watch()
        .context(|| "cannot watch the project's folders")
        .map_err(|error| error.hint("raise `sysctl fs.inotify.max_user_watches`"))
}
