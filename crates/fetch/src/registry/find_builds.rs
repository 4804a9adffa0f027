//! Finds builds by their tags. A retention rule may have deleted any tag or image, and the name must outlive that.

use futures_util::{StreamExt, TryStreamExt, stream};
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::Reference;
use tmpl_model::receipt::{BuildId, Receipt};

use super::entry::lasting_receipt;
use super::{Entry, MAX_MATCHES, PROOFS, Registry, SPARE};
use crate::oci::documents::{Descriptor, Platform};

impl Registry {
    pub(super) async fn builds_from(
        &self,
        repository: &Reference,
        start: &str,
        most: usize,
    ) -> Result<Vec<BuildId>> {
        if let Ok(whole) = BuildId::try_from(start.to_owned()) {
            return Ok(vec![whole]);
        }
        let (tags, prefix) = (self.client.tags(repository).await?, self.build_tag(""));
        let ids = tags.iter().filter_map(|tag| tag.strip_prefix(&prefix)).filter(|id| id.starts_with(start));
        Ok(ids.filter_map(|id| id.to_owned().try_into().ok()).take(most).collect())
    }

    /// Those that can still be used, and those whose rollback must still hold.
    pub(super) async fn entries(&self, repository: &Reference, builds: &[BuildId]) -> Result<Vec<Entry>> {
        let reads = stream::iter(builds).map(async |build| match self.entry(repository, build).await? {
            Some(entry) if entry.receipt.rejected => Ok(Some(entry)),
            entry => self.if_whole(repository, entry).await,
        });
        let found: Vec<_> = reads.buffered(MAX_MATCHES).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// A rule for untagged images leaves the index that lists one.
    pub(super) async fn if_whole(
        &self,
        repository: &Reference,
        entry: Option<Entry>,
    ) -> Result<Option<Entry>> {
        let Some(entry) = entry else { return Ok(None) };
        Ok(self.client.has_image(&repository.pinned(entry.image.digest.0)).await?.then_some(entry))
    }

    pub(super) async fn entry(&self, repository: &Reference, build: &BuildId) -> Result<Option<Entry>> {
        let own = self.build_tag(build.as_str());
        let copy = async |tag: &str| {
            let (tagged, found) = (repository.tagged(tag), self.under(repository, tag).await?);
            found.map(|entry| self.if_of(&tagged, entry, build)).transpose()
        };
        let proofs = own.clone() + PROOFS;
        let (entry, later) = tokio::try_join!(copy(&own), copy(&proofs))?;
        let entry = match entry {
            None => Box::pin(self.by_the_name(repository, build)).await?,
            entry => entry,
        };
        Ok(entry.map(|entry| later.iter().fold(entry, |entry, later| entry.with_proofs(&later.receipt))))
    }

    /// The published build, without its own tag: from the name's spare copy, or else from the image alone.
    async fn by_the_name(&self, repository: &Reference, build: &BuildId) -> Result<Option<Entry>> {
        let (arch, name) = (self.context.arch, self.name_tag(self.context.arch));
        let named =
            self.labelled_image(repository, &name).await?.filter(|(_, labels)| labels.build == *build);
        let Some((image, _)) = named else { return Ok(None) };
        let spare = self.under(repository, &(name.clone() + SPARE)).await?;
        let entry = match spare.filter(|spare| spare.image.digest == image.digest) {
            Some(spare) => spare,
            None => {
                let receipt = lasting_receipt(&self.client, &repository.pinned(image.digest.0), arch).await?;
                Entry::new(&receipt, Descriptor { platform: Some(Platform::linux(arch)), ..image })
            }
        };
        self.if_of(&repository.tagged(&name), Entry { is_untagged: true, ..entry }, build).map(Some)
    }

    async fn under(&self, repository: &Reference, tag: &str) -> Result<Option<Entry>> {
        let tagged = repository.tagged(tag);
        let Some(found) = self.look_up(&tagged).await? else { return Ok(None) };
        Entry::decode(&self.client, &tagged, found.manifest, self.context.arch).await
    }

    fn if_of(&self, tagged: &Reference, entry: Entry, build: &BuildId) -> Result<Entry> {
        let Receipt { project, template, backend, arch, .. } = &entry.receipt;
        let ours = *project == self.context.project && *backend == self.kind && *arch == self.context.arch;
        let is_at_home = self.name.repository(template).is_ok_and(|home| home.name() == tagged.name());
        if !ours || !is_at_home || entry.receipt.build != *build {
            return Err(Error::failed(format!("{tagged} holds the receipt of another build"))
                .hint("delete that tag in the registry"));
        }
        Ok(entry)
    }
}
