//! Files with holes, which are found, read and written at the cost of their data alone.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use tmpl_agent::files::{self, may_have_holes};

use crate::Entry;

const PAGE: u64 = 4096;

/// A file's bytes, from those that are stored.
pub struct ZeroFillReader<R> {
    stored: R,
    parts: VecDeque<Range<u64>>,
    position: u64,
    size: u64,
    longest_hole: u64,
}

impl<R: Read> ZeroFillReader<R> {
    /// How many zeros come before the next data, or the end.
    pub fn hole(&self) -> u64 {
        self.parts.front().map_or(self.size, |part| part.start).saturating_sub(self.position)
    }

    /// Passes over that many bytes of the `hole`.
    pub fn skip(&mut self, length: u64) {
        self.position += length.min(self.hole());
    }

    /// For a reader to whom one long run of zeros is like another.
    pub fn with_holes_cut_to(self, longest_hole: u64) -> Self {
        Self { longest_hole, ..self }
    }
}

impl<R: Read> Read for ZeroFillReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.skip(self.hole().saturating_sub(self.longest_hole));
        let length = match (self.hole(), self.parts.front()) {
            (0, Some(part)) => self.stored.by_ref().take(part.end - self.position).read(buffer)?,
            (hole, _) => io::repeat(0).take(hole).read(buffer)?,
        };
        self.position += length as u64;
        self.parts.pop_front_if(|part| part.end == self.position);
        Ok(length)
    }
}

/// These parts of a file, one after the other.
pub(super) struct Parts(pub File, pub VecDeque<Range<u64>>);

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(part) = self.1.front_mut() else { return Ok(0) };
        let wanted = (part.end - part.start).min(buffer.len() as u64) as usize;
        let length = self.0.read_at(&mut buffer[..wanted], part.start)?;
        if length == 0 && wanted > 0 {
            return Err(io::Error::other("it has become shorter while it was read"));
        }
        part.start += length as u64;
        self.1.pop_front_if(|part| part.is_empty());
        Ok(length)
    }
}

/// A file on disk, whose holes need not be read.
pub fn read_file(file: File) -> io::Result<ZeroFillReader<impl Read>> {
    let (size, parts) = data_parts(&file)?;
    Ok(ZeroFillReader {
        stored: Parts(file, parts.clone()),
        parts,
        position: 0,
        size,
        longest_hole: u64::MAX,
    })
}

/// A file's size, and where its file system has data for it.
pub(super) fn data_parts(file: &File) -> io::Result<(u64, VecDeque<Range<u64>>)> {
    let found = file.metadata()?;
    let size = found.len();
    let whole = || Ok(Vec::from_iter((size > 0).then_some(0..size)));
    let parts = if may_have_holes(&found) { files::data_parts(file, size) } else { whole() };
    Ok((size, parts?.into()))
}

/// The pages of a file that are not all zeros. They depend on its bytes alone, whereas where a file system
/// finds data depends on its blocks and its cache.
pub(super) fn written_parts(file: File) -> io::Result<Vec<Range<u64>>> {
    let (mut file, mut page) = (read_file(file)?, Vec::new());
    let (mut parts, mut gap) = (Vec::<Range<u64>>::new(), 0);
    loop {
        file.skip(file.hole() / PAGE * PAGE);
        let start = file.position;
        page.clear();
        if file.by_ref().take(PAGE).read_to_end(&mut page)? == 0 {
            return Ok(parts);
        }
        match parts.last_mut() {
            _ if page.iter().all(|&byte| byte == 0) => {}
            Some(last) if start - last.end <= gap => last.end = file.position,
            _ => parts.push(start..file.position),
        }
        files::join_nearest(&mut parts, &mut gap);
    }
}

impl<R: Read> ZeroFillReader<R> {
    /// Fills an empty file, and leaves the holes as holes.
    pub fn write_to(mut self, file: &File) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(self.size.min(1 << 18) as usize, file);
        for part in std::mem::take(&mut self.parts) {
            if part.start > self.position {
                out.seek(SeekFrom::Start(part.start))?;
            }
            io::copy(&mut self.stored.by_ref().take(part.end - part.start), &mut out)?;
            self.position = part.end;
        }
        out.flush()?;
        if self.position < self.size { file.set_len(self.size) } else { Ok(()) }
    }
}

impl Entry {
    pub(super) fn parts(&self) -> VecDeque<Range<u64>> {
        let whole = || (self.size() > 0).then(|| 0..self.size()).into_iter().collect();
        self.sparse.clone().map_or_else(whole, VecDeque::from)
    }

    pub fn filled<R: Read>(&self, stored: R) -> ZeroFillReader<R> {
        ZeroFillReader { stored, parts: self.parts(), position: 0, size: self.size(), longest_hole: u64::MAX }
    }
}
