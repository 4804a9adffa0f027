//! Prepares a cache that has just been made.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::scan_file_system::{describe, unless_gone, walk};
use crate::files::unpack::{Unpacker, set_attributes};
use crate::files::{Entry, Kind, Side, as_path, data_parts};
use crate::{FailureContext, Reply};

pub fn fill(path: &str, fallback: Option<&str>) -> Reply<()> {
    fallback.map_or(Ok(()), |fallback| copy(fallback.as_ref(), path.as_ref()))?;
    fs::set_permissions(path, Permissions::from_mode(0o777))
        .doing(|| format!("cannot open the cache {path} to the guest's users"))
}

/// As `cp -a` does. Other machines may be at work in either cache.
fn copy(from: &Path, to: &Path) -> Reply<()> {
    let (mut unpacker, mut first_names) = (Unpacker::new(to, true)?, HashMap::new());
    walk(from, |path, stat| {
        let mut entry = match describe(from, path, stat) {
            Ok(entry) => entry,
            Err(error) => return unless_gone(Err(error), "read", path),
        };
        // A fork with a writable mount may not grant any.
        entry.xattrs.retain(|(name, _)| name != "security.capability");
        if let Kind::File { size, .. } = entry.kind {
            let Some(first) = first_names.get(&stat.stx_ino).cloned() else {
                let target = to.join(as_path(&entry.name));
                let copied = copy_file(path, &target, size, &entry);
                first_names
                    .extend((copied.is_ok() && stat.stx_nlink > 1).then_some((stat.stx_ino, entry.name)));
                return unless_gone(copied, "copy a fallback's file to", &target);
            };
            entry.kind = Kind::HardLink(first);
        }
        unpacker.add(&entry, &mut io::empty())
    })?;
    unpacker.finish().map_err(|failure| failure.hint(format!("the cache is {}", Side::Guest.show(to))))
}

fn copy_file(from: &Path, to: &Path, size: u64, entry: &Entry) -> io::Result<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut source = File::options().read(true).custom_flags(flags).open(from)?;
    let mut target = File::options().write(true).create(true).truncate(true).custom_flags(flags).open(to)?;
    let parts = match data_parts(&source, size) {
        // gVisor cannot tell where the holes are on every file system.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Vec::from_iter(Some(0..size)),
        parts => parts?,
    };
    for part in parts {
        source.seek(SeekFrom::Start(part.start)).and(target.seek(SeekFrom::Start(part.start)))?;
        io::copy(&mut (&source).take(part.end - part.start), &mut target)?;
    }
    target.set_len(size).and_then(|()| set_attributes(to, entry))
}
