//! `tmpl doctor`'s rehearsal: what a build asks of a registry, tried with a throwaway image under one tag of its own.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indicatif::HumanBytes;
use serde_json::json;
use tmpl_backend::Finding;
use tmpl_backend::optional::Rehearsal;
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::to_json;
use tmpl_base::ui::count;
use tmpl_model::pin::Reference;

use super::Registry;
use super::entry::MAX_INDEX;
use crate::oci::documents::{CONFIG, Descriptor, INDEX, LAYER, MANIFEST, Manifest, Platform};
use crate::oci::provenance;

/// The same each time, like the image, so that a registry which deletes nothing is left with only one.
const TAG: &str = "tmpl-doctor";
/// More than a proxy's usual limit on a request, which is 1 MiB.
const BYTES: u64 = 5 << 20;

struct Trial<'a> {
    registry: &'a Registry,
    templates: Vec<&'a str>,
    /// In the first template's repository, since ECR makes no other and Docker Hub would keep one.
    tagged: Reference,
    source: Option<String>,
    findings: Vec<Finding>,
    /// The manifests that the registry may have taken, the last first.
    written: Vec<Digest>,
}

/// Each document with its bytes.
struct Sample {
    layer: (Descriptor, Vec<u8>),
    config: (Descriptor, Vec<u8>),
    image: (Descriptor, Vec<u8>),
    /// As large as the largest that a build writes.
    index: Vec<u8>,
}

impl Registry {
    /// Asks nothing of the registry yet. `None` if there is no template.
    pub fn rehearsal<'a>(
        &'a self,
        templates: Vec<&'a str>,
        source: Option<String>,
    ) -> Result<Option<Rehearsal<'a>>> {
        let Some(first) = templates.first() else { return Ok(None) };
        let tagged = self.name.repository(first)?.tagged(TAG);
        // Of each template the name, or `latest` and its two images. The first's are all read.
        let (bytes, pulls) = (HumanBytes(BYTES), 1 + 3 * templates.len());
        let cost = format!(
            "It pushes and pulls {bytes} as {tagged} and deletes that again if the registry allows it, uses up to \
             {pulls} pulls, moves no other tag, and may create the templates' repositories"
        );
        let trial =
            Trial { registry: self, templates, tagged, source, findings: Vec::new(), written: Vec::new() };
        Ok(Some(Rehearsal { cost, run: Box::pin(trial.run()) }))
    }
}

impl Trial<'_> {
    async fn run(mut self) -> Vec<Finding> {
        let interrupt = &self.registry.context.interrupt;
        if let Err(error) = interrupt.guard(Box::pin(self.steps())).await {
            self.note("rehearsal", false, Err::<(), _>(error), |()| String::new());
        }
        if !self.written.is_empty() {
            let removed = self.clean_up().await;
            self.note("clean-up", true, removed, |()| {
                "the image is deleted; its layer goes with the next garbage collection".into()
            });
        }
        self.findings
    }

    /// Goes on after a failure wherever the next step can do without it.
    async fn steps(&mut self) -> Result<()> {
        let (registry, tagged) = (self.registry, self.tagged.clone());
        let (client, sample) = (&registry.client, Sample::new(registry, self.source.as_deref())?);

        let login = client.check_login(&tagged).await;
        let told = |source: Option<String>| match source {
            Some(source) => format!("the credentials from {source} are accepted"),
            None => "none is asked for".into(),
        };
        if !self.note("login", false, login, told) {
            return Ok(());
        }
        let admitted = async {
            // A repository that has a name is not admitted again, and this one is about to be written to.
            registry.refuse_foreign_repository(self.templates[0]).await?;
            registry.admit_repositories(&self.templates).await
        };
        let (admitted, templates) = (admitted.await, count(self.templates.len(), "template"));
        if !self
            .note("repositories", false, admitted, |()| format!("this project's own or new, for {templates}"))
        {
            return Ok(());
        }

        let pushed = self.push(&sample).await;
        if !self
            .note("push", false, pushed, |()| format!("a layer of {} goes in one request", HumanBytes(BYTES)))
        {
            return Ok(());
        }
        let pulled = async {
            self.expect(sample.image.0.digest.0).await?;
            client.download(&tagged, &sample.layer.0).await
        };
        self.note("pull", false, pulled.await, |_| "the image comes back as it was".into());

        let index = Digest::of(&sample.index);
        self.written.insert(0, index);
        let taken = client.put_manifest(&tagged.pinned(index), INDEX, &sample.index).await;
        if self.note("receipts", false, taken, |()| format!("an index of {} KB is taken", MAX_INDEX / 1000)) {
            let moved = async {
                client.put_manifest(&tagged, INDEX, &sample.index).await?;
                self.expect(index).await
            };
            self.note("names", false, moved.await, |()| "a tag can move, and the move shows at once".into());
        }

        let absent = tagged.tagged(&format!("{TAG}-absent"));
        let absent = async { client.look_up(&absent).await?.seen() };
        self.note("new builds", false, absent.await, |_| {
            "a missing tag can be told from a forbidden one".into()
        });
        let listed = client.tags(&tagged).await.and_then(|tags| match tags.iter().any(|tag| tag == TAG) {
            true => Ok(()),
            false => Err(Error::failed(format!("the list lacks {tagged}"))),
        });
        let listed =
            listed.map_err(|error| error.hint("without the list, write NAME@BUILD with all 12 digits"));
        self.note("tags", true, listed, |()| "they can be listed".into());

        let cheap = client.names_digests(&tagged).await.and_then(|named| match named {
            true => Ok(client.pulls_left(&tagged)),
            false => {
                Err(Error::failed("a HEAD gives no digest, so each command fetches its manifests again")
                    .hint("let the proxy before the registry pass on Docker-Content-Digest"))
            }
        });
        self.note("pull limit", true, cheap, |left| {
            let left = left.map(|left| format!(", and {left} are left")).unwrap_or_default();
            format!("a manifest that has not changed costs no pull{left}")
        });
        Ok(())
    }

    async fn push(&mut self, sample: &Sample) -> Result<()> {
        let (registry, (image, bytes)) = (self.registry, &sample.image);
        for (blob, bytes) in [&sample.layer, &sample.config] {
            registry.upload_bytes(&self.tagged, blob, bytes).await?;
        }
        self.written.push(image.digest.0);
        registry.put_image(&self.tagged, bytes).await
    }

    async fn expect(&self, digest: Digest) -> Result<()> {
        match self.registry.client.existing(&self.tagged).await?.descriptor.digest {
            OciDigest(found) if found == digest => Ok(()),
            found => Err(Error::failed(format!("{} is {found}, not what was just written", self.tagged))
                .hint("use the registry itself, and no cache or mirror before it")),
        }
    }

    /// By the digests of its own manifests, which no build has. On some registries, deleting a tag takes whatever
    /// it stands for.
    async fn clean_up(&self) -> Result<()> {
        let client = &self.registry.client;
        let delete = async || {
            for &digest in &self.written {
                client.delete_manifest(&self.tagged.pinned(digest)).await?;
            }
            Ok::<_, Error>(())
        };
        let mut deleted = delete().await;
        // Google's deletes no manifest that has a tag.
        if deleted.is_err() && self.holds_own().await && client.delete_manifest(&self.tagged).await.is_ok() {
            deleted = delete().await;
        }
        deleted.map_err(|error| {
            Error::failed(format!("{} is left: {error}", self.tagged)).hint(
                "delete it in the registry's own interface; builds delete nothing, and do not need this",
            )
        })
    }

    async fn holds_own(&self) -> bool {
        let found = self.registry.client.existing(&self.tagged).await;
        found.is_ok_and(|found| self.written.contains(&found.descriptor.digest.0))
    }

    /// Returns whether it passed.
    fn note<T>(
        &mut self,
        subject: &str,
        optional: bool,
        outcome: Result<T>,
        seen: impl FnOnce(T) -> String,
    ) -> bool {
        let passed = outcome.is_ok();
        self.findings.push(Finding { subject: subject.into(), outcome: outcome.map(seen), optional });
        passed
    }
}

impl Sample {
    fn new(registry: &Registry, source: Option<&str>) -> Result<Self> {
        let (tar, packed) = layer().context(|| "cannot make the rehearsal's image")?;
        let layer = (Descriptor::of(LAYER, &packed), packed);
        // If this creates the repository, GHCR must link it as it would a build's.
        let (arch, mut annotations) = (registry.context.arch, provenance(source));
        let config = to_json(&json!({
            "architecture": arch,
            "os": "linux",
            "config": { "Labels": annotations },
            "rootfs": { "type": "layers", "diff_ids": [OciDigest(tar)] },
            "history": [{ "created_by": "tmpl doctor" }],
        }))?;
        let config = (Descriptor::of(CONFIG, &config), config);
        let bytes = to_json(&Manifest::image(config.0.clone(), vec![layer.0.clone()], annotations.clone()))?;
        let image = Descriptor { platform: Some(Platform::linux(arch)), ..Descriptor::of(MANIFEST, &bytes) };

        let mut index_with = |padding| {
            annotations.insert("tmpl.rehearsal".into(), "0".repeat(padding));
            to_json(&Manifest::index(image.clone(), annotations.clone()))
        };
        let padding = MAX_INDEX.saturating_sub(index_with(0)?.len());
        let index = index_with(padding)?;
        Ok(Self { layer, config, image: (image, bytes), index })
    }
}

/// The digest of a tar with one file, and that tar as a gzip stream that is no smaller.
fn layer() -> io::Result<(Digest, Vec<u8>)> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(BYTES);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    tar.append_data(&mut header, TAG, io::repeat(0).take(BYTES))?;
    let (tar, mut packed) = (tar.into_inner()?, GzEncoder::new(Vec::new(), Compression::none()));
    packed.write_all(&tar)?;
    Ok((Digest::of(&tar), packed.finish()?))
}
