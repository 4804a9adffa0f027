//! Turns a foreign archive into a plain tar that any unpacker can take without leaving its target.
//!
//! Names in the result are relative, hold no `..`, and never pass through a link. What cannot be
//! made so is refused by name.

mod compression;
mod links;
mod read_tar;
mod read_zip;
mod writer;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

pub use compression::decompress;
pub use writer::{Item, Kind, Writer};

use crate::error::{Context, Error, Result};

#[derive(Clone, Copy, Debug, Default)]
pub struct Repack {
    /// Leading components to drop from each name, as `tar --strip-components` does.
    pub strip: usize,
    /// For a root file system: owners, setuid bits and file capabilities stay, and device nodes are
    /// left out. Otherwise root owns everything and nobody else may write.
    pub keep_owners: bool,
}

/// Reads a zip, or a tar that is plain or compressed with gzip, xz, zstd or bzip2.
/// After an error, what was written to `out` must be thrown away.
pub fn repack(source: File, shown_as: &str, options: &Repack, out: impl Write) -> Result<()> {
    let doing = || format!("cannot read {shown_as}");
    let mut file = BufReader::with_capacity(1 << 16, source);
    let mut writer = Writer::new(out, *options);
    if matches!(file.fill_buf().context(doing)?, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) {
        read_zip::copy(file.into_inner(), &mut writer)?;
    } else {
        writer.add_tar(decompress(file).context(doing)?, |_| true)?;
    }
    match (writer.is_empty(), options.strip) {
        (false, _) => writer.finish(),
        (true, 0) => Err(Error::failed("the archive is empty").hint("check that it is the right file")),
        (true, strip) => Err(Error::failed(format!("`strip = {strip}` leaves nothing of the archive"))
            .hint("lower `strip`; `tar -tf` or `unzip -l` shows the archive's folders")),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the archive cannot be read: {cause}"))
        .hint("it must be a whole zip, or a tar that is plain or compressed with gzip, xz, zstd or bzip2")
}

fn refused(name: &[u8], why: impl std::fmt::Display) -> Error {
    let name: String = String::from_utf8_lossy(name).chars().take(300).collect();
    Error::failed(format!("the archive's entry `{name}` {why}"))
        .hint("use another archive; if you trust this one, unpack it with a command of your own")
}

#[cfg(test)]
mod tests;
