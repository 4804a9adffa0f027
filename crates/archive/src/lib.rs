//! Reads and writes tars, and turns a foreign archive into a plain tar that any unpacker can take without
//! leaving its target.
//!
//! Names in the result are relative, hold no `..`, and never pass through a link. What cannot be
//! made so is refused by name.

mod acl;
mod compression;
mod entry;
mod headers;
mod links;
mod lzw;
mod names;
mod read_disk;
mod read_tar;
mod read_zip;
mod sparse;
mod validating_writer;

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use tmpl_base::error::{Context, Error, Result};

pub use compression::{WINDOW_LIMIT, decompress};
pub use entry::{Entry, Kind, time};
pub use names::{join, refused_in_layer, tidy};
#[cfg(target_os = "linux")]
pub use read_disk::holes;
pub use read_tar::{Reader, list};
pub use sparse::{ZeroFillReader, read_file};
pub use tmpl_agent::files::travels;
pub use validating_writer::Writer;

/// As the kernel's, for a path.
pub const MAX_NAME: usize = 4095;

/// The most zeros that are written in the place of one tar's holes, for readers that do not keep holes.
pub const MAX_FILLED: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Repack {
    /// Leading components to drop from each name, as `tar --strip-components` does.
    pub strip: usize,
    /// For a root file system: owners, setuid bits, extended attributes and device nodes stay.
    /// Otherwise root owns everything and nobody else may write.
    pub keep_owners: bool,
}

/// Reads a zip, or a tar that is plain or compressed.
/// After an error, what was written to `out` must be thrown away.
pub fn repack(source: File, shown_as: &str, options: &Repack, out: impl Write) -> Result<()> {
    let doing = || format!("cannot read {shown_as}");
    let mut writer = Writer::new(out, *options);
    writer.accounts = acl::Accounts::of(source.try_clone().context(doing)?);
    let mut file = BufReader::with_capacity(1 << 16, source);
    if matches!(file.fill_buf().context(doing)?, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) {
        read_zip::copy(file.into_inner(), &mut writer)?;
    } else {
        writer.add_tar(decompress(file).context(doing)?, |_| true)?;
    }
    finish(writer, options)
}

/// Refuses an archive of which nothing is left.
pub fn finish(writer: Writer<impl Write>, options: &Repack) -> Result<()> {
    match (writer.is_empty(), options.strip) {
        (false, _) => writer.finish(),
        (true, 0) => Err(Error::failed("the archive is empty").hint("check that it is the right file")),
        (true, strip) => Err(Error::failed(format!("`strip = {strip}` leaves nothing of the archive"))
            .hint("lower `strip`; `tar -tf` or `unzip -l` shows the archive's folders")),
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the archive cannot be read: {cause}"))
        .hint("it must be a whole zip, or a tar that is plain or compressed with gzip, xz, zstd, bzip2, lzip, lzma or compress")
}

fn refused(name: &[u8], why: impl std::fmt::Display) -> Error {
    Error::failed(format!("the archive's entry `{}` {why}", shown(name)))
        .hint("use another archive; if you trust this one, unpack it with a command of your own")
}

/// A name, short enough for a message.
pub fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(name).chars().take(300).collect()
}

#[cfg(test)]
mod tests;
