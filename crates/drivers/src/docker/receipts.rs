//! Receipts and names, kept in the daemon so that a runner with an empty disk sees them.
//!
//! A receipt changes when it gains a proof and an image cannot, so each receipt is the label of an empty
//! image of its own. A template's name is the tag `ARCH` in its repository.
//!
//! Runs from several homes share a daemon and no lock. So a receipt is the merge of all of its notes, and a
//! run removes only those that it has merged: a proof cannot undo a rollback.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use bollard::models::ImageSummary;
use futures_util::future::try_join_all;
use serde_json::json;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::fs::is_hex;
use tmpl_base::json::{read_versioned, to_json};
use tmpl_model::receipt::{self, BuildHistory, Receipt};

use super::Daemon;
use super::labels::{self, Labels, tags_in};
use super::layer_transfer::LoadArchive;

const KINDS: [&str; 2] = ["receipt", "choice"];
/// How often to read again what another run is changing.
const REREADS: usize = 4;
const MOVE_PAUSE: Duration = Duration::from_millis(100);
const MOVE_TRIES: usize = 15;

/// An empty image that holds a fact about one build.
struct Note<'a> {
    name: &'a str,
    build: &'a str,
    labels: &'a Labels,
}

impl Daemon {
    pub(super) async fn read_record(&self, template: &str) -> Result<BuildHistory> {
        Ok(self.read(template).await?.1)
    }

    /// A template's notes, and the record that they make.
    async fn read(&self, template: &str) -> Result<(Vec<ImageSummary>, BuildHistory)> {
        let name = format!("{}:{}", self.names.repository(template), self.context.arch);
        let (mut notes, mut named) = tokio::try_join!(self.notes_of(template), self.behind(&name))?;
        let mut builds = self.builds_in(&notes, template, named.as_deref()).await?;
        if named.is_none() && builds.iter().any(|build| build.published_at.is_some()) {
            named = self.once_moved(template, &name).await?;
        }
        // A build has its note before it gets the name, but the notes may have been read before both.
        if named.as_ref().is_some_and(|image| builds.iter().all(|it| it.snapshot.0 != *image)) {
            notes = self.notes_of(template).await?;
            named = self.behind(&name).await?.or(named);
            builds = self.builds_in(&notes, template, named.as_deref()).await?;
        }

        let named = || builds.iter().filter(|it| Some(&it.snapshot.0) == named.as_ref());
        let choices = self.notes(&notes, "choice", template);
        let chosen = choices.iter().find_map(|note| named().find(|it| it.build.as_str() == note.build));
        // A build made later from the same cached layers does not take over the name by itself.
        let published = chosen.or_else(|| named().min_by_key(|it| it.age())).map(|it| it.build.clone());
        Ok((notes, BuildHistory::new(builds, published)))
    }

    /// The image behind a name that was missing. The containerd store moves a tag by removing it and making it
    /// again, so it is waited for if `latest` is there, which moves just before.
    async fn once_moved(&self, template: &str, name: &str) -> Result<Option<String>> {
        let facts = self.engine.facts().await?;
        if !facts.has_containerd_store() {
            return Ok(None);
        }
        let latest = format!("{}:latest", self.names.repository(template));
        for _ in 0..MOVE_TRIES {
            let may_come = facts.runs(self.context.arch) && self.behind(&latest).await?.is_some();
            match self.behind(name).await? {
                None if may_come => tokio::time::sleep(MOVE_PAUSE).await,
                named => return Ok(named),
            }
        }
        Ok(None)
    }

    /// May include other templates' notes.
    async fn notes_of(&self, template: &str) -> Result<Vec<ImageSummary>> {
        self.list_notes(KINDS.iter().flat_map(|kind| self.names.about(kind, template)).collect()).await
    }

    async fn list_notes(&self, patterns: Vec<String>) -> Result<Vec<ImageSummary>> {
        let mut images = self.images_matching(patterns.clone()).await?;
        // The containerd store lists a note that is replaced meanwhile with no labels, and not the new one.
        for _ in 0..REREADS {
            if images.iter().all(|image| !image.labels.is_empty()) {
                break;
            }
            images = self.images_matching(patterns.clone()).await?;
        }
        images.retain(|image| self.names.owns(&image.labels));
        Ok(images)
    }

    /// Each build's notes, merged.
    fn receipts_in(&self, images: &[ImageSummary], template: &str) -> Result<Vec<Receipt>> {
        let mut builds: Vec<Receipt> = Vec::new();
        for note in self.notes(images, "receipt", template) {
            let text = note.labels.get(labels::RECEIPT).map_or(&[][..], String::as_bytes);
            match read_versioned::<Receipt>(text, receipt::FORMAT, &format!("the receipt {}", note.name)) {
                Err(damaged) if damaged.is_lost() => {
                    self.context
                        .ui
                        .warn(format!("{damaged}; its build is ignored, and `docker rmi` removes it"));
                }
                Err(error) => return Err(error),
                Ok(receipt) => match builds.iter_mut().find(|newer| newer.build == receipt.build) {
                    Some(newer) => newer.merge(&receipt),
                    None => builds.push(receipt),
                },
            }
        }
        Ok(builds)
    }

    /// Those of this architecture whose images are there, as `named` is known to be.
    async fn builds_in(
        &self,
        notes: &[ImageSummary],
        template: &str,
        named: Option<&str>,
    ) -> Result<Vec<Receipt>> {
        // No other store has descriptors, and to ask the daemon takes longer than all of this.
        let on_containerd = notes.iter().any(|note| note.descriptor.is_some());
        let if_there = async |receipt: Receipt| {
            let image = receipt.snapshot.0.as_str();
            let is_there = named == Some(image) || self.has_image(image, on_containerd).await?;
            Ok::<_, Error>(is_there.then_some(receipt))
        };
        let receipts = self.receipts_in(notes, template)?.into_iter();
        let builds = try_join_all(receipts.filter(|it| it.arch == self.context.arch).map(if_there)).await?;
        Ok(builds.into_iter().flatten().collect())
    }

    pub(super) async fn write_receipt(&self, receipt: &Receipt) -> Result<()> {
        let repository = self.names.repository(&receipt.template);
        self.tag(&receipt.snapshot.0, &repository, receipt.build.as_str()).await?;
        let (images, mut merged) = (self.notes_of(&receipt.template).await?, receipt.clone());
        let stored = self.receipts_in(&images, &receipt.template)?;
        stored.iter().filter(|stored| stored.build == receipt.build).for_each(|stored| merged.merge(stored));
        let text = String::from_utf8_lossy(&to_json(&merged)?).into_owned();
        self.write_note(&images, "receipt", receipt, text).await
    }

    pub(super) async fn move_name(&self, receipt: &Receipt) -> Result<()> {
        let (images, BuildHistory { builds, .. }) = self.read(&receipt.template).await?;
        if builds.iter().any(|other| other.snapshot == receipt.snapshot && other.build != receipt.build) {
            self.write_note(&images, "choice", receipt, String::new()).await?;
        }
        // `latest` is what a plain `docker run` gets. The name itself moves last.
        let native = self.engine.facts().await?.runs(receipt.arch).then(|| "latest".to_owned());
        for tag in
            [Some(receipt.fingerprint.to_string()), native, Some(receipt.arch.to_string())].iter().flatten()
        {
            self.tag(&receipt.snapshot.0, &self.names.repository(&receipt.template), tag).await?;
        }
        Ok(())
    }

    /// A run from another home may give the build the name at any moment. It writes a note first and then moves
    /// the name, and this removes neither the name's tags nor a note that it has not seen. So that run either
    /// finds the image gone, and fails, or ends with a whole build.
    pub(super) async fn remove_build(&self, receipt: &Receipt) -> Result<()> {
        let (images, record) = self.read(&receipt.template).await?;
        let repository = self.names.repository(&receipt.template);
        let taken_up = |now: &Receipt| record.is_named(now) || now.published_at != receipt.published_at;
        if record.build(&receipt.build).is_some_and(taken_up) {
            return Ok(());
        }
        let others = || record.builds.iter().filter(|other| other.build != receipt.build);
        let shared = others().any(|other| other.snapshot == receipt.snapshot);
        let (tags, mut removed) = (self.tags_of(&receipt.snapshot.0).await?, Vec::new());
        for tag in tags_in(&tags, &repository) {
            if tag == receipt.build.as_str() || (!shared && is_hex(tag, 64)) {
                self.untag(&format!("{repository}:{tag}")).await?;
                removed.push(tag);
            }
        }
        self.release(Some(&receipt.snapshot), false).await?;
        // Last, so that a run that is cut short leaves no image that nothing knows of.
        for kind in ["choice", "receipt"] {
            self.remove_notes(&images, kind, receipt).await?;
        }
        if self.read_record(&receipt.template).await?.build(&receipt.build).is_some() {
            for tag in removed {
                self.tag(&receipt.snapshot.0, &repository, tag).await?;
            }
        }
        Ok(())
    }

    /// Removes the notes of builds whose images have lost every tag of their template, as by `docker rmi`.
    pub(super) async fn remove_stray_notes(&self) -> Result<()> {
        let patterns = KINDS.iter().map(|kind| self.names.all_of(kind)).chain([self.names.all_builds()]);
        let images = self.list_notes(patterns.collect()).await?;
        let templates: BTreeSet<_> = images.iter().filter_map(|it| it.labels.get(labels::TEMPLATE)).collect();
        for template in templates {
            let repository = self.names.repository(template);
            let receipts = self.receipts_in(&images, template)?;
            // An image may be shared by several builds, so only its own tag or the name speaks for one.
            let speaks_for = |build: &str, image: &ImageSummary| {
                let named =
                    receipts.iter().find(|it| it.build.as_str() == build && it.snapshot.0 == image.id);
                let name = named.map(|receipt| receipt.arch.to_string());
                tags_in(&image.repo_tags, &repository).any(|tag| tag == build || Some(tag) == name.as_deref())
            };
            for note in KINDS.iter().flat_map(|kind| self.notes(&images, kind, template)) {
                if !images.iter().any(|image| speaks_for(note.build, image)) {
                    self.untag(note.name).await?;
                }
            }
        }
        Ok(())
    }

    /// Newest first.
    fn notes<'a>(&self, images: &'a [ImageSummary], kind: &str, template: &str) -> Vec<Note<'a>> {
        let prefix = format!("{}:{kind}-", self.names.store());
        let note = |ImageSummary { labels, repo_tags, .. }: &'a ImageSummary| {
            labels.get(labels::TEMPLATE).filter(|name| *name == template)?;
            let name = repo_tags.iter().find(|tag| tag.starts_with(&prefix))?;
            Some(Note { name, build: labels.get(labels::BUILD)?, labels })
        };
        let mut notes: Vec<_> = images.iter().filter_map(note).collect();
        notes.sort_by_key(|note| Reverse(note.name));
        notes
    }

    /// Adds a note, and then removes those of that kind that the build has among `images`.
    async fn write_note(
        &self,
        images: &[ImageSummary],
        kind: &str,
        receipt: &Receipt,
        text: String,
    ) -> Result<()> {
        self.engine.facts().await?;
        let name = format!("{}:{}", self.names.store(), self.tag_after(images, kind, &receipt.template));
        let labels = self.names.labels([
            (labels::TEMPLATE, receipt.template.clone()),
            (labels::BUILD, receipt.build.to_string()),
            (labels::RECEIPT, text),
        ]);
        // Some stores refuse an image with no layer at all.
        let layer = [0; 1024];
        let config = to_json(&json!({
            "os": "linux",
            "architecture": receipt.arch,
            "created": jiff::Timestamp::now(),
            "config": { "Labels": labels },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", Digest::of(layer))] },
        }))?;
        let mut load_archive = LoadArchive::new(self.context.home.spool()?)?;
        load_archive.layer(layer.len() as u64, layer.as_slice())?;
        self.send(load_archive.finish(&name, &config)?, &name, "the receipt").await?;
        self.remove_notes(images, kind, receipt).await
    }

    async fn remove_notes(&self, images: &[ImageSummary], kind: &str, of: &Receipt) -> Result<()> {
        for note in self.notes(images, kind, &of.template) {
            if note.build == of.build.as_str() {
                self.untag(note.name).await?;
            }
        }
        Ok(())
    }
}
