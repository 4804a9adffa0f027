//! A step's result as an image. Each has one tag of its own that never moves, `layer-TIME-SLOT` or
//! `failed-…`; any other tag, a child or a container holds it.

use std::collections::BTreeMap;
use std::fs::File;

use bollard::models::ImageSummary;
use bollard::query_parameters::{CommitContainerOptions, CreateImageOptions};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_backend::{CachedLayer, Freed, SaveOptions};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::remove_if_present;
use tmpl_base::json::read_versioned;
use tmpl_base::wait;
use tmpl_fetch::oci::blob::in_background;
use tmpl_model::receipt::{LayerNotes, SnapshotId, time_after};

use super::engine::chunks;
use super::labels::{self, Labels, tags_in, timed_tag};
use super::layer_fixup::Amendments;
use super::{Daemon, container_config};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredNotes {
    format: u32,
    #[serde(flatten)]
    notes: LayerNotes,
}

impl Daemon {
    async fn layers_in(&self, slot: &str) -> Result<Vec<ImageSummary>> {
        let mut images = self.own_images(self.names.about("layer", slot)).await?;
        images.retain(|image| image.labels.get(labels::LAYER).is_some_and(|its| its == slot));
        Ok(images)
    }

    /// The project's layers and builds, with the tags that tmpl gave them.
    pub(super) async fn all_layers(&self) -> Result<Vec<ImageSummary>> {
        let patterns = vec![self.names.all_of("layer"), self.names.all_of("failed"), self.names.all_builds()];
        let mut images = self.own_images(patterns).await?;
        images.retain(|image| image.labels.contains_key(labels::NOTES));
        Ok(images)
    }

    /// A new tag that sorts after those of its kind on `images`, whatever the clock says.
    pub(super) fn tag_after(&self, images: &[ImageSummary], kind: &str, subject: &str) -> String {
        let store = self.names.store();
        let tags = images.iter().flat_map(|image| tags_in(&image.repo_tags, &store));
        let times = tags.filter_map(|tag| Timestamp::from_nanosecond(labels::time_of(tag, kind)?).ok());
        // Two runs that follow the same tag must not choose the same.
        let jitter = i128::from(Timestamp::now().subsec_nanosecond() % 1_000_000);
        timed_tag(kind, time_after(jiff::Timestamp::now(), times).as_nanosecond() + jitter, subject)
    }

    pub(super) async fn find_layer(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
    ) -> Result<Option<CachedLayer>> {
        let images = self.layers_in(&slot(parent, key)).await?;
        let ours = images.iter().filter_map(|image| Some((self.own_tag(image)?, image)));
        let Some((_, image)) = ours.max_by_key(|(tag, _)| *tag) else { return Ok(None) };
        self.hold(&image.id).await?;
        // Another run may have removed it in the moment before it was held.
        if self.engine.image(&image.id).await?.is_none() {
            return Ok(None);
        }
        let notes = image.labels.get(labels::NOTES).map_or(&[][..], String::as_bytes);
        let StoredNotes { notes, .. } = read_versioned(notes, FORMAT, &format!("the layer {}", image.id))?;
        Ok(Some(CachedLayer { snapshot: SnapshotId(image.id.clone()), notes }))
    }

    /// Makes a layer of a container, which is paused meanwhile.
    pub(super) async fn commit(
        &self,
        container: &str,
        parent: Option<&SnapshotId>,
        how: &SaveOptions<'_>,
        amendments: Option<Amendments>,
    ) -> Result<SnapshotId> {
        let mut config = container_config::of_image(how.receipt);
        config.labels.get_or_insert_default().extend(self.layer_labels(parent, how.key, how.notes)?);
        let tag = match how.key.map(|key| slot(parent, &key)) {
            Some(slot) => self.tag_after(&self.layers_in(&slot).await?, "layer", &slot),
            None => fresh_tag("failed"),
        };
        let own_name = format!("{}:{tag}", self.names.store());
        // A draft has the machine's tag, which goes with the machine.
        let tag = if amendments.is_some() { container.to_owned() } else { tag };
        let name = format!("{}:{tag}", self.names.store());
        let mut id = loop {
            let with_changes = self.wants_changes.get();
            let options = CommitContainerOptions {
                container: Some(container.to_owned()),
                repo: Some(self.names.store()),
                tag: Some(tag.clone()),
                pause: true,
                changes: with_changes.then(|| container_config::as_changes(&config)),
                ..Default::default()
            };
            let api = self.engine.api.clone().with_timeout(how.timeout);
            let committed = api.commit_container(options, config.clone()).await;
            committed.map_err(self.engine.cannot("save the step's result"))?;
            let notes = |labels: &Labels| labels.get(labels::NOTES).cloned();
            let image = self.engine.image(&name).await?.unwrap_or_default();
            let kept = image.config.and_then(|config| notes(&config.labels?));
            if let Some(id) = image.id.filter(|_| kept == config.labels.as_ref().and_then(notes)) {
                break id;
            }
            self.untag(&name).await?;
            // Podman 4.3 ignores the configuration that a commit is given.
            self.wants_changes.set(true);
            if with_changes {
                return Err(Error::failed("this daemon does not keep the labels of an image that it saves")
                    .hint("use Docker Engine, or another version of Podman"));
            }
        };
        if let Some(amendments) = amendments {
            self.amend(&id, &own_name, amendments).await?;
            id = self.id_of(&own_name).await?;
        }
        if how.key.is_some() {
            self.hold(&id).await?;
        }
        Ok(SnapshotId(id))
    }

    pub(super) fn layer_labels(
        &self,
        parent: Option<&SnapshotId>,
        key: Option<Digest>,
        notes: &LayerNotes,
    ) -> Result<Labels> {
        let notes = serde_json::to_string(&StoredNotes { format: FORMAT, notes: notes.clone() });
        Ok(self.names.labels([
            (labels::LAYER, key.map(|key| slot(parent, &key)).unwrap_or_default()),
            (labels::PARENT, parent.map(ToString::to_string).unwrap_or_default()),
            (labels::NOTES, notes.context(|| "cannot encode JSON")?),
            // A container's labels pass to the image unless they are given anew.
            (labels::MACHINE, String::new()),
            (labels::HOME, String::new()),
        ]))
    }

    /// Makes an image of a root file system, and returns its name. It becomes a layer's unlisted parent.
    pub(super) async fn import(&self, tar: File, machine: &str) -> Result<String> {
        let name = format!("{}:{}", self.names.store(), labels::machine(machine));
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            // Podman ignores a tag that is given apart.
            repo: Some(name.clone()),
            platform: format!("linux/{}", self.context.arch),
            ..Default::default()
        };
        let body =
            bollard::body_try_stream(chunks(self.context.interrupt.guard(self.amend_base(tar)).await?));
        let progress = self.engine.patient().create_image(Some(options), Some(body), None);
        progress.try_collect::<Vec<_>>().await.map_err(self.engine.cannot("import the base"))?;
        Ok(name)
    }

    /// Removes `top` and the layers beneath it, or with `None` any layer, as far as nothing holds them.
    pub(super) async fn release(&self, top: Option<&SnapshotId>, dry_run: bool) -> Result<Vec<Freed>> {
        let images = self.all_layers().await?;
        let mut left: BTreeMap<_, _> = images.iter().map(|image| (image.id.as_str(), image)).collect();
        let mut waiting: Vec<_> =
            left.keys().copied().filter(|id| top.is_none_or(|top| top.0 == *id)).collect();
        let parent_of = |labels: &'_ Labels| labels.get(labels::PARENT).cloned().unwrap_or_default();
        let mut freed = Vec::new();
        while let Some(id) = waiting.pop() {
            let Some(&image) = left.get(id) else { continue };
            let Some(tag) = self.own_tag(image).filter(|_| image.repo_tags.len() == 1) else { continue };
            // The listing lacks a tag that a user has given it.
            if left.values().any(|other| parent_of(&other.labels) == id) || self.tags_of(id).await?.len() > 1
            {
                continue;
            }
            let (path, lock) = self.hold_file(id)?;
            if lock.try_lock().is_err() || !(dry_run || self.untag(&image.repo_tags[0]).await?) {
                continue;
            }
            remove_if_present(&path)?;
            left.remove(id);
            let parent = left.get(parent_of(&image.labels).as_str());
            let bytes = (image.size - parent.map_or(0, |parent| parent.size)).max(0).unsigned_abs();
            freed.push(Freed { what: format!("image {}:{tag}", self.names.store()), bytes });
            waiting.extend(parent.map(|parent| parent.id.as_str()));
        }
        Ok(freed)
    }

    fn own_tag<'a>(&self, image: &'a ImageSummary) -> Option<&'a str> {
        let store = self.names.store();
        tags_in(&image.repo_tags, &store).find(|tag| tag.starts_with("layer-") || tag.starts_with("failed-"))
    }

    /// Keeps the runs that share this home from removing an image that this one is working with.
    pub(super) async fn hold(&self, image: &str) -> Result<()> {
        let (path, lock) = self.hold_file(image)?;
        // Whoever removes an image has its lock only for that moment, and may be a task of this thread.
        let take = move || wait::lock(&lock, &path.to_string_lossy(), File::try_lock_shared).map(|()| lock);
        self.held.add(image, in_background(take).await?);
        Ok(())
    }

    fn hold_file(&self, image: &str) -> Result<(std::path::PathBuf, File)> {
        let path = self.folder("holds")?.join(Digest::of(image).short());
        let file = File::create(&path).context(|| format!("cannot write {}", path.display()))?;
        Ok((path, file))
    }
}

/// For an image whose order among the others does not matter.
pub fn fresh_tag(kind: &str) -> String {
    timed_tag(kind, Timestamp::now().as_nanosecond(), "")
}

fn slot(parent: Option<&SnapshotId>, key: &Digest) -> String {
    Digest::of_fields([parent.map_or("", |parent| &parent.0), &key.to_string()]).to_string()
}
