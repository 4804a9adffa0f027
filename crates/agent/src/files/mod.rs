//! Trees of files on their way into or out of a guest. Both ends run this same code, so it is for any Unix.

mod copy;
mod holes;
mod read;
mod records;
mod staging;
#[cfg(target_os = "linux")]
pub mod unpack;
mod walk;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Timespec, Timestamps};
use serde::{Deserialize, Serialize};

pub use copy::{copy, follow};
pub use holes::{data_parts, join_nearest, may_have_holes};
pub use read::read_tree;
pub use records::{Receiver, Sender};
#[cfg(target_os = "linux")]
pub use walk::walk;

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Below the top of the tree, which has an empty one.
    pub name: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    /// Seconds and nanoseconds.
    pub mtime: (i64, u32),
    pub xattrs: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Kind {
    /// `parts` are where a sparse file has data. Fewer bytes follow if the file shrinks while it is read.
    File {
        size: u64,
        parts: Option<Vec<Range<u64>>>,
    },
    Folder,
    Symlink(Vec<u8>),
    /// The name of an earlier entry.
    HardLink(Vec<u8>),
    Fifo,
    Socket,
    Device {
        block: bool,
        major: u32,
        minor: u32,
    },
}

/// Whose disk a path is on.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Host,
    Guest,
}

impl Side {
    pub fn show(self, path: &Path) -> String {
        let shown: String = path.to_string_lossy().chars().take(300).collect();
        if self == Self::Guest { shown + " in the guest" } else { shown }
    }
}

impl Entry {
    fn times(&self) -> Timestamps {
        let time = Timespec { tv_sec: self.mtime.0 as _, tv_nsec: self.mtime.1 as _ };
        Timestamps { last_access: time, last_modification: time }
    }

    /// Fills an empty file, and leaves the holes as holes.
    fn fill(&self, mut file: &File, stored: &mut impl Read) -> io::Result<()> {
        let Kind::File { size, parts: Some(parts) } = &self.kind else {
            return pour(stored, &mut file).map(drop);
        };
        for part in parts {
            file.seek(SeekFrom::Start(part.start))?;
            pour(&mut stored.take(part.end.saturating_sub(part.start)), &mut file)?;
        }
        file.set_len(*size)
    }
}

/// As `io::copy`, in larger pieces: each write costs a round trip on FUSE.
fn pour(from: &mut impl Read, to: &mut impl Write) -> io::Result<u64> {
    thread_local!(static BUFFER: std::cell::RefCell<Vec<u8>> = vec![0; records::CHUNK].into());
    BUFFER.with_borrow_mut(|buffer| {
        let mut poured = 0;
        while let length @ 1.. = from.read(buffer)? {
            to.write_all(&buffer[..length])?;
            poured += length as u64;
        }
        Ok(poured)
    })
}

/// Whether an attribute belongs to the file, and not to the host or to the way its layers are stacked.
pub fn travels(xattr: &str) -> bool {
    xattr == "security.capability"
        || xattr.starts_with("system.posix_acl_")
        || (xattr.starts_with("user.") && !xattr.starts_with("user.overlay."))
}

pub fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

/// A name's folder, and its last part.
pub fn split(name: &[u8]) -> (&[u8], &[u8]) {
    name.iter().rposition(|&byte| byte == b'/').map_or((&[], name), |at| (&name[..at], &name[at + 1..]))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
