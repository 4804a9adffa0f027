//! Reads a tar's entries, in bounded memory whatever its headers claim.

use std::cell::RefCell;
use std::io::{self, BufReader, Read, Write};

use tar::{Entry, EntryType, Header};

use super::writer::CAPABILITY;
use super::{Item, Kind, Writer, damaged, refused};
use crate::error::Result;

/// The `tar` crate reads long names and pax headers into memory.
const MAX_HEADER: usize = 1 << 20;
const BLOCK: usize = 512;

impl<W: Write> Writer<W> {
    /// Adds those entries of a plain tar whose names are `wanted`.
    pub fn add_tar(&mut self, input: impl Read, wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        let tape = RefCell::new(Some(Vec::new()));
        let input = Taped { inner: BufReader::with_capacity(1 << 16, input), tape: &tape };
        let mut archive = tar::Archive::new(input);
        for (position, entry) in archive.entries().map_err(damaged)?.enumerate() {
            // The crate's own words for a bad first header quote its bytes.
            let mut entry = entry.map_err(|error| match position {
                0 if error.kind() == io::ErrorKind::Other => damaged("it does not start like one"),
                _ => damaged(error),
            })?;
            let headers = tape.take().unwrap_or_default();
            match describe(&entry, &headers)?.filter(|item| wanted(&item.name)) {
                Some(item) if matches!(item.kind, Kind::File { .. }) => self.add(item, &mut entry)?,
                Some(item) => self.add(item, io::empty())?,
                None => {}
            }
            io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
            tape.replace(Some(Vec::new()));
        }
        // A compressed stream's checksum comes after the tar's end.
        io::copy(&mut archive.into_inner().inner.take(MAX_HEADER as u64), &mut io::sink())
            .map_err(damaged)?;
        Ok(())
    }
}

/// `None` for a header that is about the archive and names no file.
fn describe(entry: &Entry<impl Read>, headers: &[u8]) -> Result<Option<Item>> {
    let name = entry.path_bytes().into_owned();
    let target = || entry.link_name_bytes().unwrap_or_default().into_owned();
    let kind = match entry.header().entry_type() {
        EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Kind::File { size: entry.size() }
        }
        EntryType::Directory => Kind::Folder,
        EntryType::Symlink => Kind::Symlink(target()),
        EntryType::Link => Kind::HardLink(target()),
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char | EntryType::Block => Kind::Device,
        EntryType::XGlobalHeader => return Ok(None),
        other => return Err(refused(&name, format!("has the unknown type {:?}", other.as_byte() as char))),
    };
    let header = entry.header();
    // Some writers leave these fields blank.
    let mut item = Item::new(name, kind, header.mode().map_err(damaged)?, header.mtime().unwrap_or(0));
    item.owner = (header.uid().unwrap_or(0), header.gid().unwrap_or(0));
    for (key, value) in pax_records(headers) {
        if key == CAPABILITY.as_bytes() {
            item.capability = Some(value.to_vec());
        } else if key.starts_with(b"GNU.sparse.") {
            return Err(refused(&item.name, "is a sparse file in the pax format, which tmpl cannot unpack"));
        }
    }
    Ok(Some(item))
}

/// The pax records among an entry's headers. The crate's own reader ends a record at a newline,
/// which a capability's bytes may hold.
fn pax_records(headers: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    // What precedes the first block is the last file's padding.
    let mut records = pax_data(&headers[headers.len() % BLOCK..]).unwrap_or_default();
    std::iter::from_fn(move || {
        let space = memchr::memchr(b' ', records)?;
        let (record, rest) =
            records.split_at_checked(str::from_utf8(&records[..space]).ok()?.parse().ok()?)?;
        records = rest;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = memchr::memchr(b'=', record)?;
        Some((&record[..equals], &record[equals + 1..]))
    })
}

fn pax_data(mut blocks: &[u8]) -> Option<&[u8]> {
    loop {
        let (header, rest) = blocks.split_at_checked(BLOCK)?;
        let header = Header::from_byte_slice(header);
        let size = usize::try_from(header.entry_size().ok()?).ok()?;
        if header.entry_type().is_pax_local_extensions() {
            return rest.get(..size);
        }
        blocks = rest.get(size.checked_next_multiple_of(BLOCK)?..)?;
    }
}

/// Keeps a copy of what is read while there is a tape, which is between the files' contents.
struct Taped<'a, R> {
    inner: R,
    tape: &'a RefCell<Option<Vec<u8>>>,
}

impl<R: Read> Read for Taped<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if let Some(tape) = self.tape.borrow_mut().as_mut() {
            tape.extend(&buffer[..length]);
            if tape.len() > MAX_HEADER {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a header passes the limit of 1 MiB"));
            }
        }
        Ok(length)
    }
}
