//! An OCI layer as an overlay one, in a helper. Every entry is made anew, in a folder that was made here,
//! so no link is ever followed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};

use super::pack::overlay_xattr;
use crate::error::{Context, Error, Result};
use crate::oci::blob::copy;
use crate::oci::layer::{Entry, Kind, OPAQUE, WHITEOUT, join, scan, split};

struct Unpacker<'a> {
    root: &'a Path,
    user_xattr: bool,
    tar: &'a File,
    folders: HashSet<Vec<u8>>,
}

/// `root` is empty.
pub fn unpack(root: &Path, user_xattr: bool, mut files: Vec<OwnedFd>) -> Result<()> {
    let tar = File::from(files.pop().ok_or_else(|| Error::failed("the request lacks its file"))?);
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let mut unpacker = Unpacker { root, user_xattr, tar: &tar, folders: HashSet::from([Vec::new()]) };
    let doing = |entry: &Entry| format!("cannot unpack /{}", String::from_utf8_lossy(&entry.name));
    let mut folders = Vec::new();
    for entry in scan(&tar) {
        let entry = entry?;
        unpacker.make(&entry).context(|| doing(&entry))?;
        if matches!(entry.kind, Kind::Folder) && unpacker.folders.contains(&entry.name) {
            folders.push(entry);
        }
    }
    // Last, since filling a folder changes its time, and its files would inherit a default ACL.
    folders.iter().try_for_each(|entry| unpacker.describe(entry).context(|| doing(entry)))
}

impl Unpacker<'_> {
    fn path(&self, name: &[u8]) -> PathBuf {
        self.root.join(OsStr::from_bytes(name))
    }

    fn make_folder(&mut self, name: &[u8]) -> io::Result<()> {
        if !self.folders.contains(name) {
            self.make_folder(split(name).0)?;
            fs::create_dir(self.path(name))?;
            self.folders.insert(name.to_vec());
        }
        Ok(())
    }

    fn make(&mut self, entry: &Entry) -> io::Result<()> {
        let (path, (folder, last)) = (self.path(&entry.name), split(&entry.name));
        self.make_folder(folder)?;
        if last == OPAQUE {
            let name = overlay_xattr(self.user_xattr, "opaque");
            return Ok(lsetxattr(self.path(folder), name, b"y", XattrFlags::empty())?);
        }
        if let Some(gone) = last.strip_prefix(WHITEOUT) {
            return Ok(mknodat(
                CWD,
                self.path(&join(folder, gone)),
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            )?);
        }
        match &entry.kind {
            Kind::Folder => return self.make_folder(&entry.name),
            Kind::Device => return Ok(()),
            Kind::HardLink(original) if self.folders.contains(split(original).0) => {
                return fs::hard_link(self.path(original), path);
            }
            Kind::HardLink(_) => return Err(io::Error::other("it is a hard link to no file of its layer")),
            Kind::File { .. } => copy(entry.content(self.tar), &File::create_new(path)?)?,
            Kind::Symlink(target) => symlink(OsStr::from_bytes(target), path)?,
            Kind::Fifo => mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
        }
        self.describe(entry)
    }

    /// In this order, since a new owner clears setuid bits and capabilities.
    fn describe(&self, entry: &Entry) -> io::Result<()> {
        let path = self.path(&entry.name);
        lchown(&path, Some(entry.owner.0), Some(entry.owner.1))?;
        if !matches!(entry.kind, Kind::Symlink(_)) {
            fs::set_permissions(&path, Permissions::from_mode(entry.mode))?;
        }
        for (name, value) in &entry.xattrs {
            lsetxattr(&path, name, value, XattrFlags::empty())?;
        }
        let time = Timespec { tv_sec: entry.mtime.try_into().unwrap_or(0), tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
