//! A plain tar as files, with all that it says of them. Every entry is made anew, in a folder that has been
//! seen to be one, so no link is ever followed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, XattrFlags, lsetxattr, makedev, mknodat, utimensat};

use super::pack::overlay_xattr;
use crate::archive::{Entry, Kind, Reader, shown};
use crate::error::{Context, Error, Result};
use crate::oci::layer::{OPAQUE, WHITEOUT, join, split, tidy};

struct Unpacker<'a> {
    root: &'a Path,
    /// For an OCI layer: the attribute that makes a folder opaque.
    opaque: Option<String>,
    /// Each with its entry, if it has one.
    folders: HashMap<Vec<u8>, Option<Entry>>,
}

/// An OCI layer as an overlay one, in a helper. `root` is empty.
pub fn layer(root: &Path, user_xattr: bool, mut files: Vec<OwnedFd>) -> Result<()> {
    let mut tar = File::from(files.pop().ok_or_else(|| Error::failed("the request lacks its file"))?);
    tar.rewind().context(|| "cannot read a layer")?;
    rustix::process::umask(Mode::from_raw_mode(0o022));
    Unpacker::new(root, Some(overlay_xattr(user_xattr, "opaque"))).unpack(&tar)
}

/// Into a folder, which is made if need be. An entry replaces what has its name.
pub fn files(tar: &File, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).context(|| format!("cannot make {}", folder.display()))?;
    Unpacker::new(folder, None).unpack(tar)
}

impl<'a> Unpacker<'a> {
    fn new(root: &'a Path, opaque: Option<String>) -> Self {
        Self { root, opaque, folders: HashMap::from([(Vec::new(), None)]) }
    }

    fn unpack(mut self, tar: &File) -> Result<()> {
        let doing = |entry: &Entry| format!("cannot unpack `{}`", shown(&entry.name));
        let mut tar = Reader::new(BufReader::with_capacity(1 << 16, tar));
        while let Some(entry) = tar.next_entry().context(|| "cannot read a tar")? {
            let entry = tidy(entry)?;
            match self.add(&entry, &mut tar) {
                Err(error)
                    if matches!(entry.kind, Kind::Device { .. })
                        && error.kind() == ErrorKind::PermissionDenied =>
                {
                    return Err(Error::failed(format!(
                        "{}: only root can make a device node",
                        doing(&entry)
                    ))
                    .hint("remove it from the base, or run tmpl as root"));
                }
                added => added.context(|| doing(&entry))?,
            }
        }
        // Last, since filling a folder changes its time, and its files would inherit a default ACL.
        self.folders.values().flatten().try_for_each(|entry| self.describe(entry).context(|| doing(entry)))
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        self.root.join(OsStr::from_bytes(name))
    }

    fn add(&mut self, entry: &Entry, stored: &mut impl Read) -> io::Result<()> {
        if entry.name.is_empty() || entry.is_runtime_device() {
            return Ok(());
        }
        let (folder, last) = split(&entry.name);
        self.make_folder(folder)?;
        match (&self.opaque, last.strip_prefix(WHITEOUT)) {
            (Some(name), _) if last == OPAQUE => {
                Ok(lsetxattr(self.path(folder), name, b"y", XattrFlags::empty())?)
            }
            (Some(_), Some(gone)) => {
                Ok(mknodat(CWD, self.path(&join(folder, gone)), FileType::CharacterDevice, Mode::empty(), 0)?)
            }
            // In a layer it could be a whiteout that has the name.
            (Some(_), None) => self.make(entry, stored),
            (None, _) => match self.make(entry, stored) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let path = self.path(&entry.name);
                    if path.symlink_metadata()?.is_dir() {
                        fs::remove_dir(path)
                    } else {
                        fs::remove_file(path)
                    }?;
                    self.folders.remove(&entry.name);
                    self.make(entry, stored)
                }
                made => made,
            },
        }
    }

    fn make_folder(&mut self, name: &[u8]) -> io::Result<()> {
        if !self.folders.contains_key(name) {
            self.make_folder(split(name).0)?;
            let path = self.path(name);
            fs::create_dir(&path).or_else(|error| match path.symlink_metadata() {
                Ok(found) if found.is_dir() => Ok(()),
                _ => Err(error),
            })?;
            self.folders.insert(name.to_vec(), None);
        }
        Ok(())
    }

    fn make(&mut self, entry: &Entry, stored: &mut impl Read) -> io::Result<()> {
        let path = self.path(&entry.name);
        match &entry.kind {
            Kind::Folder => {
                self.make_folder(&entry.name)?;
                self.folders.insert(entry.name.clone(), Some(entry.clone()));
                return Ok(());
            }
            Kind::HardLink(original) if self.folders.contains_key(split(original).0) => {
                return fs::hard_link(self.path(original), path);
            }
            Kind::HardLink(_) => return Err(io::Error::other("it is a hard link to no earlier file")),
            Kind::File { .. } => entry.filled(stored).write_to(&File::create_new(path)?)?,
            Kind::Symlink(target) => symlink(OsStr::from_bytes(target), path)?,
            Kind::Fifo => mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
            Kind::Device { block, major, minor } => {
                let kind = if *block { FileType::BlockDevice } else { FileType::CharacterDevice };
                mknodat(CWD, path, kind, Mode::empty(), makedev(*major, *minor))?;
            }
        }
        self.describe(entry)
    }

    fn describe(&self, entry: &Entry) -> io::Result<()> {
        set_attributes(&self.path(&entry.name), entry)
    }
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
