//! Walks one file system, and describes its files with all that a layer keeps of them.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, lgetxattr, llistxattr, statx};
use rustix::io::Errno;

use crate::files::{self, Entry, Kind, Side, travels};
use crate::{Failure, FailureContext, Reply};

/// Visits what is below `top`, each folder before its contents. Folders that are mounts are left out.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path, &Statx) -> Reply<()>) -> Reply<()> {
    // Where a kernel does not know the mount's id, as gVisor's, that field may hold anything.
    let id = |stat: &Statx| (stat.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(stat.stx_mnt_id);
    let mount = |stat: &Statx| (stat.stx_dev_major, stat.stx_dev_minor, id(stat));
    let own = mount(&examine(&top.join(".")).map_err(|error| unreadable(top, error))?);
    files::walk(top, unreadable, |path, kind| match examine(path) {
        Ok(stat) if !kind.is_dir() || mount(&stat) == own => visit(path, &stat).map(|()| true),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unreadable(path, error)),
        _ => Ok(false),
    })
}

/// Afresh, since FUSE answers from a cache that may lack the last change.
pub fn examine(path: &Path) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
    Ok(statx(CWD, path, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

pub fn file_type(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

/// Named by its path below `top`.
pub fn describe(top: &Path, path: &Path, stat: &Statx) -> io::Result<Entry> {
    let device = |block| Kind::Device { block, major: stat.stx_rdev_major, minor: stat.stx_rdev_minor };
    let kind = match file_type(stat) {
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Symlink(fs::read_link(path)?.into_os_string().into_vec()),
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
        FileType::BlockDevice => device(true),
        FileType::CharacterDevice => device(false),
        FileType::RegularFile | FileType::Unknown => Kind::File { size: stat.stx_size, parts: None },
    };
    Ok(Entry {
        name: path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes().to_vec(),
        kind,
        mode: u32::from(stat.stx_mode) & 0o7777,
        owner: (stat.stx_uid, stat.stx_gid),
        mtime: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        xattrs: xattrs(path)?,
    })
}

fn xattrs(path: &Path) -> io::Result<Vec<(String, Vec<u8>)>> {
    // The most that Linux has of names, or of one value.
    let mut buffer = [std::mem::MaybeUninit::uninit(); 64 << 10];
    let names = match llistxattr(path, &mut buffer) {
        Err(Errno::OPNOTSUPP) => Vec::new(),
        listed => listed?.0.to_vec(),
    };
    let mut xattrs = Vec::new();
    for name in names.split(|&byte| byte == 0) {
        let text = String::from_utf8_lossy(name);
        if travels(&text) {
            xattrs.push((text.into_owned(), lgetxattr(path, name, &mut buffer)?.0.to_vec()));
        }
    }
    xattrs.sort();
    Ok(xattrs)
}

pub fn unreadable(path: &Path, error: io::Error) -> Failure {
    if error.kind() == io::ErrorKind::InvalidFilename {
        return Failure::new(format!("the path {}… is longer than 4,095 bytes", Side::Host.show(path)))
            .hint("no layer can hold it: remove or shorten it before the step ends");
    }
    Failure::new(format!("cannot read {}: {error}", Side::Guest.show(path)))
        .hint("remove it where it is made")
}

/// Words an error about one file. One that has vanished needs nothing more.
pub fn unless_gone(done: io::Result<()>, verb: &str, path: &Path) -> Reply<()> {
    match done {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        done => done.doing(|| format!("cannot {verb} {}", Side::Guest.show(path))),
    }
}
