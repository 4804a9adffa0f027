//! What a template's steps fetched, as blobs in its repository. A blob is asked for by the hash that the lock has.
//!
//! A registry collects the blobs that no manifest lists, and some take nothing but images. So each group of bodies is
//! listed as an image's layers, under a tag that is named for that list and so never moves.

use std::fs::File;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tmpl_backend::Body;
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Result};
use tmpl_base::json::to_json;
use tmpl_base::ui::count;
use tmpl_model::pin::Reference;

use super::Registry;
use crate::oci::documents::{Annotations, CONFIG, Descriptor, MANIFEST, Manifest};

const TAG: &str = "fetches-";
const BLOB: &str = "application/vnd.oci.image.layer.v1.tar";
/// Well within any service's limits on a manifest's size and on its layers.
const MAX_GROUP: usize = 100;
const AT_ONCE: usize = 8;

/// The image that lists some bodies.
struct Listing {
    tagged: Reference,
    config: Vec<u8>,
    manifest: Vec<u8>,
}

impl Registry {
    /// Returns those that neither side has.
    pub(super) async fn send_bodies(&self, template: &str, bodies: &[Body]) -> Result<Vec<Digest>> {
        self.refuse_if_down()?;
        let repository = &self.name.repository(template)?;
        let mut bodies = Vec::from_iter(bodies);
        bodies.sort_by_key(|body| body.sha256);
        bodies.dedup_by_key(|body| body.sha256);
        let mut unlisted = Vec::new();
        for group in groups(&bodies, 0) {
            if !self.client.has_image(&Listing::of(repository, group)?.tagged).await? {
                unlisted.push(group);
            }
        }
        if unlisted.is_empty() {
            return Ok(Vec::new());
        }
        self.refuse_foreign_repository(template).await?;
        let files = count(unlisted.iter().map(|group| group.len()).sum(), "fetched file");
        let task = self.context.ui.task(format!("{template}: keep {files} in {}", repository.name()));
        let sent = stream::iter(unlisted).then(|group| self.send_group(repository, group)).try_concat().await;
        task.finish(sent.is_ok());
        sent
    }

    async fn send_group(&self, repository: &Reference, group: &[&Body]) -> Result<Vec<Digest>> {
        let sent = stream::iter(group).map(|body| self.send_body(repository, body)).buffered(AT_ONCE);
        let sent: Vec<bool> = sent.try_collect().await?;
        let those =
            |wanted| group.iter().zip(&sent).filter(move |(_, sent)| **sent == wanted).map(|it| *it.0);
        let present: Vec<_> = those(true).collect();
        if !present.is_empty() {
            let Listing { tagged, config, manifest } = Listing::of(repository, &present)?;
            let blob = Descriptor::of(CONFIG, &config);
            if !self.client.has(repository, &blob, None).await? {
                self.upload_bytes(repository, &blob, &config).await?;
            }
            self.client.put_manifest(&tagged, MANIFEST, &manifest).await?;
        }
        Ok(those(false).map(|body| body.sha256).collect())
    }

    /// Returns whether the registry has it now.
    async fn send_body(&self, repository: &Reference, body: &Body) -> Result<bool> {
        let blob = Descriptor::new(BLOB, body.sha256, body.size);
        if self.client.has(repository, &blob, None).await? {
            return Ok(true);
        }
        let Some(path) = self.client.downloads().cached(body.sha256).await? else { return Ok(false) };
        let file = File::open(&path).context(|| format!("cannot read {}", path.display()))?;
        self.client.upload(repository, &blob, file).await.map(|()| true)
    }

    pub(super) async fn receive_body(
        &self,
        template: &str,
        sha256: Digest,
        size: Option<u64>,
    ) -> Result<Option<File>> {
        self.refuse_if_down()?;
        let blob = Descriptor::new(BLOB, sha256, size.unwrap_or(u64::MAX));
        self.client.download_if_present(&self.name.repository(template)?, &blob).await
    }
}

impl Listing {
    fn of(repository: &Reference, bodies: &[&Body]) -> Result<Self> {
        let digests: Vec<_> = bodies.iter().map(|body| OciDigest(body.sha256)).collect();
        // The platform of an image that is not for running, as in BuildKit's attestations.
        let config = to_json(&json!({
            "architecture": "unknown",
            "config": {},
            "history": vec![json!({}); bodies.len()],
            "os": "unknown",
            "rootfs": { "diff_ids": digests, "type": "layers" },
        }))?;
        let layers = bodies.iter().map(|body| Descriptor::new(BLOB, body.sha256, body.size)).collect();
        let manifest =
            to_json(&Manifest::image(Descriptor::of(CONFIG, &config), layers, Annotations::new()))?;
        let tagged = repository.tagged(&format!("{TAG}{}", Digest::of(&manifest)));
        Ok(Self { tagged, config, manifest })
    }
}

/// Splits sorted bodies by the bits of their hashes from `bit` on, so that a new body changes one group alone.
fn groups<'a>(bodies: &'a [&'a Body], bit: usize) -> Vec<&'a [&'a Body]> {
    if bodies.len() <= MAX_GROUP {
        return Vec::from_iter((!bodies.is_empty()).then_some(bodies));
    }
    let is_clear = |body: &&Body| {
        let digit = body.sha256.to_string().chars().nth(bit / 4).and_then(|digit| digit.to_digit(16));
        digit.is_some_and(|digit| digit & (8 >> (bit % 4)) == 0)
    };
    let (clear, set) = bodies.split_at(bodies.partition_point(is_clear));
    [groups(clear, bit + 1), groups(set, bit + 1)].concat()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_largest_lock_fits_every_registry_and_a_new_body_changes_little() {
        let repository = "registry.example.org/team/app".parse().unwrap();
        let tags = |count: u64| {
            let mut bodies =
                Vec::from_iter((0..count).map(|size| Body { sha256: Digest::of(size.to_string()), size }));
            bodies.sort_by_key(|body| body.sha256);
            let bodies = Vec::from_iter(&bodies);
            assert_eq!(groups(&bodies, 0).concat().len(), bodies.len());
            let listings =
                groups(&bodies, 0).into_iter().map(|group| Listing::of(&repository, group).unwrap());
            let small = listings.inspect(|listing| assert!(listing.manifest.len() < 20_000));
            small.map(|listing| listing.tagged.version()).collect::<BTreeSet<_>>()
        };
        let (before, after) = (tags(19_999), tags(20_000));
        assert!(after.len() < 400 && (1..=2).contains(&after.difference(&before).count()));
    }
}
