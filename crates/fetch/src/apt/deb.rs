//! A `.deb`, decompressed once so that neither tmpl nor dpkg has to do it again.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::path::Path;

use tmpl_archive::decompress;

const MAX_CONTROL: u64 = 16 << 20;
const MAX_DATA: u64 = 4 << 30;

pub struct Deb {
    /// All of an uncompressed `.deb` that comes before its `data.tar`'s bytes.
    head: Vec<u8>,
    data: File,
    data_size: u64,
}

impl Deb {
    /// `spool` is an empty file, which receives the package's `data.tar`.
    pub fn open(path: &Path, spool: File) -> io::Result<Self> {
        let mut archive = ar::Archive::new(File::open(path)?);
        let (mut control, mut data_size) = (Vec::new(), 0);
        while let Some(member) = archive.next_entry() {
            let member = member?;
            let name = member.header().identifier().to_vec();
            let content = decompress(BufReader::with_capacity(1 << 16, member))?;
            if name.starts_with(b"control.tar") {
                content.take(MAX_CONTROL).read_to_end(&mut control)?;
            } else if name.starts_with(b"data.tar") {
                let mut out = BufWriter::with_capacity(1 << 17, &spool);
                data_size = io::copy(&mut content.take(MAX_DATA), &mut out)?;
                out.flush()?;
            }
        }
        if !(1..MAX_CONTROL).contains(&(control.len() as u64)) || !(1..MAX_DATA).contains(&data_size) {
            return Err(io::Error::other("its control.tar or data.tar is missing or too large"));
        }
        let mut head = ar::Builder::new(Vec::new());
        head.append(&member("debian-binary", 4), &b"2.0\n"[..])?;
        head.append(&member("control.tar", control.len() as u64), &*control)?;
        let mut head = head.into_inner()?;
        // The builder would want the bytes too. Fields: name, time, owner, group, mode and size.
        writeln!(head, "{:<16}{:<12}{:<6}{:<6}{:<8}{data_size:<10}`", "data.tar", 0, 0, 0, 644)?;
        Ok(Self { head, data: spool, data_size })
    }

    /// The package's files, as a plain tar.
    pub fn data(&self) -> io::Result<&File> {
        (&self.data).rewind()?;
        Ok(&self.data)
    }

    /// The package with no compression, and its size.
    pub fn uncompressed(&self) -> io::Result<(impl Read, u64)> {
        Ok((Cursor::new(&self.head).chain(self.data()?), self.head.len() as u64 + self.data_size))
    }
}

fn member(name: &str, size: u64) -> ar::Header {
    let mut header = ar::Header::new(name.into(), size);
    header.set_mode(0o644);
    header
}
