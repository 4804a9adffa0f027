//! A build's layers as they may leave the machine: without the files that its file system does not show.
//! A layer that has none of those leaves byte for byte as it is, and so is shared between images.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tmpl_backend::OutgoingLayer;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_base::ui::Ui;

use super::blob::in_background;
use super::layer::{Cut, Flat};

pub struct Pruned {
    /// The digest of the tar before any cut.
    pub whole: Digest,
    source: Arc<(File, Vec<Cut>)>,
}

struct Reader {
    source: Arc<(File, Vec<Cut>)>,
    /// In the whole tar.
    position: u64,
    /// The index of the next cut, and how much of its filling has been read.
    cut: (usize, usize),
}

/// Lowest first.
pub async fn pruned_layers(layers: Vec<Box<dyn OutgoingLayer>>, ui: &Ui) -> Result<Vec<Pruned>> {
    let doing = || "cannot read a layer";
    let (mut flat, mut digests) = (Flat::default(), Vec::new());
    for layer in layers {
        let (mut tar, known) = (layer.open().await?, layer.diff_id());
        let whole;
        (flat, whole) = in_background(move || {
            let whole = match known {
                Some(digest) => digest,
                None => {
                    tar.rewind().context(doing)?;
                    Digest::of_reader(io::BufReader::with_capacity(1 << 18, &tar)).context(doing)?.0
                }
            };
            flat.add(tar).map(|()| (flat, whole))
        })
        .await?;
        if known.is_none() {
            layer.remember(whole)?;
        }
        digests.push(whole);
    }
    if let Some((name, holes)) = flat.sparsest() {
        ui.warn(format!(
            "/{name} has {} of holes. tmpl keeps them, but Docker, containerd and umoci write them as zeros",
            indicatif::HumanBytes(holes)
        ));
    }
    let tars = in_background(move || flat.into_cuts().context(doing)).await?;
    Ok(tars.into_iter().zip(digests).map(|(source, whole)| Pruned { whole, source: source.into() }).collect())
}

impl Pruned {
    pub fn is_cut(&self) -> bool {
        !self.source.1.is_empty()
    }

    /// Stands for the pruned bytes, without reading them.
    pub fn key(&self) -> Digest {
        let cuts = self.source.1.iter().map(|Cut { span, filling }| format!("{span:?} {}", filling.len()));
        Digest::of_fields([self.whole.to_string()].into_iter().chain(cuts))
    }

    pub fn read(&self) -> impl Read + Send + use<> {
        Reader { source: self.source.clone(), position: 0, cut: (0, 0) }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (tar, cuts) = &*self.source;
        while let Some(cut) = cuts.get(self.cut.0).filter(|cut| cut.span.start == self.position) {
            if self.cut.1 < cut.filling.len() {
                return (&cut.filling[self.cut.1..]).read(buffer).inspect(|length| self.cut.1 += length);
            }
            (self.position, self.cut) = (cut.span.end, (self.cut.0 + 1, 0));
        }
        let left = cuts.get(self.cut.0).map_or(u64::MAX, |cut| cut.span.start - self.position);
        let wanted = left.min(buffer.len() as u64) as usize;
        tar.read_at(&mut buffer[..wanted], self.position).inspect(|&length| self.position += length as u64)
    }
}
