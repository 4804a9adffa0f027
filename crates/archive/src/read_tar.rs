//! A plain tar's entries, from a stream or, without reading their bytes, from a file.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::entry::BLOCK;
use crate::headers::Parser;
use crate::{Entry, Kind, ZeroFillReader, shown};

/// It reads as the stored bytes of the entry that it last gave.
pub struct Reader<R> {
    input: R,
    pub parser: Parser,
    left: u64,
    padding: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, parser: Parser::default(), left: 0, padding: 0 }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        if self.left > 0 {
            io::copy(self, &mut io::sink())?;
        }
        io::copy(&mut self.input.by_ref().take(self.padding), &mut io::sink())?;
        let entry = self.parser.next(&mut self.input)?;
        self.left = entry.as_ref().map_or(0, Entry::stored_size);
        self.padding = self.left.wrapping_neg() % BLOCK;
        Ok(entry)
    }

    pub fn into_inner(self) -> R {
        self.input
    }
}

impl<R: Read> Read for Reader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.by_ref().take(self.left).read(buffer)?;
        if length == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::other("a file is not as long as its header says"));
        }
        self.left -= length as u64;
        Ok(length)
    }
}

/// The entries from `offset` on, each with the bytes that it takes in the tar, headers and padding included.
/// After an error, nothing that follows can be trusted.
pub fn list(tar: &File, offset: u64) -> impl Iterator<Item = io::Result<(Entry, Range<u64>)>> {
    let (mut parser, mut at) = (Parser::default(), At { file: tar, offset });
    let mut next = move || {
        let start = at.offset;
        let Some(mut entry) = parser.next(&mut at)? else { return Ok(None) };
        if let Kind::File { offset, .. } = &mut entry.kind {
            *offset = at.offset;
            let length = tar.metadata()?.len();
            let end = at.offset.checked_add(entry.stored_size()).filter(|end| *end <= length);
            let cut = || io::Error::other(format!("its entry `{}` is cut short", shown(&entry.name)));
            at.offset = end.ok_or_else(cut)?.next_multiple_of(BLOCK);
        }
        Ok(Some((entry, start..at.offset)))
    };
    std::iter::from_fn(move || next().transpose())
}

impl Entry {
    /// Its stored bytes, in the tar that it was listed from.
    pub fn stored<'a>(&self, tar: &'a File) -> impl Read + use<'a> {
        let offset = if let Kind::File { offset, .. } = self.kind { offset } else { 0 };
        At { file: tar, offset }.take(self.stored_size())
    }

    /// The same, with zeros for its holes.
    pub fn content<'a>(&self, tar: &'a File) -> ZeroFillReader<impl Read + use<'a>> {
        self.filled(self.stored(tar))
    }
}

/// A file with a position of its own.
pub(super) struct At<'a> {
    pub file: &'a File,
    pub offset: u64,
}

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
