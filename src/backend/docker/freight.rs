//! Layers out of the daemon and into it, as the archives of `docker save` and `docker load`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tar::EntryType;
use tokio::sync::OnceCell;

use super::files::header;
use super::layers::fresh_tag;
use super::{Site, names};
use crate::backend::{Incoming, Outgoing};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::oci::{self, Sha};
use crate::receipt::{Notes, Receipt, SnapshotId, to_json};

/// The API gives only a whole image, so that is fetched once, when the first layer is wanted.
struct Saved {
    site: Rc<Site>,
    image: String,
    layers: OnceCell<Vec<Slice>>,
}

struct SavedLayer {
    saved: Rc<Saved>,
    index: usize,
    diff_id: Digest,
}

/// A part of a file, with a position of its own.
#[derive(Clone)]
struct Slice {
    file: Arc<File>,
    position: u64,
    end: u64,
}

/// An archive for `docker load`.
pub struct Parcel {
    archive: tar::Builder<File>,
    layers: Vec<String>,
}

impl Site {
    pub(super) async fn outgoing(self: &Rc<Self>, image: &str) -> Result<Vec<Box<dyn Outgoing>>> {
        let saved = Rc::new(Saved { site: self.clone(), image: image.to_owned(), layers: OnceCell::new() });
        self.hold(image).await?;
        let layer = |(index, diff_id)| Box::new(SavedLayer { saved: saved.clone(), index, diff_id }) as _;
        Ok(self.diff_ids(image).await?.into_iter().enumerate().map(layer).collect())
    }

    pub(super) async fn incoming(
        &self,
        receipt: &Receipt,
        layers: &[Box<dyn Incoming + '_>],
    ) -> Result<SnapshotId> {
        self.engine.facts().await?;
        let diff_ids: Vec<_> = layers.iter().map(|layer| layer.diff_id()).collect();
        let mut config: Value =
            serde_json::from_slice(&oci::config_file(receipt, &diff_ids)?).context(|| "cannot read JSON")?;
        for (name, value) in self.layer_labels(None, None, &Notes::default())? {
            config["config"]["Labels"][name] = value.into();
        }
        let name = format!("{}:{}", self.names.store(), fresh_tag("layer"));
        self.load_layers(&name, &to_json(&config)?, layers).await?;
        let id = self.id_of(&name).await?;
        self.hold(&id).await.map(|()| SnapshotId(id))
    }

    /// Makes the image `name`, fetching only the layers that the daemon lacks where it can tell.
    pub(super) async fn load_layers(
        &self,
        name: &str,
        config: &[u8],
        layers: &[Box<dyn Incoming + '_>],
    ) -> Result<()> {
        let facts = self.engine.facts().await?;
        // Only Docker's own store looks for a layer before it opens the layer's file.
        let lenient = !facts.podman
            && !facts.info.driver_status.iter().flatten().flatten().any(|it| it.contains("containerd"));
        let mut present = 0;
        for image in if lenient { self.images(&[names::NOTES.into()]).await? } else { Vec::new() } {
            if image.repo_tags.len() > 1 {
                self.hold(&image.id).await?;
                let has = self.diff_ids(&image.id).await.unwrap_or_default();
                present = present
                    .max(has.iter().zip(layers).take_while(|(has, layer)| **has == layer.diff_id()).count());
            }
        }
        let mut parcel = Parcel::new(self.setting.home.spool()?);
        for (index, layer) in layers.iter().enumerate() {
            if index < present {
                parcel.layer(0, io::empty())?;
            } else {
                let tar = layer.fetch().await?;
                parcel.layer(tar.metadata().context(|| "cannot read a layer")?.len(), tar)?;
            }
        }
        self.load(parcel.finish(name, config)?, "the image").await
    }

    async fn diff_ids(&self, image: &str) -> Result<Vec<Digest>> {
        let gone = || Error::failed(format!("Docker no longer has the image {image}")).hint("build again");
        let ids = self.engine.image(image).await?.ok_or_else(gone)?.root_fs.and_then(|root| root.layers);
        ids.into_iter()
            .flatten()
            .map(|id| Sha::try_from(id).map(|sha| sha.0).map_err(Error::failed))
            .collect()
    }
}

impl Parcel {
    pub fn new(spool: File) -> Self {
        Self { archive: tar::Builder::new(spool), layers: Vec::new() }
    }

    pub fn layer(&mut self, size: u64, tar: impl Read) -> Result<()> {
        let path = format!("layer-{}.tar", self.layers.len());
        self.add(&path, size, tar).map(|()| self.layers.push(path))
    }

    pub fn finish(mut self, name: &str, config: &[u8]) -> Result<File> {
        let manifest =
            to_json(&json!([{ "Config": "config.json", "RepoTags": [name], "Layers": self.layers }]))?;
        self.add("config.json", config.len() as u64, config)?;
        self.add("manifest.json", manifest.len() as u64, manifest.as_slice())?;
        self.archive.into_inner().context(|| "cannot pack an image")
    }

    fn add(&mut self, path: &str, size: u64, bytes: impl Read) -> Result<()> {
        let mut header = header(EntryType::Regular, 0o644, size);
        self.archive.append_data(&mut header, path, bytes).context(|| "cannot pack an image")
    }
}

#[async_trait(?Send)]
impl Outgoing for SavedLayer {
    fn diff_id(&self) -> Option<Digest> {
        Some(self.diff_id)
    }

    async fn open(&self) -> Result<Box<dyn Read + Send>> {
        let Saved { site, image, layers } = &*self.saved;
        let doing = || format!("cannot read Docker's archive of {image}");
        let save = async || {
            let spool = site.setting.home.spool()?;
            site.engine.save(image, site.engine.patient().export_image(image), &spool, u64::MAX).await?;
            index(spool).context(doing)
        };
        let slice = layers.get_or_try_init(save).await?.get(self.index).cloned();
        let mut tar = BufReader::with_capacity(1 << 18, slice.ok_or_else(|| Error::failed(doing()))?);
        // The containerd store hands layers over as it keeps them.
        Ok(match tar.fill_buf().context(doing)? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(tar)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(tar).context(doing)?),
            _ => Box::new(tar),
        })
    }
}

/// Where each layer is in a saved image, lowest first.
fn index(mut spool: File) -> io::Result<Vec<Slice>> {
    spool.rewind()?;
    let file = Arc::new(spool);
    let (mut slices, mut links) = (HashMap::new(), HashMap::new());
    for entry in tar::Archive::new(&*file).entries_with_seek()? {
        let entry = entry?;
        let (path, position) = (entry.path()?.into_owned(), entry.raw_file_position());
        // A layer that occurs twice is a link to `../OTHER/layer.tar`.
        match entry.link_name()? {
            Some(target) => _ = links.insert(path, target.strip_prefix("..").unwrap_or(&target).to_owned()),
            None => {
                _ = slices.insert(path, Slice { file: file.clone(), position, end: position + entry.size() })
            }
        }
    }
    let find = |path: &Path| {
        let slice = slices.get(links.get(path).map_or(path, PathBuf::as_path)).cloned();
        slice.ok_or_else(|| io::Error::other(format!("it lacks {}", path.display())))
    };
    let manifest: Value = serde_json::from_reader(BufReader::new(find("manifest.json".as_ref())?))?;
    let layers = manifest[0]["Layers"].as_array().into_iter().flatten();
    layers.map(|path| find(path.as_str().unwrap_or_default().as_ref())).collect()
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
