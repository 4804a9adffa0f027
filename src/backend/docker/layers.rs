//! A step's result as an image. Each has one tag of its own that never moves, `layer-TIME` or
//! `failed-TIME`; any other tag, a child or a container holds it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Seek;

use bollard::models::ImageSummary;
use bollard::query_parameters::{
    CommitContainerOptions, CreateImageOptions, ImportImageOptions, ListImagesOptions, RemoveImageOptions,
    TagImageOptions,
};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::amend::Amendments;
use super::engine::{chunks, if_found, labelled, status};
use super::names::{self, Labels, tags_in};
use super::{Site, config};
use crate::backend::{Freed, Freeze, Layer};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::interrupt::wait;
use crate::oci::blob::in_background;
use crate::receipt::{Notes, SnapshotId, read_versioned, time_after};
use crate::store::remove_if_present;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredNotes {
    format: u32,
    #[serde(flatten)]
    notes: Notes,
}

impl Site {
    /// The project's images that also have this label.
    pub(super) async fn images(&self, label: Option<String>) -> Result<Vec<ImageSummary>> {
        // Podman finds nothing if it is asked for two labels.
        let filters = labelled([label.unwrap_or_else(|| self.names.filter())]);
        let listing = self.engine.api.list_images(Some(ListImagesOptions { filters, ..Default::default() }));
        let mut images = listing.await.map_err(self.engine.cannot("list its images"))?;
        images.retain(|image| self.names.owns(&image.labels));
        // Podman lists an image once for each of its tags.
        images.sort_by(|a, b| a.id.cmp(&b.id));
        images.dedup_by(|later, first| {
            let same = later.id == first.id;
            if same {
                later.repo_tags.retain(|tag| !first.repo_tags.contains(tag));
                first.repo_tags.append(&mut later.repo_tags);
            }
            same
        });
        Ok(images)
    }

    async fn layers_with(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Vec<ImageSummary>> {
        self.images(Some(format!("{}={}", names::LAYER, slot(parent, key)))).await
    }

    /// A new tag that sorts after those of its kind on `images`, whatever the clock says.
    pub(super) fn tag_after(&self, images: &[ImageSummary], kind: &str) -> String {
        let (store, prefix) = (self.names.store(), format!("{kind}-"));
        let tags = images.iter().flat_map(|image| tags_in(&image.repo_tags, &store));
        let numbers = tags.filter_map(|tag| i128::from_str_radix(tag.strip_prefix(&prefix)?, 16).ok());
        let times = numbers.filter_map(|number| Timestamp::from_nanosecond(number).ok());
        // Two runs that follow the same tag must not choose the same.
        let jitter = i128::from(Timestamp::now().subsec_nanosecond() % 1_000_000);
        timed_tag(kind, time_after(times).as_nanosecond() + jitter)
    }

    pub(super) async fn find_layer(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
    ) -> Result<Option<Layer>> {
        let images = self.layers_with(parent, key).await?;
        let ours = images.iter().filter_map(|image| Some((self.own_tag(image)?, image)));
        let Some((_, image)) = ours.max_by_key(|(tag, _)| *tag) else { return Ok(None) };
        self.hold(&image.id).await?;
        // Another run may have removed it in the moment before it was held.
        if self.engine.image(&image.id).await?.is_none() {
            return Ok(None);
        }
        let notes = image.labels.get(names::NOTES).map_or(&[][..], String::as_bytes);
        let StoredNotes { notes, .. } = read_versioned(notes, FORMAT, &format!("the layer {}", image.id))?;
        Ok(Some(Layer { snapshot: SnapshotId(image.id.clone()), notes }))
    }

    /// Makes a layer of a container, which is paused meanwhile.
    pub(super) async fn commit(
        &self,
        container: &str,
        parent: Option<&SnapshotId>,
        how: &Freeze<'_>,
        amendments: Option<Amendments>,
    ) -> Result<SnapshotId> {
        let mut config = config::of_image(how.receipt);
        config.labels.get_or_insert_default().extend(self.layer_labels(parent, how.key, how.notes)?);
        let tag = match &how.key {
            Some(key) => self.tag_after(&self.layers_with(parent, key).await?, "layer"),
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
                changes: with_changes.then(|| config::as_changes(&config)),
                ..Default::default()
            };
            let api = self.engine.api.clone().with_timeout(how.timeout);
            let committed = api.commit_container(options, config.clone()).await;
            committed.map_err(self.engine.cannot("save the step's result"))?;
            let notes = |labels: &Labels| labels.get(names::NOTES).cloned();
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
        notes: &Notes,
    ) -> Result<Labels> {
        let notes = serde_json::to_string(&StoredNotes { format: FORMAT, notes: notes.clone() });
        Ok(self.names.labels([
            (names::LAYER, key.map(|key| slot(parent, &key)).unwrap_or_default()),
            (names::PARENT, parent.map(ToString::to_string).unwrap_or_default()),
            (names::NOTES, notes.context(|| "cannot encode JSON")?),
            // A container's labels pass to the image unless they are given anew.
            (names::MACHINE, String::new()),
            (names::HOME, String::new()),
        ]))
    }

    /// Makes an image of a root file system, and returns its name. It becomes a layer's unlisted parent.
    pub(super) async fn import(&self, tar: File, machine: &str) -> Result<String> {
        let name = format!("{}:{}", self.names.store(), names::machine(machine));
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            // Podman ignores a tag that is given apart.
            repo: Some(name.clone()),
            platform: format!("linux/{}", self.setting.arch),
            ..Default::default()
        };
        let body =
            bollard::body_try_stream(chunks(self.setting.interrupt.guard(self.amend_base(tar)).await?));
        let progress = self.engine.patient().create_image(Some(options), Some(body), None);
        progress.try_collect::<Vec<_>>().await.map_err(self.engine.cannot("import the base"))?;
        Ok(name)
    }

    /// As `docker load`.
    pub(super) async fn load(&self, mut archive: File, what: &str) -> Result<()> {
        archive.rewind().context(|| format!("cannot read {what}"))?;
        let options = ImportImageOptions { quiet: true, ..Default::default() };
        let progress =
            self.engine.patient().import_image(options, bollard::body_try_stream(chunks(archive)), None);
        progress.try_collect::<Vec<_>>().await.map(drop).map_err(self.engine.cannot(format!("load {what}")))
    }

    pub(super) async fn id_of(&self, name: &str) -> Result<String> {
        let id = self.engine.image(name).await?.and_then(|image| image.id);
        id.ok_or_else(|| Error::failed(format!("Docker no longer has the image {name}")).hint("build again"))
    }

    pub(super) async fn tag(&self, image: &str, repository: &str, tag: &str) -> Result<()> {
        let options = TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        let tagged = self.engine.api.tag_image(image, Some(options)).await;
        tagged.map_err(self.engine.cannot(format!("tag {repository}:{tag}")))
    }

    /// Removes a tag, and with its last tag the image. Returns `false` if a container needs it.
    pub(super) async fn untag(&self, name: &str) -> Result<bool> {
        match if_found(self.engine.api.remove_image(name, None::<RemoveImageOptions>, None).await) {
            Err(fault) if status(&fault) == Some(409) => Ok(false),
            removed => removed.map(|_| true).map_err(self.engine.cannot(format!("remove {name}"))),
        }
    }

    /// Removes `top` and the layers beneath it, or with `None` any layer, as far as nothing holds them.
    pub(super) async fn release(&self, top: Option<&SnapshotId>, dry_run: bool) -> Result<Vec<Freed>> {
        let images = self.images(Some(names::NOTES.into())).await?;
        let mut left: BTreeMap<_, _> = images.iter().map(|image| (image.id.as_str(), image)).collect();
        let mut waiting: Vec<_> =
            left.keys().copied().filter(|id| top.is_none_or(|top| top.0 == *id)).collect();
        let parent_of = |labels: &'_ Labels| labels.get(names::PARENT).cloned().unwrap_or_default();
        let mut freed = Vec::new();
        while let Some(id) = waiting.pop() {
            let Some(&image) = left.get(id) else { continue };
            let Some(tag) = self.own_tag(image).filter(|_| image.repo_tags.len() == 1) else { continue };
            if left.values().any(|other| parent_of(&other.labels) == id) {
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
    timed_tag(kind, Timestamp::now().as_nanosecond())
}

fn timed_tag(kind: &str, nanosecond: i128) -> String {
    format!("{kind}-{nanosecond:016x}")
}

fn slot(parent: Option<&SnapshotId>, key: &Digest) -> String {
    Digest::of_fields([parent.map_or("", |parent| &parent.0), &key.to_string()]).to_string()
}
