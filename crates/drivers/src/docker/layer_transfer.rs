//! Layers out of the daemon and into it, as the archives of `docker save` and `docker load`.

mod damage;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tar::EntryType;
use tmpl_archive::{Kind, decompress};
use tmpl_backend::{IncomingLayer, OutgoingLayer};
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::to_json;
use tmpl_base::random::random_id;
use tmpl_fetch::oci::blob::{copy, in_background};
use tmpl_fetch::oci::{self, layer};
use tmpl_model::receipt::{LayerNotes, Receipt, SnapshotId};
use tokio::sync::OnceCell;

use super::Daemon;
use super::archive_api::header;
use super::layers::fresh_tag;
use crate::docker::sparse_files::{fill_holes, refuse_large_holes};

const DOWNLOADS: usize = 3;
/// Of what each layer leaves as. A change to what is left out needs another name.
const NOTES: &str = "diffs-2";

/// The API gives only a whole image, so that is fetched once, when the first layer is wanted.
struct Saved {
    daemon: Rc<Daemon>,
    image: String,
    layers: OnceCell<Vec<Slice>>,
}

/// The parts of an archive of `docker save`.
pub struct SavedImage {
    pub config: Slice,
    /// Lowest first.
    pub layers: Vec<Slice>,
}

struct SavedLayer {
    saved: Rc<Saved>,
    index: usize,
    /// The digest of the tar as the daemon has it.
    stored: Digest,
}

/// A part of a file, with a position of its own.
#[derive(Clone)]
pub struct Slice {
    file: Arc<File>,
    position: u64,
    end: u64,
}

/// An archive for `docker load`.
pub struct LoadArchive {
    archive: tar::Builder<File>,
    layers: Vec<String>,
    /// Part of each file's name. The containerd store takes files of one name for one upload: it makes a load wait
    /// for another, and goes on from the bytes of one that was cut short.
    id: String,
}

impl Daemon {
    pub(super) async fn outgoing(self: &Rc<Self>, image: &str) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        let saved = Rc::new(Saved { daemon: self.clone(), image: image.to_owned(), layers: OnceCell::new() });
        let layer = |(index, stored)| Box::new(SavedLayer { saved: saved.clone(), index, stored }) as _;
        Ok(self.diff_ids(image).await?.into_iter().enumerate().map(layer).collect())
    }

    pub(super) async fn save(&self, image: &str) -> Result<SavedImage> {
        let spool = self.context.home.spool()?;
        self.engine.save(image, self.engine.patient().export_image(image), &spool, u64::MAX).await?;
        let doing = || format!("cannot read Docker's archive of {image}");
        match damage::last_words(&spool).context(doing)? {
            Some(said) => Err(Error::failed(format!("Docker cannot send {image}: {said}"))),
            None => index(spool).context(doing),
        }
    }

    /// The daemon writes zeros for holes, and BusyBox's tar knows none.
    pub(super) async fn without_holes(&self, tar: File) -> Result<File> {
        let home = self.context.home.clone();
        in_background(move || fill_holes(tar, &home)).await
    }

    pub(super) async fn incoming(
        &self,
        receipt: &Receipt,
        layers: &[Box<dyn IncomingLayer + '_>],
    ) -> Result<SnapshotId> {
        let mut diff_ids = self.present(layers).await?;
        let present = diff_ids.len();
        for layer in &layers[present..] {
            self.note_leaving(layer.diff_id(), layer.diff_id())?;
            diff_ids.push(layer.diff_id());
        }
        let mut config: Value =
            serde_json::from_slice(&oci::config_file(receipt, &diff_ids)?).context(|| "cannot read JSON")?;
        for (name, value) in self.layer_labels(None, None, &LayerNotes::default())? {
            config["config"]["Labels"][name] = value.into();
        }
        let name = format!("{}:{}", self.names.store(), fresh_tag("layer"));
        self.load_layers(&name, &to_json(&config)?, layers, present).await?;
        let id = self.id_of(&name).await?;
        self.hold(&id).await.map(|()| SnapshotId(id))
    }

    /// The daemon's own names for the lowest of these layers, as far as one of its builds has them.
    async fn present(&self, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<Vec<Digest>> {
        if !self.engine.facts().await?.reuses_layers() {
            return Ok(Vec::new());
        }
        let mut best = Vec::new();
        for image in self.all_layers().await?.iter().filter(|it| it.repo_tags.len() > 1) {
            // Another run may have removed it since the listing.
            let mut has = self.diff_ids(&image.id).await.unwrap_or_default();
            let same = |stored, wanted: &dyn IncomingLayer| {
                wanted.is_served_by(self.leaves_as(stored).unwrap_or(stored))
            };
            has.truncate(has.iter().zip(layers).take_while(|(has, layer)| same(**has, &***layer)).count());
            if has.len() > best.len() {
                self.hold(&image.id).await?;
                best = has;
            }
        }
        Ok(best)
    }

    /// Makes the image `name`. The daemon has the first `present` of its layers.
    pub(super) async fn load_layers(
        &self,
        name: &str,
        config: &[u8],
        layers: &[Box<dyn IncomingLayer + '_>],
        present: usize,
    ) -> Result<()> {
        let mut load_archive = LoadArchive::new(self.context.home.spool()?)?;
        (0..present).try_for_each(|_| load_archive.layer(0, io::empty()))?;
        let mut tars = stream::iter(&layers[present..]).map(|layer| layer.fetch()).buffered(DOWNLOADS);
        while let Some(tar) = tars.try_next().await? {
            let size = tar.metadata().context(|| "cannot read a layer")?.len();
            let add = move || {
                refuse_large_holes(&tar).and_then(|_| load_archive.layer(size, tar)).map(|()| load_archive)
            };
            load_archive = in_background(add).await?;
        }
        self.load(load_archive.finish(name, config)?, name, "the image").await
    }

    /// A layer leaves without apt's lists and the daemon's mount points, and so may leave under another digest than the daemon's.
    fn leaves_as(&self, stored: Digest) -> Option<Digest> {
        fs::read_to_string(self.folder(NOTES).ok()?.join(stored.to_string())).ok()?.parse().ok()
    }

    fn note_leaving(&self, stored: Digest, diff_id: Digest) -> Result<()> {
        let note = self.folder(NOTES)?.join(stored.to_string());
        fs::write(&note, diff_id.to_string()).context(|| format!("cannot write {}", note.display()))
    }

    async fn diff_ids(&self, image: &str) -> Result<Vec<Digest>> {
        let gone = || Error::failed(format!("Docker no longer has the image {image}")).hint("build again");
        let ids = self.engine.image(image).await?.ok_or_else(gone)?.root_fs.and_then(|root| root.layers);
        ids.into_iter()
            .flatten()
            .map(|id| OciDigest::try_from(id).map(|sha| sha.0).map_err(Error::failed))
            .collect()
    }
}

impl LoadArchive {
    pub fn new(spool: File) -> Result<Self> {
        Ok(Self { archive: tar::Builder::new(spool), layers: Vec::new(), id: random_id(12)? })
    }

    pub fn layer(&mut self, size: u64, tar: impl Read) -> Result<()> {
        let path = format!("layer-{}-{}.tar", self.id, self.layers.len());
        self.add(&path, size, tar).map(|()| self.layers.push(path))
    }

    pub fn finish(mut self, name: &str, config: &[u8]) -> Result<File> {
        let path = format!("config-{}.json", self.id);
        let manifest = to_json(&json!([{ "Config": path, "RepoTags": [name], "Layers": self.layers }]))?;
        self.add(&path, config.len() as u64, config)?;
        self.add("manifest.json", manifest.len() as u64, manifest.as_slice())?;
        self.archive.into_inner().context(|| "cannot pack an image")
    }

    fn add(&mut self, path: &str, size: u64, bytes: impl Read) -> Result<()> {
        let mut header = header(EntryType::Regular, 0o644, size);
        self.archive.append_data(&mut header, path, bytes).context(|| "cannot pack an image")
    }
}

#[async_trait(?Send)]
impl OutgoingLayer for SavedLayer {
    fn diff_id(&self) -> Option<Digest> {
        self.saved.daemon.leaves_as(self.stored)
    }

    fn remember(&self, diff_id: Digest) -> Result<()> {
        self.saved.daemon.note_leaving(self.stored, diff_id)
    }

    async fn open(&self) -> Result<File> {
        let Saved { daemon, image, layers } = &*self.saved;
        let doing = || format!("cannot read Docker's archive of {image}");
        let slice = layers.get_or_try_init(|| daemon.layers_to_ship(image)).await?.get(self.index).cloned();
        let Slice { file, position, end } = slice.ok_or_else(|| Error::failed(doing()))?;
        let tar = daemon.context.home.spool()?;
        in_background(move || {
            for part in layer::without_leftovers(&file, position..end)? {
                let part = Slice { file: file.clone(), position: part.start, end: part.end };
                copy(part, &tar).context(|| "cannot write a layer's tar")?;
            }
            Ok(tar)
        })
        .await
    }
}

impl Slice {
    pub fn len(&self) -> u64 {
        self.end - self.position
    }

    /// The containerd store hands layers over as it keeps them, which may be compressed.
    pub fn plain(self, mut spool: File) -> io::Result<Self> {
        let mut tar = BufReader::with_capacity(1 << 18, self.clone());
        if !matches!(tar.fill_buf()?, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..]) {
            return Ok(self);
        }
        copy(decompress(tar)?, &spool)?;
        Ok(Self { position: 0, end: spool.stream_position()?, file: Arc::new(spool) })
    }
}

fn index(spool: File) -> io::Result<SavedImage> {
    let file = Arc::new(spool);
    let (mut slices, mut links) = (HashMap::new(), HashMap::new());
    let path = |name: &[u8]| PathBuf::from(OsStr::from_bytes(name));
    for listed in tmpl_archive::list(&file, 0) {
        let (entry, _) = listed?;
        match &entry.kind {
            &Kind::File { offset, .. } => {
                let slice = Slice { file: file.clone(), position: offset, end: offset + entry.stored_size() };
                slices.insert(path(&entry.name), slice);
            }
            // A layer that occurs twice is a link to `../OTHER/layer.tar`.
            Kind::Symlink(target) | Kind::HardLink(target) => {
                links.insert(path(&entry.name), path(target.strip_prefix(b"../").unwrap_or(target)));
            }
            _ => {}
        }
    }
    let find = |path: &Path| {
        let slice = slices.get(links.get(path).map_or(path, PathBuf::as_path)).cloned();
        slice.ok_or_else(|| io::Error::other(format!("it lacks {}", path.display())))
    };
    let manifest: Value = serde_json::from_reader(BufReader::new(find("manifest.json".as_ref())?))?;
    let layers = manifest[0]["Layers"].as_array().into_iter().flatten();
    let named = |path: &Value| find(path.as_str().unwrap_or_default().as_ref());
    Ok(SavedImage {
        config: named(&manifest[0]["Config"])?,
        layers: layers.map(named).collect::<io::Result<_>>()?,
    })
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.end - self.position).min(buffer.len() as u64) as usize;
        match self.file.read_at(&mut buffer[..wanted], self.position)? {
            0 if wanted > 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => {
                self.position += length as u64;
                Ok(length)
            }
        }
    }
}
