//! Makes files with all that their entries say of them. Every one is made anew, in a folder that has been
//! seen to be one, so no link is ever followed.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, XattrFlags, lsetxattr, makedev, mknodat, utimensat};

use super::{Entry, Kind, Receiver, Side, as_path, split};
use crate::{Failure, FailureContext, Reply};

pub struct Unpacker<'a> {
    root: &'a Path,
    /// Whether an entry replaces what has its name.
    replaces: bool,
    /// Each with its entry, if it has one.
    folders: HashMap<Vec<u8>, Option<Entry>>,
}

/// Of records, into a folder. Returns their warnings.
pub fn unpack(input: impl Read, folder: &Path) -> Reply<Vec<String>> {
    let (mut records, mut unpacker) = (Receiver::new(input), Unpacker::new(folder, true)?);
    while let Some(entry) = records.next_entry()? {
        unpacker.add(&entry, &mut records)?;
    }
    unpacker.finish().map(|()| records.warnings)
}

impl<'a> Unpacker<'a> {
    /// `root` is made if need be.
    pub fn new(root: &'a Path, replaces: bool) -> Reply<Self> {
        fs::create_dir_all(root).doing(|| format!("cannot make {}", root.display()))?;
        Ok(Self { root, replaces, folders: HashMap::from([(Vec::new(), None)]) })
    }

    pub fn add(&mut self, entry: &Entry, stored: &mut impl Read) -> Reply<()> {
        let is_device = matches!(entry.kind, Kind::Device { .. });
        // Every runtime mounts a `/dev` of its own.
        if entry.name.is_empty() || (is_device && entry.name.starts_with(b"dev/")) {
            return Ok(());
        }
        match self.folder(split(&entry.name).0).and_then(|_| self.replace(entry, stored)) {
            Err(error) if is_device && error.kind() == ErrorKind::PermissionDenied => {
                Err(Failure::new(format!("{}: only root can make a device node", unpacking(entry)))
                    .hint("remove it from the base, or run tmpl as root"))
            }
            added => added.doing(|| unpacking(entry)),
        }
    }

    /// Folders come last, since filling one changes its time, and its files would inherit a default ACL.
    pub fn finish(self) -> Reply<()> {
        let mut folders = self.folders.values().flatten();
        folders
            .try_for_each(|entry| set_attributes(&self.path(&entry.name), entry).doing(|| unpacking(entry)))
    }

    /// Makes the folder of this name, and returns its path.
    pub fn folder(&mut self, name: &[u8]) -> io::Result<PathBuf> {
        let path = self.path(name);
        if !self.folders.contains_key(name) {
            self.folder(split(name).0)?;
            fs::create_dir(&path).or_else(|error| match path.symlink_metadata() {
                Ok(found) if found.is_dir() => Ok(()),
                _ => Err(error),
            })?;
            self.folders.insert(name.to_vec(), None);
        }
        Ok(path)
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.root.join(as_path(name))
    }

    fn replace(&mut self, entry: &Entry, stored: &mut impl Read) -> io::Result<()> {
        match self.make(entry, stored) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.replaces => {
                let path = self.path(&entry.name);
                if path.symlink_metadata()?.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }?;
                self.folders.remove(&entry.name);
                self.make(entry, stored)
            }
            made => made,
        }
    }

    fn make(&mut self, entry: &Entry, stored: &mut impl Read) -> io::Result<()> {
        let path = self.path(&entry.name);
        match &entry.kind {
            Kind::Folder => {
                self.folder(&entry.name)?;
                self.folders.insert(entry.name.clone(), Some(entry.clone()));
                return Ok(());
            }
            Kind::HardLink(original) if self.folders.contains_key(split(original).0) => {
                return fs::hard_link(self.path(original), path);
            }
            Kind::HardLink(_) => return Err(io::Error::other("it is a hard link to no earlier file")),
            Kind::File { .. } => entry.fill(&File::create_new(&path)?, stored)?,
            Kind::Symlink(target) => symlink(as_path(target), &path)?,
            kind => make_node(&path, kind, 0)?,
        }
        set_attributes(&path, entry)
    }
}

fn unpacking(entry: &Entry) -> String {
    format!("cannot unpack `{}`", Side::Host.show(as_path(&entry.name)))
}

/// A device, a socket or a fifo.
pub(super) fn make_node(path: &Path, kind: &Kind, mode: u32) -> io::Result<()> {
    let (kind, device) = match *kind {
        Kind::Device { block: true, major, minor } => (FileType::BlockDevice, makedev(major, minor)),
        Kind::Device { major, minor, .. } => (FileType::CharacterDevice, makedev(major, minor)),
        Kind::Socket => (FileType::Socket, 0),
        _ => (FileType::Fifo, 0),
    };
    Ok(mknodat(CWD, path, kind, Mode::from_raw_mode(mode), device)?)
}

/// In this order, since a new owner clears setuid bits and capabilities.
pub fn set_attributes(path: &Path, entry: &Entry) -> io::Result<()> {
    lchown(path, Some(entry.owner.0), Some(entry.owner.1))?;
    if !matches!(entry.kind, Kind::Symlink(_)) {
        fs::set_permissions(path, Permissions::from_mode(entry.mode))?;
    }
    for (name, value) in &entry.xattrs {
        lsetxattr(path, name, value, XattrFlags::empty())?;
    }
    Ok(utimensat(CWD, path, &entry.times(), AtFlags::SYMLINK_NOFOLLOW)?)
}
