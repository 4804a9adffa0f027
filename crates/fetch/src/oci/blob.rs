//! Between a layer's plain tar and its compressed blob, with both digests taken on the way.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use sha2::{Digest as _, Sha256};
use tmpl_archive::decompress;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;

use super::Pruned;
use super::documents::{Descriptor, LAYER};
use super::gzip::gzip;

const MAX_BYTES: u64 = 64 << 30;

/// Adds a layer's blob to `out`, and returns it with the digest of the plain tar.
pub async fn compress(layer: &Pruned, out: &File) -> Result<(Descriptor, Digest)> {
    let doing = || "cannot pack a layer";
    let (mut plain, mut packed) = (Hashed::new(layer.read()), Hashed::new(out.try_clone().context(doing)?));
    in_background(move || {
        gzip(&mut plain, &mut packed).context(doing)?;
        Ok((Descriptor::new(LAYER, packed.hasher.into(), packed.length), plain.hasher.into()))
    })
    .await
}

/// A blob's plain tar, in a nameless file that is rewound.
pub async fn expand(blob: File, diff_id: Digest, home: &Home) -> Result<File> {
    let mut tar = home.spool()?;
    in_background(move || {
        let doing = || format!("cannot unpack the layer {}", diff_id.short());
        let plain = decompress(BufReader::with_capacity(1 << 17, blob)).context(doing)?;
        let mut plain = Hashed::new(plain.take(MAX_BYTES + 1));
        copy(&mut plain, &tar).and_then(|()| tar.rewind()).context(doing)?;
        let refuse = |why: &str| Err(Error::failed(format!("{}: {why}", doing())).hint("use another image"));
        match (plain.length, Digest::from(plain.hasher)) {
            (length, _) if length > MAX_BYTES => refuse("it passes the limit of 64 GiB"),
            (_, actual) if actual != diff_id => {
                refuse("it is not the one that the image's configuration names")
            }
            _ => Ok(tar),
        }
    })
    .await
}

pub fn copy(mut from: impl Read, to: &File) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(1 << 18, to);
    io::copy(&mut from, &mut to).and_then(|_| to.flush())
}

/// Runs on another thread, so that transfers and Ctrl-C are still seen to.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context(|| "work on a layer ended early")?
}

struct Hashed<T> {
    inner: T,
    hasher: Sha256,
    length: u64,
}

impl<T> Hashed<T> {
    fn new(inner: T) -> Self {
        Self { inner, hasher: Sha256::new(), length: 0 }
    }

    fn note(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        bytes.len()
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).map(|length| self.note(&buffer[..length]))
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|length| self.note(&bytes[..length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
