//! An image with the key `oci`: pinning it, and making a root file system of it.

use std::fs::File;
use std::io::{Read, Seek};

use futures_util::{StreamExt, TryStreamExt, stream};

use super::blob::{copy, expand, in_background};
use super::client::{Image, other_platform};
use super::documents::{Descriptor, Sha};
use super::layer::Flat;
use super::{Client, Reference};
use crate::apt::Archives;
use crate::error::{Context, Error, Kind, Result};
use crate::home::Home;
use crate::net::Downloads;
use crate::pin::{AptChoice, Bootstrap, Distribution, Lock, OciPin, OciSource};
use crate::target::Arch;
use crate::ui::Ui;

const DOWNLOADS: usize = 3;

pub struct Bases<'a> {
    client: Client,
    downloads: &'a Downloads,
    home: &'a Home,
    arch: Arch,
}

impl<'a> Bases<'a> {
    pub fn new(downloads: &'a Downloads, home: &'a Home, ui: &Ui, arch: Arch) -> Self {
        Self { client: Client::new(home, ui), downloads, home, arch }
    }

    /// Pins what the name stands for now, for every architecture that it has.
    pub async fn lock(&self, source: &OciSource, archives: &Archives) -> Result<Lock> {
        let top = self.client.existing(&source.reference).await?;
        let chosen = self.client.choose(&source.reference, &top.manifest, self.arch).await?;
        let image = chosen.map_err(|has| other_platform(&source.reference, self.arch, &has))?;
        let mut pin = OciPin {
            reference: source.reference.to_string(),
            digest: top.descriptor.digest,
            detect_apt: source.apt == AptChoice::Detect,
            env: [(self.arch, image.config.env())].into(),
        };
        for arch in [Arch::Amd64, Arch::Arm64].into_iter().filter(|arch| *arch != self.arch) {
            if let Ok(other) = self.client.choose(&source.reference, &top.manifest, arch).await? {
                pin.env.insert(arch, other.config.env());
            }
        }
        let archive = match &source.apt {
            AptChoice::Detect => apt_archive(&self.flatten(&source.reference, image).await?),
            AptChoice::Given(archive) => Some(Bootstrap::clone(archive)),
            AptChoice::None => None,
        };
        let Some(archive) = archive else { return Ok(Lock::of_oci(pin, None)) };
        let apt = archives.lock(&archive, self.arch).await.map_err(|error| match error.kind() {
            Kind::Interrupted => error,
            _ => error.hint("to use the image with its own apt sources, unpinned, give it `apt = false`"),
        })?;
        Ok(Lock::of_oci(pin, apt.apt().cloned()))
    }

    /// A plain tar of the whole root, safe to unpack and rewound.
    pub async fn rootfs(&self, source: &OciSource, lock: Option<&Lock>) -> Result<File> {
        let unpinned = || Error::usage("its lock pins no image").hint("run `tmpl lock --update`");
        let Sha(digest) = lock.and_then(Lock::oci).ok_or_else(unpinned)?.digest;
        let reference = source.reference.pinned(digest);
        let mut flat = self.flatten(&reference, self.client.image(&reference, self.arch).await?).await?;
        if lock.and_then(Lock::apt).is_some() {
            // apt would keep lists that are newer than the pin, without a word.
            flat.empty(b"var/lib/apt/lists");
        }
        let mut tar = self.home.spool()?;
        in_background(move || {
            flat.write(&tar).and_then(|()| tar.rewind()).map(|()| tar).context(|| "cannot write the base")
        })
        .await
    }

    async fn flatten(&self, repository: &Reference, image: Image) -> Result<Flat> {
        let fetch =
            async |(blob, diff_id)| expand(self.blob(repository, &blob).await?, diff_id, self.home).await;
        let add = async |mut flat: Flat, tar| in_background(move || flat.add(tar).map(|()| flat)).await;
        stream::iter(image.layers).map(fetch).buffered(DOWNLOADS).try_fold(Flat::default(), add).await
    }

    /// Through the cache of downloads, since locking reads the layers and building reads them again.
    async fn blob(&self, repository: &Reference, blob: &Descriptor) -> Result<File> {
        let Sha(digest) = blob.digest;
        let path = match self.downloads.cached(digest).await? {
            Some(path) => path,
            None => {
                let file = self.client.download(repository, blob).await?;
                self.downloads.derive("a layer", digest, |cached| copy(file, cached)).await?
            }
        };
        File::open(&path).context(|| format!("cannot read {}", path.display()))
    }
}

/// The archive of a Debian or Ubuntu image that has apt, with the suites that its sources add.
fn apt_archive(root: &Flat) -> Option<Bootstrap> {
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
