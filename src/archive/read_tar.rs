//! Reads a tar's entries, in bounded memory whatever its headers claim.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Write};

use tar::{Entry, EntryType};

use super::writer::CAPABILITY;
use super::{Item, Kind, Writer, damaged, refused};
use crate::error::Result;

/// The `tar` crate reads long names and pax headers into memory.
const MAX_HEADER: u64 = 1 << 20;

impl<W: Write> Writer<W> {
    /// Adds those entries of a plain tar whose names are `wanted`.
    pub fn add_tar(&mut self, input: impl Read, wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        let allowance = Cell::new(MAX_HEADER);
        let input = Rationed { inner: BufReader::with_capacity(1 << 16, input), allowance: &allowance };
        let mut archive = tar::Archive::new(input);
        for (position, entry) in archive.entries().map_err(damaged)?.enumerate() {
            // The crate's own words for a bad first header quote its bytes.
            let mut entry = entry.map_err(|error| match position {
                0 if error.kind() == io::ErrorKind::Other => damaged("it does not start like one"),
                _ => damaged(error),
            })?;
            allowance.set(u64::MAX);
            match describe(&mut entry)?.filter(|item| wanted(&item.name)) {
                Some(item) if matches!(item.kind, Kind::File { .. }) => self.add(item, &mut entry)?,
                Some(item) => self.add(item, io::empty())?,
                None => {}
            }
            io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
            allowance.set(MAX_HEADER);
        }
        // A compressed stream's checksum comes after the tar's end.
        io::copy(&mut archive.into_inner().inner.take(MAX_HEADER), &mut io::sink()).map_err(damaged)?;
        Ok(())
    }
}

/// `None` for a header that is about the archive and names no file.
fn describe(entry: &mut Entry<impl Read>) -> Result<Option<Item>> {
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
    for extension in entry.pax_extensions().map_err(damaged)?.into_iter().flatten() {
        let extension = extension.map_err(|_| refused(&item.name, "has a pax header that cannot be read"))?;
        if extension.key_bytes() == CAPABILITY.as_bytes() {
            item.capability = Some(extension.value_bytes().to_vec());
        } else if extension.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(refused(&item.name, "is a sparse file in the pax format, which tmpl cannot unpack"));
        }
    }
    Ok(Some(item))
}

struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let too_long = || io::Error::new(io::ErrorKind::InvalidData, "a header passes the limit of 1 MiB");
        self.allowance.set(self.allowance.get().checked_sub(length as u64).ok_or_else(too_long)?);
        Ok(length)
    }
}
