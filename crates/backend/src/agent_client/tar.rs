//! Tars as the agent's records, and back.

use std::io::{self, BufWriter, Read, Write};

use jiff::Timestamp;
use tmpl_agent::files::{self, Receiver, Sender};
use tmpl_agent::{FailureContext, Reply};
use tmpl_archive::{Entry, Kind, Reader, join, shown, tidy};

/// Of a plain tar.
pub fn to_records(tar: impl Read, out: &mut Sender<impl Write>) -> Reply<()> {
    let (mut tar, reading) =
        (Reader::new(io::BufReader::with_capacity(1 << 16, tar)), || "cannot read a tar");
    while let Some(entry) = tar.next_entry().doing(reading)? {
        out.entry(&tidy(entry)?.into())?;
        out.bytes(&mut tar, || reading().into())?;
    }
    Ok(())
}

/// `name_top` gives the top its name in the tar, by whether it is a folder. With an empty one it is left out.
pub fn from_records(
    records: &mut Receiver<impl Read>,
    name_top: impl Fn(bool) -> Vec<u8>,
    tar: impl Write,
) -> Reply<()> {
    let (mut tar, writing) = (
        tar::Builder::new(Unfinished(BufWriter::with_capacity(1 << 18, tar), false)),
        || "cannot write the tar",
    );
    let mut top = None;
    let mut fill = || -> Reply<()> {
        while let Some(record) = records.next_entry()? {
            let top: &Vec<u8> =
                top.get_or_insert_with(|| name_top(matches!(record.kind, files::Kind::Folder)));
            let name = if record.name.is_empty() { top.clone() } else { join(top, &record.name) };
            let Some(entry) = entry_of(record, name.clone()) else {
                records.warn(format!("{} is a socket, and was left out", shown(&name)));
                continue;
            };
            // A tar has the size first, so what a file has lost since becomes zeros, as with GNU tar.
            let mut stored = records.by_ref().chain(io::repeat(0).take(u64::MAX));
            if !name.is_empty() {
                entry.append(&mut tar, &mut stored).doing(writing)?;
            }
            if stored.get_ref().1.limit() < u64::MAX {
                records.warn(format!("{} shrank while it was read, and ends with zeros", shown(&name)));
            }
        }
        Ok(())
    };
    let filled = fill();
    tar.get_mut().1 = filled.is_err();
    filled.and_then(|()| tar.into_inner().and_then(|mut out| out.flush()).doing(writing))
}

/// A builder writes the end mark when it is dropped. Once the flag is set, that gets no further.
struct Unfinished<W>(W, bool);

impl<W: Write> Write for Unfinished<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1 { Ok(bytes.len()) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// With whole seconds. `None` for a socket, which no tar can hold.
fn entry_of(record: files::Entry, name: Vec<u8>) -> Option<Entry> {
    let (kind, sparse) = match record.kind {
        files::Kind::File { size, parts } => (Kind::file(size), parts),
        files::Kind::Folder => (Kind::Folder, None),
        files::Kind::Symlink(target) => (Kind::Symlink(target), None),
        files::Kind::HardLink(original) => (Kind::HardLink(original), None),
        files::Kind::Fifo => (Kind::Fifo, None),
        files::Kind::Device { block, major, minor } => (Kind::Device { block, major, minor }, None),
        files::Kind::Socket => return None,
    };
    let mtime = Timestamp::from_second(record.mtime.0).unwrap_or_default();
    Some(Entry { name, kind, mode: record.mode, owner: record.owner, mtime, xattrs: record.xattrs, sparse })
}
