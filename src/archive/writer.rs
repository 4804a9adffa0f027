//! The one gate that every entry passes, whatever format it came in.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;

use tar::{EntryType, Header};

use super::links::Links;
use super::{Repack, damaged, refused};
use crate::error::{Context, Result};

const MAX_ENTRIES: u64 = 1_000_000;
const MAX_BYTES: u64 = 64 << 30;
pub(super) const MAX_NAME: usize = 4095;
pub(super) const CAPABILITY: &str = "SCHILY.xattr.security.capability";

pub enum Kind {
    File { size: u64 },
    Folder,
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    Fifo,
    Device,
}

pub struct Item {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u64, u64),
    pub mtime: u64,
    pub capability: Option<Vec<u8>>,
}

impl Item {
    /// An entry that root owns.
    pub fn new(name: impl Into<Vec<u8>>, kind: Kind, mode: u32, mtime: u64) -> Self {
        Self { name: name.into(), kind, mode, owner: (0, 0), mtime, capability: None }
    }
}

pub struct Writer<W: Write> {
    out: tar::Builder<BufWriter<W>>,
    options: Repack,
    links: Links,
    /// The files so far, which hard links may name. Keyed hashes, so that a million fit in memory.
    files: HashSet<u64>,
    keys: RandomState,
    seen: u64,
    bytes: u64,
    empty: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, options: Repack) -> Self {
        Self {
            out: tar::Builder::new(BufWriter::with_capacity(1 << 17, out)),
            options,
            links: Links::default(),
            files: HashSet::new(),
            keys: RandomState::new(),
            seen: 0,
            bytes: 0,
            empty: true,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn finish(self) -> Result<()> {
        self.out.into_inner().and_then(|mut out| out.flush()).context(|| "cannot write the unpacked archive")
    }

    /// `content` is read only for a file.
    pub fn add(&mut self, mut item: Item, content: impl Read) -> Result<()> {
        let Some(path) = self.admit(&mut item).map_err(|why| refused(&item.name, why))? else {
            return Ok(());
        };
        self.empty = false;
        let size = if let Kind::File { size } = item.kind { size } else { 0 };
        let mut content = Exact { inner: content, left: size, failed: false };
        match self.write(&path, &item, &mut content) {
            Err(error) if content.failed => Err(damaged(error)),
            other => other.context(|| "cannot write the unpacked archive"),
        }
    }

    /// Where the entry goes, or `None` if it is not wanted. The error ends a sentence about the entry.
    fn admit(&mut self, item: &mut Item) -> Result<Option<Vec<u8>>, String> {
        self.count(item)?;
        let parts = components(&item.name, self.options.strip)?;
        if parts.is_empty() {
            return Ok(None);
        }
        // An unpacker would set a folder's mode on whatever a link of that name leads to.
        let path = self.links.resolve(&parts, matches!(item.kind, Kind::Folder))?;
        if path.is_empty() {
            return Ok(None);
        }
        if let Kind::HardLink(target) = &item.kind {
            let original = self.original(target)?;
            if original == path {
                return Ok(None);
            }
            item.kind = match self.links.target(&original) {
                Some(target) => Kind::Symlink(target.to_vec()),
                None => Kind::HardLink(original),
            };
        }
        match (self.links.target(&path), &item.kind) {
            (None, _) => {}
            (Some(old), Kind::Symlink(new)) if old == new => return Ok(None),
            // Some unpackers replace such a link and others follow it.
            (Some(old), _) => {
                return Err(format!("would be written through a link to `{}`", String::from_utf8_lossy(old)));
            }
        }
        match &item.kind {
            Kind::Symlink(target) if target.is_empty() || target.len() > MAX_NAME || target.contains(&0) => {
                return Err("is a link whose target is not a path".into());
            }
            Kind::Symlink(target) => self.links.insert(&path, target)?,
            Kind::Device if self.options.keep_owners => return Ok(None),
            Kind::Device => return Err("is a device node".into()),
            Kind::Folder => {}
            _ => drop(self.files.insert(self.keys.hash_one(&path))),
        }
        Ok(Some(path))
    }

    fn count(&mut self, item: &Item) -> Result<(), String> {
        self.seen += 1;
        if let Kind::File { size } = item.kind {
            self.bytes = self.bytes.saturating_add(size);
        }
        if self.seen > MAX_ENTRIES {
            return Err("passes the limit of 1 million entries".into());
        }
        if self.bytes > MAX_BYTES {
            return Err(format!("passes the limit of {} GiB unpacked", MAX_BYTES >> 30));
        }
        Ok(())
    }

    /// The earlier entry that a hard link names.
    fn original(&self, target: &[u8]) -> Result<Vec<u8>, String> {
        let about = |why| format!("is a hard link to `{}`, which {why}", String::from_utf8_lossy(target));
        let parts = components(target, self.options.strip).map_err(about)?;
        self.links.resolve(&parts, true).map_err(about)?;
        let path = self.links.resolve(&parts, false).map_err(about)?;
        if !self.files.contains(&self.keys.hash_one(&path)) && self.links.target(&path).is_none() {
            return Err(about("is not an earlier file of the archive".into()));
        }
        Ok(path)
    }

    fn write(&mut self, path: &[u8], item: &Item, content: impl Read) -> io::Result<()> {
        let keep = self.options.keep_owners;
        let (uid, gid) = if keep { item.owner } else { (0, 0) };
        let (kind, size, target) = match &item.kind {
            Kind::File { size } => (EntryType::Regular, *size, None),
            Kind::Folder => (EntryType::Directory, 0, None),
            Kind::Symlink(target) => (EntryType::Symlink, 0, Some(target)),
            Kind::HardLink(target) => (EntryType::Link, 0, Some(target)),
            Kind::Fifo => (EntryType::Fifo, 0, None),
            Kind::Device => return Ok(()),
        };
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(item.mode & if keep { 0o7777 } else { 0o755 });
        header.set_uid(uid);
        header.set_gid(gid);
        header.set_mtime(item.mtime);
        if let Some(capability) = item.capability.as_deref().filter(|_| keep) {
            self.out.append_pax_extensions([(CAPABILITY, capability)])?;
        }
        let path = OsStr::from_bytes(path);
        match target {
            // `append_link` would tidy a short target, and a link must keep its bytes.
            Some(target) if header.set_link_name_literal(target).is_err() => {
                self.out.append_link(&mut header, path, OsStr::from_bytes(target))
            }
            _ => self.out.append_data(&mut header, path, content),
        }
    }
}

fn components(name: &[u8], strip: usize) -> Result<Vec<&[u8]>, String> {
    if name.starts_with(b"/") {
        return Err("has an absolute name".into());
    }
    if name.len() > MAX_NAME || name.contains(&0) {
        return Err("has a name that no file can have".into());
    }
    let parts = name.split(|&byte| byte == b'/').filter(|part| !part.is_empty());
    if parts.clone().any(|part| part == b"..") {
        return Err("has `..` in its name".into());
    }
    Ok(parts.skip(strip).filter(|part| *part != b".").collect())
}

/// Exactly the bytes that a header promised. Were there fewer or more, they would be read as headers.
struct Exact<R> {
    inner: R,
    left: u64,
    failed: bool,
}

impl<R: Read> Read for Exact<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.failed = true;
        let length = self.inner.read(buffer)?;
        if length as u64 > self.left || (length == 0 && self.left > 0) {
            return Err(io::Error::other("a file is not as long as its header says"));
        }
        self.left -= length as u64;
        self.failed = false;
        Ok(length)
    }
}
