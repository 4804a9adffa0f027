//! A registry as the store that a project's runners share. Each template has a repository, whose tags
//! are a stored format:
//!
//! - `BACKEND-ARCH` is the name: the published image. It moves last.
//! - `BACKEND-ARCH.receipt` is a spare copy of that build's `Entry`, for when a retention rule takes the next.
//! - `BACKEND-ARCH-BUILD` is a build's `Entry`: its receipt, and the way to its image.
//! - `BACKEND-ARCH-BUILD.proofs` is a copy of that, of which only the proofs count. A registry cannot compare
//!   and swap, so a check that wrote to the entry itself could undo a rollback.
//! - `FINGERPRINT` is the image last pushed for that recipe.
//! - `fetches-DIGEST` lists some of the files that its steps fetched, so that the registry keeps them.
//! - `latest` lists the published images of each architecture, for people.
//!
//! Only builds that have passed their checks arrive here, and tmpl deletes nothing.

mod bodies;
mod entry;
mod find_builds;
mod new_repositories;
mod rehearsal;
mod tag_ownership;
mod transfer;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::rc::Rc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tmpl_backend::optional::Layers;
use tmpl_backend::timeout::{announced, within};
use tmpl_backend::{BackendContext, Body, Catalog, Change, Query, Remote};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::json::to_json;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_model::pin::Reference;
use tmpl_model::project::RegistryName;
use tmpl_model::receipt::{BuildHistory, BuildId, MAX_EARLIER, Receipt, SnapshotId};

use crate::oci::documents::{Descriptor, INDEX, MANIFEST, Manifest, Platform};
use crate::oci::{Client, provenance};
use entry::Entry;

const LATEST: &str = "latest";
const PROOFS: &str = ".proofs";
const SPARE: &str = ".receipt";
/// Of the builds that begin with some digits. More would only make a longer error.
const MAX_MATCHES: usize = 8;
/// How long a command that can do without the registry waits for it, in all.
const HURRY: Duration = Duration::from_secs(15);

pub struct Registry {
    name: RegistryName,
    kind: BackendKind,
    context: BackendContext,
    /// The backend's.
    layers: Rc<dyn Layers>,
    client: Client,
    /// Of the builds that this run has met.
    images: RefCell<BTreeMap<BuildId, Reference>>,
    /// Why it could not be read. Its retries are then not waited for again.
    down: OnceCell<Error>,
    /// What is left of `HURRY`, once there is one.
    time_left: Cell<Option<Duration>>,
    /// The repositories that were denied whole and are taken for new ones, each with its denial.
    hidden: RefCell<HashMap<String, Error>>,
}

impl Registry {
    pub fn new(
        name: RegistryName,
        kind: BackendKind,
        layers: Rc<dyn Layers>,
        context: BackendContext,
    ) -> Self {
        let client = Client::new(&context.home, &context.ui);
        let (images, down, time_left, hidden) = Default::default();
        Self { name, kind, context, layers, client, images, down, time_left, hidden }
    }

    fn refuse_if_down(&self) -> Result<()> {
        self.down.get().cloned().map_or(Ok(()), Err)
    }

    /// Reads manifests alone.
    async fn read_record(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        self.refuse_if_down()?;
        let repository = self.name.repository(template)?;
        let read = async {
            let published = self.labelled_image(&repository, &self.name_tag(self.context.arch)).await?;
            let named = match published {
                Some((_, labels)) => Vec::from_iter(self.entry(&repository, &labels.build).await?),
                None if self.denial(template).is_some() => return Ok(BuildHistory::default()),
                None => Vec::new(),
            };
            let mut wanted = match (query.fingerprint, query.build) {
                (None, None) => Vec::new(),
                (Some(fingerprint), _) => {
                    let found = self.labelled_image(&repository, &fingerprint.to_string()).await?;
                    let upgraded = named.iter().any(|entry| entry.receipt.manifest.is_of_another_scheme());
                    match found {
                        // No fingerprint leads to a build that was rolled back from before an upgrade.
                        None if upgraded => self.builds_from(&repository, "", usize::MAX).await?,
                        found => found.map(|(_, labels)| labels.build).into_iter().collect(),
                    }
                }
                (None, Some(start)) => self.builds_from(&repository, start, MAX_MATCHES).await?,
            };
            wanted.extend(named.iter().filter_map(|entry| entry.earlier.first()).chain(query.known).cloned());
            wanted.retain(|build| named.iter().all(|entry| entry.receipt.build != *build));
            wanted.sort();
            wanted.dedup();
            let published = named.first().map(|entry| entry.receipt.build.clone());
            let others = self.entries(&repository, &wanted).await?;
            self.record_of(named.into_iter().chain(others), published)
        };
        let (what, started) = (format!("the registry {}", repository.host), Instant::now());
        let late = |_| {
            Error::failed(format!("{what} did not answer within {} s", HURRY.as_secs()))
                .hint("try again later, or do without it with `--registry off`")
        };
        let read = within(self.time_left.get().unwrap_or(Duration::MAX), Box::pin(read), late);
        let record = announced(&self.context.ui, what.clone(), read).await;
        self.time_left.set(self.time_left.get().map(|left| left.saturating_sub(started.elapsed())));
        record.inspect_err(|error| _ = self.down.set(error.clone()))
    }

    fn record_of(
        &self,
        entries: impl Iterator<Item = Entry>,
        published: Option<BuildId>,
    ) -> Result<BuildHistory> {
        let (mut builds, mut succession) = (Vec::new(), None);
        for entry in entries {
            self.note_image(&entry)?;
            // One that was read from its image alone has no time, and no list.
            let is_bare = entry.is_untagged && entry.receipt.published_at.is_none();
            if published.as_ref() == Some(&entry.receipt.build) && !is_bare {
                succession = Some(entry.earlier);
            }
            builds.push(entry.receipt);
        }
        Ok(BuildHistory { succession, ..BuildHistory::new(builds, published) })
    }

    fn note_image(&self, Entry { receipt, image, .. }: &Entry) -> Result<()> {
        let reference = self.name.repository(&receipt.template)?.pinned(image.digest.0);
        self.images.borrow_mut().insert(receipt.build.clone(), reference);
        Ok(())
    }

    /// Sends what the registry lacks of a proved build, and leaves the name alone. Returns its image.
    async fn share(&self, receipt: &Receipt) -> Result<Entry> {
        if let Some(entry) = self.add_proofs(receipt).await? {
            return Ok(entry);
        }
        let repository = self.name.repository(&receipt.template)?;
        self.refuse_foreign_repository(&receipt.template).await?;
        let new = self.uploaded(&repository, receipt).await?;
        self.write(&repository, "", None, &new).await.map(|()| new)
    }

    /// Passes on a build's new proofs. `None` if the registry does not have that build.
    async fn add_proofs(&self, receipt: &Receipt) -> Result<Option<Entry>> {
        self.refuse_if_down()?;
        let repository = self.name.repository(&receipt.template)?;
        let old = self.entry(&repository, &receipt.build).await?;
        let Some(old) = self.if_whole(&repository, old).await? else { return Ok(None) };
        let new = old.clone().with_proofs(receipt);
        self.write(&repository, PROOFS, Some(&old), &new).await.map(|()| Some(new))
    }

    /// Passes on that a build was rolled back from, if the registry has it.
    async fn reject(&self, receipt: &Receipt) -> Result<()> {
        let repository = self.name.repository(&receipt.template)?;
        let Some(old) = self.entry(&repository, &receipt.build).await? else { return Ok(()) };
        self.write(&repository, "", Some(&old), &old.clone().amended(receipt)).await
    }

    /// Shares a build, and then gives it the name.
    async fn move_name(&self, receipt: &Receipt) -> Result<Entry> {
        let (repository, arch) = (self.name.repository(&receipt.template)?, self.context.arch);
        let old = self.if_whole(&repository, self.entry(&repository, &receipt.build).await?).await?;
        self.refuse_foreign_repository(&receipt.template).await?;
        let mut new = match old.clone() {
            Some(old) => old.amended(receipt),
            None => self.uploaded(&repository, receipt).await?,
        };
        if let Some((_, before)) = self.labelled_image(&repository, &self.name_tag(arch)).await?
            && let Some(before) = self.entry(&repository, &before.build).await?
        {
            // Once the name has moved, a rollback could not find it.
            if before.is_untagged {
                self.write(&repository, "", None, &before).await?;
            }
            let Entry { receipt: before, earlier, .. } = before;
            let line = (!before.rejected).then_some(before.build).into_iter().chain(earlier);
            new.earlier = line.filter(|build| *build != receipt.build).take(MAX_EARLIER).collect();
        }
        self.write(&repository, "", old.as_ref(), &new).await?;
        let spare = repository.tagged(&(self.name_tag(arch) + SPARE));
        self.client.put_manifest(&spare, INDEX, &new.encode()?).await?;

        let mut latest = Manifest::index(new.image.clone(), provenance(receipt.source.as_deref()));
        for &other in Arch::ALL.iter().filter(|&&other| other != arch) {
            let found = self.labelled_image(&repository, &self.name_tag(other)).await?;
            let platform = Some(Platform::linux(other));
            latest.manifests.extend(found.map(|(image, _)| Descriptor { platform, ..image }));
        }
        let image = self.client.existing(&repository.pinned(new.image.digest.0)).await?.bytes;
        // People run `latest` as a container, which a disk is not.
        if self.layers.are_an_image() {
            self.client.put_manifest(&repository.tagged(LATEST), INDEX, &to_json(&latest)?).await?;
        }
        self.client.put_manifest(&repository.tagged(&self.name_tag(arch)), MANIFEST, &image).await?;
        Ok(new)
    }

    fn name_tag(&self, arch: Arch) -> String {
        format!("{}-{arch}", self.kind)
    }

    fn build_tag(&self, build: &str) -> String {
        format!("{}-{build}", self.name_tag(self.context.arch))
    }

    async fn uploaded(&self, repository: &Reference, receipt: &Receipt) -> Result<Entry> {
        if !receipt.is_here() {
            let Receipt { template, build, .. } = receipt;
            return Err(Error::failed(format!(
                "{} no longer has the image of build {build}",
                repository.name()
            ))
            .hint(format!("run `tmpl push {template}@{build}` on a machine that has it, or build anew")));
        }
        // Another project may have pushed the same recipe here without publishing it.
        self.labelled_image(repository, &receipt.fingerprint.to_string()).await?;
        Ok(Entry::new(receipt, self.upload(repository, receipt).await?))
    }

    /// Writes nothing if nothing is new, so that a user who may only read can still adopt.
    async fn write(
        &self,
        repository: &Reference,
        suffix: &str,
        old: Option<&Entry>,
        new: &Entry,
    ) -> Result<()> {
        let bytes = new.encode()?;
        if old.map(Entry::encode).transpose()?.is_some_and(|old| old == bytes) {
            return Ok(());
        }
        let tag = repository.tagged(&(self.build_tag(new.receipt.build.as_str()) + suffix));
        self.client.put_manifest(&tag, INDEX, &bytes).await
    }
}

#[async_trait(?Send)]
impl Catalog for Registry {
    async fn read(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        self.context.interrupt.guard(self.read_record(template, query)).await
    }

    async fn store(&self, receipt: &Receipt, change: Change) -> Result<()> {
        let interrupt = &self.context.interrupt;
        match change {
            Change::Added => self.note_image(&interrupt.guard(self.share(receipt)).await?),
            Change::Checked => interrupt.guard(self.add_proofs(receipt)).await.map(drop),
            Change::RolledBack => interrupt.guard(self.reject(receipt)).await,
        }
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.note_image(&self.context.interrupt.guard(self.move_name(receipt)).await?)
    }

    /// Other runners may stand on any build, so what goes is for the registry's retention rules to say.
    async fn forget(&self, _: &Receipt) -> Result<()> {
        Ok(())
    }
}

#[async_trait(?Send)]
impl Remote for Registry {
    async fn admit(&self, templates: &[&str]) -> Result<()> {
        self.context.interrupt.guard(self.admit_repositories(templates)).await
    }

    async fn refuse_foreign(&self, template: &str) -> Result<()> {
        self.context.interrupt.guard(self.refuse_foreign_repository(template)).await
    }

    async fn pull(&self, receipt: &Receipt) -> Result<SnapshotId> {
        self.context.interrupt.guard(self.download(receipt)).await
    }

    async fn store_bodies(&self, template: &str, bodies: &[Body]) -> Result<Vec<Digest>> {
        self.context.interrupt.guard(self.send_bodies(template, bodies)).await
    }

    async fn fetch_body(&self, template: &str, sha256: Digest, size: Option<u64>) -> Result<Option<File>> {
        self.context.interrupt.guard(self.receive_body(template, sha256, size)).await
    }

    fn reference(&self, build: &BuildId) -> Option<String> {
        self.images.borrow().get(build).map(Reference::to_string)
    }

    fn set_hurry(&self, hurry: bool) {
        self.time_left.set(hurry.then_some(HURRY));
    }

    fn denial(&self, template: &str) -> Option<Error> {
        self.hidden.borrow().get(&self.name.repository(template).ok()?.repository).cloned()
    }
}
