//! Lists what a step has changed, as the guest sees it. The API tells of no extended attribute, hole or socket,
//! and no tool that does is in every base, so the program is spelt out. It visits `.`:
//!
//! ```c
//! void emit(void *bytes, long length); // writes the length, which may be -errno, and then the bytes
//! void visit(void) {                   // where a call fails, emits the path and -errno, and exits
//!     if (statx(AT_FDCWD, path, FRESH, FIELDS, &stat) == -ENOENT) return;
//!     if (S_ISDIR(stat.stx_mode) && on another device or mount than the root) return;
//!     if (stat.stx_ctime.tv_sec >= SINCE) {
//!         emit(path, strlen(path));
//!         emit(&stat, 128);
//!         emit(value, readlink(path, value, 65536));
//!         emit(names, llistxattr(path, names, 65536));
//!         for (each name in names) emit(value, lgetxattr(path, name, value, 65536));
//!     }
//!     if (S_ISDIR(stat.stx_mode)) for (each child but . and ..) { path += "/" + child; visit(); }
//! }
//! ```
//!
//! `FRESH` is `AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC`, and `FIELDS` is `STATX_BASIC_STATS | STATX_MNT_ID`.
//! `PATH`, `STAT`, `NAMES` and `VALUE` are buffers in `ROOM` on the stack, each after eight bytes for its length.

mod amd64;
mod arm64;
mod elf;

use std::io;

use jiff::Timestamp;

use crate::archive::{Entry, Kind, shown, travels};
use crate::error::{Error, Result};
use crate::target::Arch;
use elf::{executable, for_printf};

/// Linux's own, whatever the host is.
const ENAMETOOLONG: i32 = 36;
const EOPNOTSUPP: i32 = 95;

pub struct Change {
    /// A socket or a device is listed as a fifo.
    pub entry: Entry,
    pub is_socket: bool,
    /// How many bytes it takes on the disk.
    pub allocated: u64,
    pub ctime: Timestamp,
}

/// The executable, as a format for a shell's `printf`.
pub fn printable(arch: Arch, since: Timestamp) -> String {
    for_printf(&executable(arch, &since.as_second().to_le_bytes(), amd64::CODE, arm64::CODE))
}

/// Each folder comes before what is in it, and the root is left out.
pub fn read(mut printed: &[u8], since: Timestamp) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    while !printed.is_empty() {
        let path = frame(&mut printed).map_err(|cause| unreadable(b"", &cause))?;
        let name = path.strip_prefix(b"./").unwrap_or_default();
        let change = change(name, &mut printed).map_err(|cause| unreadable(name, &cause))?;
        // Some file systems keep whole seconds.
        if !name.is_empty() && (change.ctime >= since || change.ctime.subsec_nanosecond() == 0) {
            changes.push(change);
        }
    }
    Ok(changes)
}

fn change(name: &[u8], printed: &mut &[u8]) -> io::Result<Change> {
    let stat: &[u8; 128] = frame(printed)?.try_into().map_err(io::Error::other)?;
    let field = |at: usize, bytes: usize| {
        stat[at..at + bytes].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    let time = |at| Timestamp::new(field(at, 8) as i64, field(at + 8, 4) as i32).map_err(io::Error::other);
    let (mode, target) = (field(28, 2) as u32, frame(printed));
    let kind = match mode >> 12 {
        0o04 => Kind::Folder,
        0o10 => Kind::file(field(40, 8)),
        0o12 => Kind::Symlink(target?.to_vec()),
        _ => Kind::Fifo,
    };
    let mut entry = Entry::plain(name.to_vec(), kind, mode & 0o7777);
    (entry.owner, entry.mtime) = ((field(20, 4) as u32, field(24, 4) as u32), time(112)?);
    let names = match frame(printed) {
        Err(cause) if cause.raw_os_error() == Some(EOPNOTSUPP) => &[],
        names => names?,
    };
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let (name, value) = (String::from_utf8_lossy(name), frame(printed));
        if travels(&name) {
            entry.xattrs.push((name.into_owned(), value?.to_vec()));
        }
    }
    entry.xattrs.sort();
    Ok(Change { entry, is_socket: mode >> 12 == 0o14, allocated: field(48, 8) * 512, ctime: time(96)? })
}

fn frame<'a>(printed: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let length = printed.split_off(..8).and_then(|bytes| bytes.try_into().ok()).map(i64::from_le_bytes);
    let length = length.ok_or(io::ErrorKind::UnexpectedEof)?;
    let length =
        usize::try_from(length).map_err(|_| io::Error::from_raw_os_error(length.wrapping_neg() as i32))?;
    printed.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof.into())
}

fn unreadable(name: &[u8], cause: &io::Error) -> Error {
    let name = shown(name);
    match cause.raw_os_error() {
        Some(ENAMETOOLONG) => Error::failed(format!("the path /{name}… is longer than 4,095 bytes"))
            .hint("no layer can hold it: remove or shorten it before the step ends"),
        _ => Error::failed(format!("cannot read /{name} in the step's result: {cause}"))
            .hint("remove it before the step ends"),
    }
}
