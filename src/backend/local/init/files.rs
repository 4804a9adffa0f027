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
use crate::oci::layer::{Entry, scan};

/// An entry's name, and an attribute's name and value.
pub type Attribute = (Vec<u8>, String, Vec<u8>);

pub fn unpack(tar: File, folder: &Path) -> Result<()> {
    unpack_stream(&tar, folder, &awkward_attributes(&tar)?)
}

/// Those that the `tar` crate drops because their values hold a newline, as some capabilities do.
pub fn awkward_attributes(tar: &File) -> Result<Vec<Attribute>> {
    let mut found = Vec::new();
    for entry in scan(tar) {
        let Entry { name, xattrs, .. } = entry?;
        let awkward = xattrs.into_iter().filter(|(_, value)| value.contains(&b'\n'));
        found.extend(awkward.map(|(key, value)| (name.clone(), key, value)));
    }
    Ok(found)
}

pub fn unpack_stream(tar: &File, folder: &Path, awkward: &[Attribute]) -> Result<()> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 18, tar));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    archive.set_unpack_xattrs(true);
    let doing = || "cannot put files in the guest";
    fs::create_dir_all(folder).and_then(|()| archive.unpack(folder)).context(doing)?;
    awkward.iter().try_for_each(|(name, key, value)| {
        lsetxattr(folder.join(OsStr::from_bytes(name)), key, value, XattrFlags::empty()).context(doing)
    })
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
