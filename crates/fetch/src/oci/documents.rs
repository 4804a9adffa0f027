//! The JSON that describes an image. Docker's older spelling is read too, and only OCI's is written.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::target::Arch;

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const DOCKER_INDEX: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
pub const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";
pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

pub type Annotations = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: OciDigest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

/// An image's manifest, which has a `config`, or an index, which has `manifests`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Manifest {
    pub schema_version: u32,
    pub media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Annotations,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        let (media_type, digest) = (media_type.to_owned(), OciDigest(digest));
        Self { media_type, digest, size, platform: None, annotations: Annotations::new() }
    }

    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, Digest::of(bytes), bytes.len() as u64)
    }
}

impl Platform {
    pub fn linux(arch: Arch) -> Self {
        Self { architecture: arch.to_string(), os: "linux".into(), variant: None }
    }
}

impl Manifest {
    pub fn image(config: Descriptor, layers: Vec<Descriptor>, annotations: Annotations) -> Self {
        let (media_type, config) = (MANIFEST.into(), Some(config));
        Self { schema_version: 2, media_type, config, layers, annotations, ..Self::default() }
    }

    pub fn index(image: Descriptor, annotations: Annotations) -> Self {
        let (media_type, manifests) = (INDEX.into(), vec![image]);
        Self { schema_version: 2, media_type, manifests, annotations, ..Self::default() }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)?;
        self.variant.iter().filter(|it| !it.is_empty()).try_for_each(|variant| write!(f, "/{variant}"))
    }
}
