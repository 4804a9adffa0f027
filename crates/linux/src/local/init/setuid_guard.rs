//! A guest leaves no setuid or setgid file, and none with capabilities, in the user's writable mounts.
//! Those are `nosuid` only in the guest: on the host such a file gives away its owner's rights.
//!
//! A confined command cannot make one. Root must be able to, for packages and services, and seccomp cannot tell
//! one folder from another. So once anything else has run, the mounts are searched when the machine ends.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{fstat, getxattr, removexattr};
use tmpl_agent::protocol::Instruction;
use tmpl_base::error::{Context, Result};
use walkdir::WalkDir;

use super::binds::detached;
use super::drop_privileges;
use crate::local::protocol::{Layout, Sharing};

/// In the machine's folder: a line for each file that lost its privileges, or could not be made to.
pub const REPORT: &str = "setid.log";
const BITS: u32 = libc::S_ISUID | libc::S_ISGID;
const CAPABILITIES: &str = "security.capability";

pub struct Guard {
    /// Each mount's place on the host, and a view of it that no cache covers and no guest can move.
    mounts: Vec<(PathBuf, OwnedFd)>,
    /// For confined commands.
    pub filter: Vec<Instruction>,
    allows_setgid: bool,
    /// The privileged files that were there before anything could make one.
    found: Option<HashSet<Stamp>>,
    report: File,
}

/// Device, inode and time of change.
type Stamp = (u64, u64, i64, i64);

impl Guard {
    /// Before the pivot. `None` if nothing of the user's is writable.
    pub fn new(layout: &Layout) -> Result<Option<Self>> {
        let writable =
            layout.binds.iter().filter(|bind| matches!(bind.sharing, Sharing::Mount { writable: true, .. }));
        let (mut mounts, mut allows_setgid) = (Vec::new(), false);
        for source in writable.map(|bind| &bind.source) {
            let doing = || format!("cannot open {}", source.display());
            let view = detached(source).context(doing)?;
            tmpl_sys::restrict(view.as_fd(), libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV, None)
                .context(doing)?;
            // In a group's shared tree every folder has the bit, and `chmod` and `cp -a` name it to keep it.
            allows_setgid |= fstat(&view).context(doing)?.st_mode & libc::S_ISGID != 0;
            mounts.push((source.clone(), view));
        }
        if mounts.is_empty() {
            return Ok(None);
        }
        let doing = || "cannot guard the writable mounts";
        let filter = filter(allows_setgid)?;
        let report = File::create(layout.folder.join(REPORT)).context(doing)?;
        Ok(Some(Self { mounts, filter, allows_setgid, found: None, report }))
    }

    pub fn before_command(&mut self, confined: bool) {
        if self.found.is_none() && (!confined || self.allows_setgid) {
            // What cannot be read now is tried again, and reported, at the end.
            let files = self.mounts.iter().flat_map(|(_, view)| privileged(&root_of(view))).flatten();
            self.found = Some(files.map(|(_, file)| stamp(&file)).collect());
        }
    }

    /// Once no process of the guest is left.
    pub fn finish(self) -> io::Result<()> {
        let Some(found) = &self.found else { return Ok(()) };
        let mut lines = String::new();
        for (source, view) in &self.mounts {
            let root = root_of(view);
            for file in privileged(&root) {
                let stripped = match file {
                    Ok((_, file)) if found.contains(&stamp(&file)) => continue,
                    other => other.and_then(|(path, file)| strip(&path, &file).map(|()| path)),
                };
                lines += &match stripped {
                    Ok(path) => {
                        let below = path.strip_prefix(&root).unwrap_or(&path);
                        let shown: PathBuf = source.components().chain(below.components()).collect();
                        format!("{shown:?} is kept without its setuid or setgid bit or its capabilities\n")
                    }
                    Err(error) => format!(
                        "cannot clear {source:?} of setuid files: {error}; look with `find -perm /6000 -type f`\n"
                    ),
                };
            }
        }
        (&self.report).write_all(lines.as_bytes())
    }
}

/// For confined commands.
pub fn filter(allows_setgid: bool) -> Result<Vec<Instruction>> {
    drop_privileges::mode_filter(if allows_setgid { libc::S_ISUID } else { BITS })
        .context(|| "cannot compile the seccomp filter")
}

fn root_of(view: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", view.as_raw_fd()).into()
}

fn stamp(file: &Metadata) -> Stamp {
    (file.dev(), file.ino(), file.ctime(), file.ctime_nsec())
}

fn privileged(root: &Path) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> + use<> {
    let examine = |entry: Result<walkdir::DirEntry, walkdir::Error>| -> io::Result<_> {
        let entry = entry?;
        // The root is a link in /proc, and may lead to a single file.
        let file = if entry.depth() == 0 {
            fs::metadata(entry.path())?
        } else {
            fs::symlink_metadata(entry.path())?
        };
        let wanted = file.is_file() && (file.mode() & BITS != 0 || has_capabilities(entry.path()));
        Ok(wanted.then(|| (entry.into_path(), file)))
    };
    // Where the init may not look, no guest could write.
    let matters =
        |error: &io::Error| !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied);
    let files = WalkDir::new(root).into_iter().map(examine).filter_map(io::Result::transpose);
    files.filter(move |file| file.as_ref().err().is_none_or(matters))
}

fn has_capabilities(path: &Path) -> bool {
    getxattr(path, CAPABILITIES, &mut [0_u8; 0]).is_ok()
}

fn strip(path: &Path, file: &Metadata) -> io::Result<()> {
    if has_capabilities(path) {
        removexattr(path, CAPABILITIES)?;
    }
    fs::set_permissions(path, Permissions::from_mode(file.mode() & !BITS))
}
