//! A base in a registry: pinning it, and getting its layers.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use tmpl_backend::IncomingLayer;
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_base::target::Arch;
use tmpl_base::ui::Ui;
use tmpl_model::pin::{Bootstrap, Distribution, OciPin, Reference};

use super::Client;
use super::blob::{copy, expand, in_background};
use super::client::other_platform;
use super::config::ConfigFile;
use super::documents::{Descriptor, Manifest};
use super::layer::Flat;
use crate::net::Downloads;

const DOWNLOADS: usize = 3;

pub struct Bases<'a> {
    client: Client,
    downloads: &'a Downloads,
    home: &'a Home,
    arch: Arch,
}

/// An image whose layers have yet to be fetched.
pub struct RemoteImage<'a> {
    pub config: Vec<u8>,
    pub layers: Vec<Box<dyn IncomingLayer + 'a>>,
}

struct BaseLayer<'a> {
    bases: &'a Bases<'a>,
    repository: Reference,
    blob: Descriptor,
    diff_id: Digest,
}

impl<'a> Bases<'a> {
    pub fn new(downloads: &'a Downloads, home: &'a Home, ui: &Ui, arch: Arch) -> Self {
        Self { client: Client::for_bases(home, ui, downloads), downloads, home, arch }
    }

    /// Pins what the name stands for now, for every architecture that it has.
    pub async fn pin(&self, reference: &Reference) -> Result<OciPin> {
        let top = self.client.existing(reference).await?;
        let chosen = self.client.choose(reference, &top.manifest, self.arch).await?;
        let image = chosen.map_err(|has| other_platform(reference, self.arch, &has))?;
        let mut pin = OciPin {
            reference: reference.to_string(),
            digest: top.descriptor.digest,
            daemon: false,
            detect_apt: false,
            env: [(self.arch, image.config.env())].into(),
            onbuild: Default::default(),
        };
        pin.set_triggers(self.arch, image.config.triggers());
        for arch in [Arch::Amd64, Arch::Arm64].into_iter().filter(|arch| *arch != self.arch) {
            if let Ok(other) = self.client.choose(reference, &top.manifest, arch).await? {
                pin.env.insert(arch, other.config.env());
                pin.set_triggers(arch, other.config.triggers());
            }
        }
        Ok(pin)
    }

    pub async fn has(&self, pinned: &Reference) -> Result<bool> {
        self.client.has_image(pinned).await
    }

    pub async fn offer(&self, pinned: &Reference) -> Result<RemoteImage<'_>> {
        let image = self.client.image(pinned, self.arch).await?;
        let layer = |(blob, diff_id)| {
            Box::new(BaseLayer { bases: self, repository: pinned.clone(), blob, diff_id }) as _
        };
        Ok(RemoteImage { config: image.config_bytes, layers: image.layers.into_iter().map(layer).collect() })
    }

    /// The file system that an image shows, and its configuration.
    pub async fn root(&self, pinned: &Reference) -> Result<(Flat, ConfigFile)> {
        let image = self.client.image(pinned, self.arch).await?;
        let fetch = async |(blob, diff_id)| self.tar(pinned, &blob, diff_id).await;
        let add = async |mut flat: Flat, tar| in_background(move || flat.add(tar).map(|()| flat)).await;
        let tars = stream::iter(image.layers).map(fetch).buffered(DOWNLOADS);
        Ok((tars.try_fold(Flat::default(), add).await?, image.config))
    }

    /// Brings an image to hand without unpacking it, and returns why each part that cannot be had cannot.
    pub async fn gather(&self, pinned: &Reference) -> Vec<Error> {
        let image = match self.client.image(pinned, self.arch).await {
            Ok(image) => image,
            Err(error) => return vec![error],
        };
        let fetched =
            stream::iter(&image.layers).map(|(blob, _)| self.blob(pinned, blob)).buffered(DOWNLOADS);
        fetched.filter_map(async |fetched| fetched.err()).collect().await
    }

    /// The manifests that the cache has of an image, for any architecture, and the blobs that they list.
    pub async fn cached_parts(&self, image: Digest) -> Result<BTreeSet<Digest>> {
        let (mut parts, mut pending) = (BTreeSet::new(), vec![image]);
        while let Some(digest) = pending.pop() {
            let Some(path) = self.downloads.cached(digest).await? else { continue };
            let file = File::open(&path).context(|| format!("cannot read {}", path.display()))?;
            if parts.insert(digest)
                && let Ok(manifest) = serde_json::from_reader::<_, Manifest>(BufReader::new(file))
            {
                parts.extend(manifest.layers.iter().chain(&manifest.config).map(|blob| blob.digest.0));
                pending.extend(manifest.manifests.iter().map(|listed| listed.digest.0));
            }
        }
        Ok(parts)
    }

    /// Through the cache of downloads, since locking reads the layers and building reads them again.
    async fn blob(&self, repository: &Reference, blob: &Descriptor) -> Result<PathBuf> {
        let OciDigest(digest) = blob.digest;
        match self.downloads.cached(digest).await? {
            Some(path) => Ok(path),
            None if self.downloads.is_offline() => Err(self
                .downloads
                .lacks(&format!("the layer {} of {}", digest.short(), repository.name()), digest)),
            None => {
                let file = self.client.download(repository, blob).await?;
                self.downloads.derive("a layer", digest, |cached| copy(file, cached)).await
            }
        }
    }

    async fn tar(&self, repository: &Reference, blob: &Descriptor, diff_id: Digest) -> Result<File> {
        let path = self.blob(repository, blob).await?;
        expand(File::open(&path).context(|| format!("cannot read {}", path.display()))?, diff_id, self.home)
            .await
    }
}

#[async_trait(?Send)]
impl IncomingLayer for BaseLayer<'_> {
    fn diff_id(&self) -> Digest {
        self.diff_id
    }

    async fn fetch(&self) -> Result<File> {
        let tar = self.bases.tar(&self.repository, &self.blob, self.diff_id).await?;
        in_background(move || super::layer::vet(&tar).map(|()| tar)).await
    }
}

/// The archive of a Debian or Ubuntu image that has apt, with the suites that its sources add.
pub fn apt_archive(root: &Flat) -> Option<Bootstrap> {
    let read = |path: &str| {
        let mut text = String::new();
        root.open(path)?.take(1 << 20).read_to_string(&mut text).ok().map(|_| text)
    };
    root.open("usr/bin/apt-get")?;
    let release = read("etc/os-release").or_else(|| read("usr/lib/os-release"))?;
    let value =
        |key| release.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().trim_matches(['"', '\''])));
    let distribution = Distribution::named(value("ID=")?)?;

    let sources: Vec<_> = root.names("etc/apt/sources.list").filter_map(read).collect();
    let lines = sources.iter().flat_map(|text| text.lines()).filter_map(|line| line.split('#').next());
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    // An image of `sid` or `stable` has a code name that its sources do not use.
    let named = value("VERSION_CODENAME=");
    let mut suites = named.iter().chain(distribution.rolling).chain(&["stable", "testing", "oldstable"]);
    let suite = suites.find(|suite| words.contains(suite)).copied().or(named)?;
    let backports = format!("{suite}-backports");
    let extra: Vec<_> = words.contains(&backports.as_str()).then_some(backports).into_iter().collect();
    let settings =
        serde_json::json!({ "distribution": distribution.name, "suite": suite, "extra_suites": extra });
    serde_json::from_value(settings).ok()
}
