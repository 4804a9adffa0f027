//! An image's `cloud` and `disk` keys, which are for the backend that boots its machines.

use serde::Deserialize;
use tmpl_base::digest::Digest;

use crate::pin::Bootstrap;

/// A whole disk, as a qcow2 file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cloud {
    #[serde(deserialize_with = "address")]
    pub url: String,
    pub sha256: Digest,
    /// The archive that is pinned beside it, from the image's `apt` key.
    #[serde(skip)]
    pub apt: Option<Bootstrap>,
}

/// In bytes, and a whole number of MiB.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct DiskSize(pub u64);

impl Default for DiskSize {
    fn default() -> Self {
        Self(32 << 30)
    }
}

impl TryFrom<String> for DiskSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_size::parse_size(&text).map(|bytes| bytes >> 20) {
            Ok(mebibytes @ 64..=0x10_0000) => Ok(Self(mebibytes << 20)),
            _ => Err(format!("`{text}` is not a disk's size; give 64MiB to 1TiB, such as \"32GiB\"")),
        }
    }
}

fn address<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let url = String::deserialize(deserializer)?;
    match url::Url::parse(&url) {
        Ok(parsed) if ["http", "https"].contains(&parsed.scheme()) => Ok(url),
        _ => Err(serde::de::Error::custom("this is not an http or https address; write it whole")),
    }
}
