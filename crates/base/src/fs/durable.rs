//! Replaces a file in one step, so that neither a kill nor a power cut leaves half of it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::if_present;
use crate::error::{Context, Result};
use crate::wait;

const DRAFT: &str = ".tmpl-draft";
/// As in the kernel.
const MAX_LINKS: usize = 40;

/// Replaces a file whole or not at all, and returns once that would survive a power cut. A link is
/// followed, and a file that is there keeps its mode and, as far as this user may give it, its owner.
pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let path = &behind_links(path)?;
        let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // One name for all drafts in a folder, so that the next write takes over what a kill left.
        let draft = folder.join(DRAFT);
        let mut file = loop {
            let file = File::options().write(true).create(true).truncate(false).open(&draft)?;
            wait::lock(&file, &draft.to_string_lossy(), File::try_lock).map_err(io::Error::other)?;
            // The writer before may have renamed it while this one waited.
            if if_present(fs::metadata(&draft))?.map(|named| named.ino()) == Some(file.metadata()?.ino()) {
                break file;
            }
        };
        let mut fill = || {
            file.set_len(0)?;
            if_present(path.metadata())?.map_or(Ok(()), |old| inherit_access(&file, &old))?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        if let Err(error) = fill() {
            return fs::remove_file(&draft).and(Err(error));
        }
        File::open(folder)?.sync_all()
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// The file that a write to `path` would reach, which need not exist.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !if_present(path.symlink_metadata())?.is_some_and(|found| found.is_symlink()) {
            return Ok(path);
        }
        path = path.with_file_name("").join(path.read_link()?);
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Gives a draft the mode and the owner of the file that it is to replace.
pub fn inherit_access(draft: &File, old: &fs::Metadata) -> io::Result<()> {
    let give = |owner| match fchown(draft, owner, Some(old.gid())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
        given => given.map(|()| true),
    };
    // In another group, the group's bits would let other people in.
    let bits = if give(Some(old.uid()))? || give(None)? { 0o777 } else { 0o707 };
    draft.set_permissions(fs::Permissions::from_mode(old.mode() & bits))
}
