//! A tree as frames: each entry, and after a file its bytes. Unlike a tar it can carry a file that shrinks,
//! a warning or a failure, and one that is cut short is never taken for whole.

use std::io::{self, BufReader, BufWriter, Read, Write};

use serde::{Deserialize, Serialize};

use super::{Entry, Kind};
use crate::protocol::{self, DATA, HEADER, MESSAGE};
use crate::{Failure, FailureContext, Reply};

pub const CHUNK: usize = 256 << 10;
const MAX_WARNINGS: usize = 20;

#[derive(Serialize, Deserialize)]
enum Record<E> {
    Entry(E),
    Warning(String),
    End,
}

pub struct Sender<W: Write> {
    out: BufWriter<W>,
    buffer: Vec<u8>,
}

impl<W: Write> Sender<W> {
    /// Sends what `fill` adds, and then the end, or its failure.
    pub fn send(out: W, fill: impl FnOnce(&mut Self) -> Reply<()>) -> Reply<()> {
        let mut sender = Self { out: BufWriter::with_capacity(64 << 10, out), buffer: Vec::new() };
        let filled = fill(&mut sender);
        let told = sender.record(filled.as_ref().map(|()| Record::End));
        let told = told.and_then(|()| sender.out.flush().map_err(Failure::of_connection));
        filled.and(told)
    }

    pub fn entry(&mut self, entry: &Entry) -> Reply<()> {
        self.record(Ok(Record::Entry(entry)))
    }

    /// Adds to the last entry's bytes. `reading` words an error of `from`.
    pub fn bytes(&mut self, mut from: impl Read, reading: impl Fn() -> String) -> Reply<()> {
        self.buffer.resize(HEADER + CHUNK, 0);
        while let length @ 1.. = from.read(&mut self.buffer[HEADER..]).doing(&reading)? {
            self.buffer[..HEADER].copy_from_slice(&protocol::header(DATA, length));
            self.out.write_all(&self.buffer[..HEADER + length]).map_err(Failure::of_connection)?;
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: String) -> Reply<()> {
        self.record(Ok(Record::Warning(warning)))
    }

    fn record(&mut self, record: Result<Record<&Entry>, &Failure>) -> Reply<()> {
        protocol::message(&record)
            .and_then(|frame| self.out.write_all(&frame))
            .map_err(Failure::of_connection)
    }
}

/// It reads as the bytes of the entry that it last gave. They end early if the connection does, and `next`
/// then says so. The sender may be a guest, so nothing of it is trusted.
pub struct Receiver<R> {
    input: BufReader<R>,
    /// Of the frame that is being read.
    left: usize,
    /// What ended the entry's bytes.
    ahead: Option<Reply<Record<Entry>>>,
    room: u64,
    limit: u64,
    /// What the limit is on.
    what: String,
    pub warnings: Vec<String>,
}

impl<R: Read> Receiver<R> {
    pub fn new(input: R) -> Self {
        Self::within(input, u64::MAX, "")
    }

    /// Holes do not count towards the `limit`.
    pub fn within(input: R, limit: u64, what: &str) -> Self {
        let input = BufReader::with_capacity(64 << 10, input);
        Self { input, left: 0, ahead: None, room: limit, limit, what: what.into(), warnings: Vec::new() }
    }

    pub fn next_entry(&mut self) -> Reply<Option<Entry>> {
        loop {
            io::copy(self, &mut io::sink()).map_err(Failure::of_connection)?;
            match self.ahead.take().unwrap_or(Ok(Record::End))? {
                Record::End => return Ok(None),
                Record::Warning(warning) => self.warn(warning),
                Record::Entry(entry) => return self.vet(&entry).map(|()| Some(entry)),
            }
        }
    }

    pub fn warn(&mut self, warning: String) {
        match self.warnings.len() {
            ..MAX_WARNINGS => self.warnings.push(warning),
            MAX_WARNINGS => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }

    fn vet(&self, entry: &Entry) -> Reply<()> {
        let is_plain =
            |name: &[u8]| !name.split(|&byte| byte == b'/').any(|part| matches!(part, b"" | b"." | b".."));
        let (is_sound, stored) = match &entry.kind {
            Kind::HardLink(original) => (is_plain(original), 0),
            Kind::File { size, parts: Some(parts) } => {
                let ends = parts.iter().flat_map(|part| [part.start, part.end]).chain([*size]);
                (
                    ends.is_sorted(),
                    parts.iter().map(|part| part.end.saturating_sub(part.start)).fold(0, u64::saturating_add),
                )
            }
            Kind::File { size, parts: None } => (true, *size),
            _ => (true, 0),
        };
        if !is_sound || entry.name.len() > 4095 || !(entry.name.is_empty() || is_plain(&entry.name)) {
            return Err(Failure::new(format!("the entry {:?} is malformed", super::as_path(&entry.name))));
        }
        if stored > self.room { Err(self.too_large()) } else { Ok(()) }
    }

    fn too_large(&self) -> Failure {
        Failure::new(format!("{} passes the limit of {} MiB", self.what, self.limit >> 20))
    }

    /// Returns the record, unless the next frame has bytes.
    fn next_frame(&mut self) -> Reply<Option<Record<Entry>>> {
        let mut header = [0; HEADER];
        let read = self.input.read_exact(&mut header).and_then(|()| protocol::parse(header));
        let (tag, length) = read.map_err(Failure::of_connection)?;
        self.room = self.room.checked_sub(length as u64).ok_or_else(|| self.too_large())?;
        if tag != MESSAGE {
            self.left = length;
            return Ok(None);
        }
        protocol::receive_reply(header.chain(&mut self.input)).map(Some)
    }
}

impl<R: Read> Read for Receiver<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 && self.ahead.is_none() {
            self.ahead = self.next_frame().transpose();
        }
        let length = self.left.min(buffer.len());
        self.left -= length;
        if let Err(error) = self.input.read_exact(&mut buffer[..length]) {
            (self.left, self.ahead) = (0, Some(Err(Failure::of_connection(error))));
            return Ok(0);
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cause;

    fn sent(name: &str, kind: Kind) -> Vec<u8> {
        let entry =
            Entry { name: name.into(), kind, mode: 0o644, owner: (0, 0), mtime: (0, 0), xattrs: vec![] };
        let mut bytes = Vec::new();
        Sender::send(&mut bytes, |out| out.entry(&entry).and(out.bytes(&b"text"[..], String::new))).unwrap();
        bytes
    }

    fn count(bytes: &[u8]) -> Reply<usize> {
        let mut records = Receiver::new(bytes);
        std::iter::from_fn(|| records.next_entry().transpose())
            .try_fold(0, |count, entry| entry.map(|_| count + 1))
    }

    #[test]
    fn a_tree_that_is_cut_anywhere_is_not_whole() {
        let bytes = sent("a/b", Kind::File { size: 4, parts: None });
        assert_eq!(count(&bytes).unwrap(), 1);
        for length in 0..bytes.len() {
            assert_eq!(count(&bytes[..length]).unwrap_err().cause, Cause::Disconnected, "{length}");
        }
    }

    #[test]
    fn no_name_leads_out_of_the_tree() {
        for name in ["/etc/passwd", "..", "a/../../b", "a//b", "./a", "a/"] {
            assert!(count(&sent(name, Kind::Folder)).is_err(), "{name}");
            assert!(count(&sent("link", Kind::HardLink(name.into()))).is_err(), "{name}");
        }
    }
}
