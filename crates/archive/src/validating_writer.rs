//! The one gate that every entry passes, whatever format it came in.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, BufWriter, Read, Write};

use tmpl_base::error::{Context, Result};

use crate::acl::Accounts;
use crate::links::Links;
use crate::{Entry, Kind, MAX_NAME, Reader, Repack, damaged, refused};

const MAX_ENTRIES: u64 = 1_000_000;
const MAX_BYTES: u64 = 64 << 30;
/// How far past a tar's end its compressed stream is read.
const MAX_TAIL: u64 = 64 << 20;

pub struct Writer<W: Write> {
    out: tar::Builder<BufWriter<W>>,
    options: Repack,
    pub(super) accounts: Accounts,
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
            accounts: Accounts::default(),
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

    /// Adds those entries of a plain tar whose names are `wanted`.
    pub fn add_tar(&mut self, input: impl Read, wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        let mut tar = Reader::new(BufReader::with_capacity(1 << 16, input));
        while let Some(mut entry) = tar.next_entry().map_err(damaged)? {
            if self.options.keep_owners {
                self.accounts.add_acls(&mut entry, &tar.parser).map_err(|why| refused(&entry.name, why))?;
            }
            if wanted(&entry.name) {
                self.add(entry, &mut tar)?;
            }
        }
        // A compressed stream's checksum comes after the tar's end.
        io::copy(&mut tar.into_inner().take(MAX_TAIL), &mut io::sink()).map(drop).map_err(damaged)
    }

    /// `stored` is read only for a file.
    pub fn add(&mut self, mut item: Entry, stored: impl Read) -> Result<()> {
        let Some(name) = self.admit(&mut item).map_err(|why| refused(&item.name, why))? else {
            return Ok(());
        };
        let item = match self.options.keep_owners {
            true => Entry { name, ..item },
            false => Entry { name, mode: item.mode & 0o755, owner: (0, 0), xattrs: Vec::new(), ..item },
        };
        if item.is_runtime_device() {
            return Ok(());
        }
        self.empty = false;
        let mut content = Exact { inner: stored, left: item.stored_size(), failed: false };
        // The read past the end is the one that checks a zip's checksum.
        let written = item.append(&mut self.out, &mut content);
        match written.and_then(|()| content.read(&mut [0]).map(drop)) {
            Err(error) if content.failed => Err(damaged(error)),
            other => other.context(|| "cannot write the unpacked archive"),
        }
    }

    /// Where the entry goes, or `None` if it is not wanted. The error ends a sentence about the entry.
    fn admit(&mut self, item: &mut Entry) -> Result<Option<Vec<u8>>, String> {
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
            (Some(_), _) if self.links.resolve(&parts, true).is_ok() => self.links.remove(&path),
            // An unpacker that followed the link, and did not replace it, would leave the target.
            (Some(old), _) => {
                return Err(format!("would be written through a link to `{}`", String::from_utf8_lossy(old)));
            }
        }
        match &item.kind {
            Kind::Symlink(target) if target.is_empty() || target.len() > MAX_NAME || target.contains(&0) => {
                return Err("is a link whose target is not a path".into());
            }
            Kind::Symlink(target) => self.links.insert(&path, target)?,
            Kind::Device { .. } if !self.options.keep_owners => return Err("is a device node".into()),
            Kind::Folder => {}
            _ => drop(self.files.insert(self.keys.hash_one(&path))),
        }
        Ok(Some(path))
    }

    fn count(&mut self, item: &Entry) -> Result<(), String> {
        self.seen += 1;
        self.bytes = self.bytes.saturating_add(item.stored_size());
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
