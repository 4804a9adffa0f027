//! A build's layers to a registry and from it. Only those travel that the other side lacks.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tmpl_backend::IncomingLayer;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::to_json;
use tmpl_model::pin::Reference;
use tmpl_model::plan::check_image_layers;
use tmpl_model::receipt::{Receipt, SnapshotId};

use super::{Entry, Registry};
use crate::oci::blob::{compress, expand, in_background};
use crate::oci::documents::{Descriptor, MANIFEST};
use crate::oci::{Documents, Pruned, layer, pruned_layers};

/// One layer is compressed, on all cores, while the one before is sent.
const AT_ONCE: usize = 2;

struct RemoteLayer<'a> {
    registry: &'a Registry,
    repository: &'a Reference,
    blob: Descriptor,
    diff_id: Digest,
    /// The layers of this machine that it was pruned from.
    wholes: Vec<Digest>,
}

impl Registry {
    /// Puts a build's image under the tag of its fingerprint.
    pub(super) async fn upload(&self, repository: &Reference, receipt: &Receipt) -> Result<Descriptor> {
        let task = self.context.ui.task(format!("{}: push to {}", receipt.template, repository.name()));
        let upload = async {
            let parent = receipt.parent.as_ref().map(|it| self.name.repository(&it.template)).transpose()?;
            let source = parent.as_ref().map(|parent| parent.repository.as_str());
            let outgoing = self.layers.export(receipt).await?;
            check_image_layers(&receipt.template, outgoing.len())?;
            let layers = pruned_layers(outgoing, &self.context.ui).await?;
            let packing = tokio::sync::Mutex::new(());
            let sent = stream::iter(&layers).map(|layer| self.send(layer, repository, source, &packing));
            let sent: Vec<_> = sent.buffered(AT_ONCE).try_collect().await?;
            for (layer, (_, diff_id)) in layers.iter().zip(&sent).filter(|(layer, _)| layer.is_cut()) {
                for related in [base_of(receipt), receipt.build.to_string()] {
                    self.cache(origin(&related, *diff_id), &layer.whole)?;
                }
            }
            let Documents { config, manifest } = Documents::of(receipt, sent)?;

            if !self.client.has(repository, &config.0, None).await? {
                self.upload_bytes(repository, &config.0, &config.1).await?;
            }
            let tagged = repository.tagged(&receipt.fingerprint.to_string());
            self.put_image(&tagged, &manifest.1).await.map(|()| manifest.0)
        };
        let image = upload.await;
        task.finish(image.is_ok());
        image
    }

    pub(super) async fn upload_bytes(
        &self,
        repository: &Reference,
        blob: &Descriptor,
        bytes: &[u8],
    ) -> Result<()> {
        let mut file = self.context.home.spool()?;
        file.write_all(bytes).context(|| "cannot write a blob to send")?;
        self.client.upload(repository, blob, file).await
    }

    /// By its digest too: Artifactory drops an image that was only put under tags, once those have moved on.
    pub(super) async fn put_image(&self, tagged: &Reference, manifest: &[u8]) -> Result<()> {
        self.client.put_manifest(&tagged.pinned(Digest::of(manifest)), MANIFEST, manifest).await?;
        self.client.put_manifest(tagged, MANIFEST, manifest).await
    }

    async fn send(
        &self,
        layer: &Pruned,
        repository: &Reference,
        source: Option<&str>,
        packing: &tokio::sync::Mutex<()>,
    ) -> Result<(Descriptor, Digest)> {
        let known = if layer.is_cut() { self.cached(layer.key()) } else { Some(layer.whole) };
        if let Some(diff_id) = known
            && let Some(blob) = self.cached(diff_id)
            && self.client.has(repository, &blob, source).await?
        {
            return Ok((blob, diff_id));
        }
        let (file, lock) = (self.context.home.spool()?, packing.lock().await);
        let (blob, diff_id) = compress(layer, &file).await?;
        drop(lock);
        if !self.client.has(repository, &blob, source).await? {
            self.client.upload(repository, &blob, file).await?;
        }
        if layer.is_cut() {
            self.cache(layer.key(), &diff_id)?;
        }
        self.cache(diff_id, &blob).map(|()| (blob, diff_id))
    }

    /// Makes a snapshot of a build that the registry has.
    pub(super) async fn download(&self, receipt: &Receipt) -> Result<SnapshotId> {
        let repository = &self.name.repository(&receipt.template)?;
        let task = self.context.ui.task(format!("{}: pull from {}", receipt.template, repository.name()));
        let download = async {
            let Some(Entry { image, .. }) = self.entry(repository, &receipt.build).await? else {
                let gone = format!("{} no longer has build {}", repository.name(), receipt.build);
                return Err(Error::failed(gone).hint("run it again"));
            };
            let image = self.client.image(&repository.pinned(image.digest.0), receipt.arch).await?;
            if image.config.receipt.is_none_or(|its| its["build"] != receipt.build.as_str()) {
                return Err(Error::failed(format!(
                    "the receipt of build {} is on another image",
                    receipt.build
                ))
                .hint("make a new build with `tmpl build --force`"));
            }
            let parent = receipt.parent.iter().map(|parent| parent.build.to_string());
            let related: Vec<_> = parent.chain([base_of(receipt)]).collect();
            let remote = |(blob, diff_id)| {
                let wholes =
                    related.iter().filter_map(|related| self.cached(origin(related, diff_id))).collect();
                Box::new(RemoteLayer { registry: self, repository, blob, diff_id, wholes }) as _
            };
            let layers: Vec<Box<dyn IncomingLayer>> = image.layers.into_iter().map(remote).collect();
            self.layers.import(receipt, &layers).await
        };
        let snapshot = download.await;
        task.finish(snapshot.is_ok());
        snapshot
    }

    /// Notes spare work, and any may be missing. Under a layer's digest is its blob, so that it need not be
    /// compressed to learn that a registry has it. Under a `Pruned::key` is the digest.
    fn cached<T: DeserializeOwned>(&self, key: Digest) -> Option<T> {
        serde_json::from_slice(&fs::read(self.note(key).ok()?).ok()?).ok()
    }

    fn cache(&self, key: Digest, value: &impl Serialize) -> Result<()> {
        let note = self.note(key)?;
        fs::write(&note, to_json(value)?).context(|| format!("cannot write {}", note.display()))
    }

    fn note(&self, key: Digest) -> Result<PathBuf> {
        Ok(self.context.home.folder("blobs")?.join(key.to_string()))
    }
}

/// The key of the note that says what a layer was pruned from. That layer has more files, so it can serve
/// only in a build that hides them too: one with the same base, or a child. Another base may simply lack them.
fn origin(related: &str, diff_id: Digest) -> Digest {
    Digest::of_fields(["pruned from", related, &diff_id.to_string()])
}

fn base_of(receipt: &Receipt) -> String {
    receipt.manifest.keys()[0].to_string()
}

#[async_trait(?Send)]
impl IncomingLayer for RemoteLayer<'_> {
    fn diff_id(&self) -> Digest {
        self.diff_id
    }

    fn is_served_by(&self, stored: Digest) -> bool {
        stored == self.diff_id || self.wholes.contains(&stored)
    }

    async fn fetch(&self) -> Result<File> {
        let Self { registry, repository, blob, diff_id, .. } = self;
        let packed = registry.client.download(repository, blob).await?;
        let tar = expand(packed, *diff_id, &registry.context.home).await?;
        registry.cache(*diff_id, blob)?;
        in_background(move || layer::vet(&tar).map(|()| tar)).await
    }
}
