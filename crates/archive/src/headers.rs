//! A tar entry's headers, in each of GNU tar's formats and in bounded memory. The `tar` crate's own reader
//! holds a long name of any size, ends a pax record at a newline, which a capability's bytes may hold, and
//! knows no sparse files in the pax format.

use std::io::{self, Read};
use std::ops::Range;

use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::entry::{BLOCK, NANOS, XATTR, time};
use crate::{Entry, Kind, shown, travels};

const MAX_HEADERS: u64 = 1 << 20;
/// Two for each part of a sparse file.
const MAX_NUMBERS: usize = 2_000_000;

type Records = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub struct Parser {
    has_begun: bool,
    /// The pax records that hold for all later entries.
    global: Records,
    /// Those of the last entry.
    records: Records,
}

pub fn is_header(bytes: &[u8]) -> bool {
    bytes.get(..BLOCK as usize).is_some_and(|bytes| {
        let summed = || bytes[..148].iter().chain(&[b' '; 8]).chain(&bytes[156..]);
        // Some old writers took the bytes for signed.
        Header::from_byte_slice(bytes).cksum().is_ok_and(|given| {
            given == summed().map(|&byte| u32::from(byte)).sum::<u32>()
                || i64::from(given) == summed().map(|&byte| i64::from(byte as i8)).sum::<i64>()
        })
    })
}

impl Parser {
    /// Reads up to the next entry's stored bytes. Its names are as the tar gives them.
    pub fn next(&mut self, input: &mut impl Read) -> io::Result<Option<Entry>> {
        let Some(header) = self.own_header(input)? else { return Ok(None) };
        let name = self.record("GNU.sparse.name").or(self.record("path"));
        let name = name.map_or_else(|| header.path_bytes().into_owned(), Vec::from);
        let wrong = |why: &str| io::Error::other(format!("its entry `{}` {why}", shown(&name)));
        let target = || {
            self.record("linkpath")
                .map_or_else(|| header.link_name_bytes().unwrap_or_default().into(), Vec::from)
        };
        let stored = self.record("size").and_then(number).map_or_else(|| header.entry_size(), Ok)?;
        let mut sparse = None;
        // As in Go's reader, which most layers are meant for, only a file has bytes.
        let kind = match header.entry_type() {
            EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let map = self.sparse_map(&header, input, stored);
                let map = map.map_err(|error| wrong(&format!("has a sparse map that is wrong: {error}")))?;
                let size;
                (size, sparse) = map.map_or((stored, None), |(size, parts)| (size, Some(parts)));
                Kind::file(size)
            }
            EntryType::Directory => Kind::Folder,
            // A folder of an incremental archive, with a list of its names.
            other if other.as_byte() == b'D' => skip(input, stored).map(|()| Kind::Folder)?,
            EntryType::Symlink => Kind::Symlink(target()),
            EntryType::Link => Kind::HardLink(target()),
            EntryType::Fifo => Kind::Fifo,
            kind @ (EntryType::Char | EntryType::Block) => {
                let [major, minor] =
                    [header.device_major(), header.device_minor()].map(|it| it.ok().flatten().unwrap_or(0));
                Kind::Device { block: kind == EntryType::Block, major, minor }
            }
            other => return Err(wrong(&format!("has the unknown type {:?}", other.as_byte() as char))),
        };
        // Some writers leave these fields blank.
        let id = |key, usual: io::Result<u64>| {
            let id = self.record(key).and_then(number).unwrap_or(usual.unwrap_or(0));
            u32::try_from(id).map_err(|_| wrong("has no real owner"))
        };
        let owner = (id("uid", header.uid())?, id("gid", header.gid())?);
        let whole_seconds = i128::from(header.mtime().unwrap_or(0) as i64) * NANOS;
        let mtime = time(self.record("mtime").and_then(nanos).unwrap_or(whole_seconds));
        let xattr = |(key, value): &(Vec<u8>, Vec<u8>)| {
            let name = str::from_utf8(key).ok()?.strip_prefix(XATTR).filter(|name| travels(name))?;
            Some((name.replace("%3D", "=").replace("%25", "%"), value.clone()))
        };
        let xattrs = self.records.iter().filter_map(xattr).collect();
        let mode = if header.as_old().mode == [0; 8] { 0 } else { header.mode()? & 0o7777 };
        Ok(Some(Entry { name, kind, mode, owner, mtime, xattrs, sparse }))
    }

    /// A pax record of the last entry.
    pub fn record(&self, key: &str) -> Option<&[u8]> {
        let mut newest_first = self.global.iter().chain(&self.records).rev();
        newest_first.find(|(name, _)| name == key.as_bytes()).map(|(_, value)| &value[..])
    }

    pub fn records(&self) -> &Records {
        &self.records
    }

    /// Takes in the headers that come before it.
    fn own_header(&mut self, input: &mut impl Read) -> io::Result<Option<Header>> {
        self.records.clear();
        let (mut room, mut long_names) = (MAX_HEADERS, Records::new());
        loop {
            let mut block = Vec::with_capacity(BLOCK as usize);
            input.take(BLOCK).read_to_end(&mut block)?;
            // Some writers leave out the closing blocks.
            if block.iter().all(|&byte| byte == 0) {
                return Ok(None);
            }
            match (is_header(&block), std::mem::replace(&mut self.has_begun, true)) {
                (true, _) => {}
                (false, false) => return Err(io::Error::other("it does not start like one")),
                (false, true) => {
                    return Err(io::Error::other("a header is cut short, or its checksum is wrong"));
                }
            }
            let header = Header::from_byte_slice(&block);
            let kind = header.entry_type().as_byte();
            // `X` is Solaris's `x`, and `V` is the archive's label, which has no size.
            let size = match kind {
                b'x' | b'X' | b'g' | b'L' | b'K' => header.entry_size()?,
                b'V' => 0,
                _ => {
                    // A pax record counts for more.
                    self.records.splice(..0, long_names);
                    return Ok(Some(header.clone()));
                }
            };
            let too_long = || io::Error::other("a header passes the limit of 1 MiB");
            room = room.checked_sub(size.saturating_add(BLOCK)).ok_or_else(too_long)?;
            let mut data = vec![0; size.next_multiple_of(BLOCK) as usize];
            input.read_exact(&mut data)?;
            data.truncate(size as usize);
            let text = || data.split(|&byte| byte == 0).next().unwrap_or_default().to_vec();
            let records = || pax(&data).ok_or_else(|| io::Error::other("a pax header is malformed"));
            match kind {
                b'L' => long_names.push((b"path".into(), text())),
                b'K' => long_names.push((b"linkpath".into(), text())),
                b'g' => {
                    self.global = records()?;
                    self.global.retain(|(key, _)| matches!(&key[..], b"uid" | b"gid" | b"mtime"));
                }
                _ => self.records = records()?,
            }
        }
    }

    /// A sparse file's size and stored parts. `stored` is the size that its header gives.
    fn sparse_map(
        &self,
        header: &Header,
        input: &mut impl Read,
        mut stored: u64,
    ) -> io::Result<Option<(u64, Vec<Range<u64>>)>> {
        let size = self.record("GNU.sparse.realsize").or(self.record("GNU.sparse.size"));
        let (size, numbers) = match (header.as_gnu(), size) {
            (Some(gnu), _) if header.entry_type().is_gnu_sparse() => {
                (gnu.real_size()?, old_map(&gnu.sparse, gnu.is_extended(), input)?)
            }
            (_, None) if !header.entry_type().is_gnu_sparse() => return Ok(None),
            (_, size) => {
                let numbers = match (self.record("GNU.sparse.major"), self.record("GNU.sparse.map")) {
                    (Some(b"1"), _) => Some(leading_map(input, &mut stored)?),
                    (_, Some(map)) => map.split(|&byte| byte == b',').map(number).collect(),
                    _ => {
                        let keys = [&b"GNU.sparse.offset"[..], b"GNU.sparse.numbytes"];
                        let parts = self.records.iter().filter(|(key, _)| keys.contains(&&key[..]));
                        parts.map(|(_, value)| number(value)).collect()
                    }
                };
                size.and_then(number).zip(numbers).ok_or_else(malformed)?
            }
        };
        let (mut parts, mut end) = (Vec::new(), 0);
        for pair in numbers.chunks(2) {
            let &[start, length] = pair else { return Err(malformed()) };
            end = start
                .checked_add(length)
                .filter(|next| start >= end && *next <= size)
                .ok_or_else(malformed)?;
            stored = stored.checked_sub(length).ok_or_else(malformed)?;
            parts.extend((length > 0).then_some(start..end));
        }
        if stored == 0 && i64::try_from(size).is_ok() { Ok(Some((size, parts))) } else { Err(malformed()) }
    }
}

fn malformed() -> io::Error {
    io::Error::other("its numbers do not fit the file")
}

fn too_many() -> io::Error {
    io::Error::other("it passes the limit of 1 million parts")
}

/// The GNU format's, which goes on in blocks of its own.
fn old_map(first: &[GnuSparseHeader], mut goes_on: bool, input: &mut impl Read) -> io::Result<Vec<u64>> {
    let read = |parts: &[GnuSparseHeader]| -> io::Result<Vec<u64>> {
        parts.iter().filter(|part| !part.is_empty()).flat_map(|part| [part.offset(), part.length()]).collect()
    };
    let (mut numbers, mut blocks) = (read(first)?, 0);
    while goes_on {
        let mut more = GnuExtSparseHeader::new();
        input.read_exact(more.as_mut_bytes())?;
        numbers.extend(read(more.sparse())?);
        (goes_on, blocks) = (more.is_extended(), blocks + 1);
        if blocks * 2 * more.sparse().len() > MAX_NUMBERS {
            return Err(too_many());
        }
    }
    Ok(numbers)
}

/// That of the pax format 1.0: a count and then the parts, a number a line, in the first of the `stored` blocks.
fn leading_map(input: &mut impl Read, stored: &mut u64) -> io::Result<Vec<u64>> {
    let (mut numbers, mut line, mut block) = (Vec::<u64>::new(), Vec::new(), [0; BLOCK as usize]);
    loop {
        *stored = stored.checked_sub(BLOCK).ok_or_else(malformed)?;
        input.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' && line.len() <= 20 {
                line.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line)).ok_or_else(malformed)?);
            if numbers[0] > MAX_NUMBERS as u64 / 2 {
                return Err(too_many());
            }
            if numbers.len() as u64 > 2 * numbers[0] {
                return Ok(numbers.split_off(1));
            }
        }
    }
}

/// With the padding.
fn skip(input: &mut impl Read, size: u64) -> io::Result<()> {
    let padded = size.checked_next_multiple_of(BLOCK).unwrap_or(size);
    match io::copy(&mut input.take(padded), &mut io::sink())? < size {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(()),
    }
}

fn pax(mut data: &[u8]) -> Option<Records> {
    let mut records = Records::new();
    while data.first().is_some_and(|&byte| byte != 0) {
        let space = memchr::memchr(b' ', data)?;
        let (record, rest) = data.split_at_checked(number(&data[..space])?.try_into().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = memchr::memchr(b'=', record)?;
        records.push((record[..equals].to_vec(), record[equals + 1..].to_vec()));
        data = rest;
    }
    Some(records)
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// From seconds, which may be negative and have a fraction.
fn nanos(text: &[u8]) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{seconds}{fraction:0<9.9}").parse().ok()
}
