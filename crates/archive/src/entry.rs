//! What a tar says of one file, and how tmpl writes that. An entry always gives the same bytes.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;
use rustix::fs::{Timespec, Timestamps};
use tar::{EntryType, Header};
use tmpl_agent::files;

pub(super) const BLOCK: u64 = 512;
pub(super) const XATTR: &str = "SCHILY.xattr.";
pub(super) const NANOS: i128 = 1_000_000_000;

#[derive(Clone)]
pub struct Entry {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub mtime: Timestamp,
    pub xattrs: Vec<(String, Vec<u8>)>,
    /// For a sparse file: the parts that are stored, in order. The rest are holes.
    pub sparse: Option<Vec<Range<u64>>>,
}

#[derive(Clone)]
pub enum Kind {
    /// `size` counts holes too. `offset` is where the stored bytes are, if it was listed from a tar on disk.
    File {
        size: u64,
        offset: u64,
    },
    Folder,
    Symlink(Vec<u8>),
    /// The name of an earlier entry.
    HardLink(Vec<u8>),
    Fifo,
    Device {
        block: bool,
        major: u32,
        minor: u32,
    },
}

/// A time past the years -9999 and 9999 becomes the nearer of them.
pub fn time(nanos: i128) -> Timestamp {
    let nanos = nanos.clamp(Timestamp::MIN.as_nanosecond(), Timestamp::MAX.as_nanosecond());
    Timestamp::from_nanosecond(nanos).unwrap_or_default()
}

impl Kind {
    pub fn file(size: u64) -> Self {
        Self::File { size, offset: 0 }
    }
}

impl Entry {
    /// One that root owns, and that has no time.
    pub fn plain(name: Vec<u8>, kind: Kind, mode: u32) -> Self {
        Self::new(name, kind, mode, 0)
    }

    /// One that root owns.
    pub fn new(name: impl Into<Vec<u8>>, kind: Kind, mode: u32, seconds: u64) -> Self {
        let mtime = time(i128::from(seconds) * NANOS);
        Self { name: name.into(), kind, mode, owner: (0, 0), mtime, xattrs: Vec::new(), sparse: None }
    }

    pub fn size(&self) -> u64 {
        if let Kind::File { size, .. } = self.kind { size } else { 0 }
    }

    /// How many of a file's bytes a tar holds.
    pub fn stored_size(&self) -> u64 {
        self.sparse.as_ref().map_or(self.size(), |parts| parts.iter().map(|part| part.end - part.start).sum())
    }

    /// What a file that is made of it gets.
    pub fn times(&self) -> Timestamps {
        let nanos = self.mtime.as_nanosecond();
        let time = Timespec { tv_sec: nanos.div_euclid(NANOS) as _, tv_nsec: nanos.rem_euclid(NANOS) as _ };
        Timestamps { last_access: time, last_modification: time }
    }

    /// Every runtime mounts a `/dev` of its own.
    pub fn is_runtime_device(&self) -> bool {
        matches!(self.kind, Kind::Device { .. }) && self.name.starts_with(b"dev/")
    }

    /// `stored` is read only for a file, and has no bytes for its holes.
    pub fn append(&self, tar: &mut tar::Builder<impl Write>, stored: impl Read) -> io::Result<()> {
        // GNU tar looks for a sparse file's pax records only before a POSIX header.
        let mut header = if self.sparse.is_some() { Header::new_ustar() } else { Header::new_gnu() };
        let (kind, target) = match &self.kind {
            Kind::File { .. } => (EntryType::Regular, None),
            Kind::Folder => (EntryType::Directory, None),
            Kind::Symlink(target) => (EntryType::Symlink, Some(target)),
            Kind::HardLink(target) => (EntryType::Link, Some(target)),
            Kind::Fifo => (EntryType::Fifo, None),
            Kind::Device { block, major, minor } => {
                header.set_device_major(*major)?;
                header.set_device_minor(*minor)?;
                (if *block { EntryType::Block } else { EntryType::Char }, None)
            }
        };
        let (map, size) = (self.sparse_map(), self.stored_size());
        header.set_entry_type(kind);
        header.set_size(map.len() as u64 + size);
        header.set_mode(self.mode & 0o7777);
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        header.set_mtime(self.mtime.as_second().try_into().unwrap_or(0));
        let records = self.pax_records();
        tar.append_pax_extensions(records.iter().map(|(key, value)| (key.as_str(), &value[..])))?;
        let name =
            OsStr::from_bytes(if self.sparse.is_some() { b"GNUSparseFile.0/file" } else { &self.name });
        match target {
            // `append_link` would tidy a short target, and a link must keep its bytes.
            Some(target) if header.set_link_name_literal(target).is_err() => {
                tar.append_link(&mut header, name, OsStr::from_bytes(target))
            }
            _ => tar.append_data(&mut header, name, map.chain(stored.take(size))),
        }
    }

    fn pax_records(&self) -> Vec<(String, Vec<u8>)> {
        // A key ends at `=`, so GNU tar escapes it.
        let key = |name: &str| name.replace("%25", "%2525").replace("%3D", "%253D").replace('=', "%3D");
        let mut records: Vec<_> = self
            .xattrs
            .iter()
            .map(|(name, value)| (format!("{XATTR}{}", key(name)), value.clone()))
            .collect();
        let nanos = self.mtime.as_nanosecond();
        if nanos < 0 || nanos % NANOS != 0 {
            let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
            records.push(("mtime".into(), format!("{sign}{}.{:09}", nanos / NANOS, nanos % NANOS).into()));
        }
        if self.sparse.is_some() {
            let size = self.size().to_string();
            let fields =
                [("major", &b"1"[..]), ("minor", b"0"), ("name", &self.name), ("realsize", size.as_bytes())];
            records.extend(fields.map(|(key, value)| (format!("GNU.sparse.{key}"), value.to_vec())));
        }
        records
    }

    /// What comes before a sparse file's bytes in GNU's format 1.0, which Go and libarchive read too.
    fn sparse_map(&self) -> Vec<u8> {
        let Some(parts) = &self.sparse else { return Vec::new() };
        let mut map = format!("{}\n", parts.len() + 1).into_bytes();
        // GNU tar takes the file's length from the last part.
        for part in parts.iter().chain([&(self.size()..self.size())]) {
            map.extend(format!("{}\n{}\n", part.start, part.end - part.start).bytes());
        }
        map.resize(map.len().next_multiple_of(BLOCK as usize), 0);
        map
    }
}

impl From<Entry> for files::Entry {
    fn from(entry: Entry) -> Self {
        let time = entry.times().last_modification;
        let kind = match entry.kind {
            Kind::File { size, .. } => files::Kind::File { size, parts: entry.sparse },
            Kind::Folder => files::Kind::Folder,
            Kind::Symlink(target) => files::Kind::Symlink(target),
            Kind::HardLink(original) => files::Kind::HardLink(original),
            Kind::Fifo => files::Kind::Fifo,
            Kind::Device { block, major, minor } => files::Kind::Device { block, major, minor },
        };
        let Entry { name, mode, owner, xattrs, .. } = entry;
        Self { name, kind, mode, owner, mtime: (time.tv_sec, time.tv_nsec as u32), xattrs }
    }
}
