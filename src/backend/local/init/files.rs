//! Files into and out of a guest. This runs inside it, so no path or link can lead to the host.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{XattrFlags, inotify, lsetxattr};
use walkdir::WalkDir;

use crate::error::{Context, Error, Result};
use crate::oci::layer::scan;

pub fn unpack(tar: File, folder: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 18, &tar));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.set_unpack_xattrs(true);
    let doing = || "cannot put files in the guest";
    fs::create_dir_all(folder).and_then(|()| archive.unpack(folder)).context(doing)?;
    // The crate drops a value that holds a newline, as the bytes of some capabilities do.
    for entry in scan(&tar) {
        let entry = entry?;
        for (name, value) in entry.xattrs.iter().filter(|(_, value)| value.contains(&b'\n')) {
            lsetxattr(folder.join(OsStr::from_bytes(&entry.name)), name, value, XattrFlags::empty())
                .context(doing)?;
        }
    }
    Ok(())
}

pub fn pack(path: &Path, tar: File, limit: u64) -> Result<()> {
    let doing = || format!("cannot read {} in the guest", path.display());
    let mut archive = tar::Builder::new(BufWriter::new(tar));
    archive.follow_symlinks(false);
    archive.sparse(false);
    let (base, depth) = if path.is_dir() { (path, 1) } else { (path.parent().unwrap_or(path), 0) };
    let mut bytes = 0_u64;
    for entry in WalkDir::new(path).min_depth(depth).sort_by_file_name() {
        let entry = entry.context(doing)?;
        let kind = entry.file_type();
        if !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
            continue;
        }
        bytes = bytes
            .saturating_add(512 + if kind.is_file() { entry.metadata().context(doing)?.len() } else { 0 });
        if bytes > limit {
            return Err(Error::failed(format!("{} passes the limit of {} MiB", path.display(), limit >> 20)));
        }
        let name = entry.path().strip_prefix(base).unwrap_or(entry.path());
        archive.append_path_with_name(entry.path(), name).context(doing)?;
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
