//! Finds an architecture's image in an index, by containerd's rules. The processor is taken to be the oldest of its
//! kind, since a lock must give every machine the same image.

use tmpl_base::error::{Error, Result};
use tmpl_base::target::Arch;
use tmpl_model::pin::Reference;

use super::{Client, Image, parse, unreadable};
use crate::oci::config::ConfigFile;
use crate::oci::documents::{
    CONFIG, DOCKER_CONFIG, DOCKER_INDEX, DOCKER_MANIFEST, Descriptor, INDEX, MANIFEST, Manifest, Platform,
};

const MAX_MANIFESTS: usize = 64;

impl Client {
    /// The image that `top` has for `arch`, or else the platforms that it does have.
    pub async fn choose(
        &self,
        repository: &Reference,
        top: &Manifest,
        arch: Arch,
    ) -> Result<Result<Image, Vec<Platform>>> {
        let (mut manifest, mut pending, mut others) = (top.clone(), Vec::new(), Vec::new());
        // An image that was named outright, or by its platform, may be of any variant.
        let mut any_variant = true;
        for _ in 0..MAX_MANIFESTS {
            if let Some(image) = self.read_image(repository, &manifest).await? {
                let platform = &image.config.platform;
                if platform.is_of(arch) && (any_variant || platform.is_baseline()) {
                    return Ok(Ok(image));
                }
                others.push(platform.clone());
            }
            let entries = manifest.manifests.into_iter().filter(may_be_an_image);
            let (labelled, unlabelled): (Vec<_>, Vec<_>) =
                entries.partition(|entry| entry.platform.is_some());
            let (fitting, unfit): (Vec<_>, Vec<_>) = labelled
                .into_iter()
                .partition(|entry| entry.platform.iter().all(|it| it.is_of(arch) && it.is_baseline()));
            others.extend(unfit.into_iter().filter_map(|entry| entry.platform));
            pending.extend(fitting.into_iter().chain(unlabelled).rev());
            let Some(entry) = pending.pop() else {
                others.retain(|platform| platform.os != "unknown");
                return Ok(Err(others));
            };
            any_variant = entry.platform.is_some();
            manifest = self.existing(&repository.pinned(entry.digest.0)).await?.manifest;
        }
        Err(unreadable(
            repository,
            format!("its index passes the limit of {MAX_MANIFESTS} manifests to look at"),
        ))
    }

    /// `None` for an index, and for an artifact such as a signature.
    async fn read_image(&self, repository: &Reference, manifest: &Manifest) -> Result<Option<Image>> {
        let is_config =
            |config: &&Descriptor| ["", CONFIG, DOCKER_CONFIG].contains(&config.media_type.as_str());
        let Some(config) = manifest.config.as_ref().filter(is_config) else { return Ok(None) };
        let config_bytes = self.small_blob(repository, config).await?;
        if parse::<Platform>(&config_bytes, repository)?.architecture.is_empty() {
            return Ok(None);
        }
        let config: ConfigFile = parse(&config_bytes, repository)?;
        if config.rootfs.diff_ids.len() != manifest.layers.len() {
            return Err(unreadable(repository, "its manifest and its configuration count other layers"));
        }
        let layers =
            manifest.layers.iter().cloned().zip(config.rootfs.diff_ids.iter().map(|id| id.0)).collect();
        Ok(Some(Image { config, config_bytes, layers }))
    }
}

fn may_be_an_image(entry: &Descriptor) -> bool {
    ["", INDEX, MANIFEST, DOCKER_INDEX, DOCKER_MANIFEST].contains(&entry.media_type.as_str())
        && entry
            .annotations
            .get("vnd.docker.reference.type")
            .is_none_or(|kind| kind != "attestation-manifest")
}

impl Platform {
    fn is_of(&self, arch: Arch) -> bool {
        let names: &[_] = match arch {
            Arch::Amd64 => &["amd64", "x86_64", "x86-64"],
            Arch::Arm64 => &["arm64", "aarch64"],
        };
        ["linux", ""].contains(&&*self.os.to_lowercase())
            && names.contains(&&*self.architecture.to_lowercase())
    }

    fn is_baseline(&self) -> bool {
        let oldest: &[_] = if self.is_of(Arch::Arm64) { &["", "8", "v8", "v8.0"] } else { &["", "v1"] };
        oldest.contains(&&*self.variant.as_deref().unwrap_or_default().to_lowercase())
    }
}

pub fn other_platform(reference: &Reference, arch: Arch, has: &[Platform]) -> Error {
    let listed: Vec<_> = has.iter().map(Platform::to_string).collect();
    let only = if has.is_empty() { String::new() } else { format!(", only for {}", listed.join(", ")) };
    let error = Error::usage(format!("{reference} has no image for {}{only}", Platform::linux(arch)));
    error.hint(match has.iter().any(|platform| platform.is_of(arch)) {
        true => "if every machine that runs it has such a processor, name that variant's own digest: NAME@sha256:…",
        false => "name an image for this architecture, or build on a machine of the image's",
    })
}
