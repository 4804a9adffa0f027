//! An image's `oci` and `apt` keys, and what a lock holds of them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use tmpl_base::digest::OciDigest;
use tmpl_base::target::Arch;

use super::Bootstrap;
use crate::pin::Reference;

#[derive(Clone, Debug)]
pub struct OciSource {
    pub name: ImageName,
    pub apt: AptChoice,
}

/// An image in a registry, or in Docker.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ImageName {
    pub reference: Reference,
    /// What to ask a daemon for, which completes names in its own way.
    pub written: String,
    /// No registry is to be asked.
    pub daemon: bool,
}

const DAEMON: &str = "docker-daemon:";

impl TryFrom<String> for ImageName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().strip_prefix(DAEMON);
        let reference: Reference = name.unwrap_or(&text).parse()?;
        let written = name.unwrap_or(&text).trim().rsplit("://").next().unwrap_or_default().to_owned();
        Ok(Self { reference, daemon: name.is_some() || written.starts_with("sha256:"), written })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.daemon { write!(f, "{DAEMON}{}", self.written) } else { self.reference.fmt(f) }
    }
}

/// Which apt archive is pinned beside the image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AptChoice {
    /// That of the release which the image says it is, if that is Debian or Ubuntu.
    Detect,
    Given(Box<Bootstrap>),
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OciPin {
    pub reference: String,
    /// Of the index, which fixes the image of every architecture.
    pub digest: OciDigest,
    /// Only a daemon has it, and `digest` is its id there.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub daemon: bool,
    /// The lock's apt archive, or its lack of one, is what this image was found to have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub detect_apt: bool,
    /// `ENV`, for each architecture that there is an image for.
    pub env: BTreeMap<Arch, BTreeMap<String, String>>,
    /// The `ONBUILD` triggers, for each architecture that has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub onbuild: BTreeMap<Arch, Vec<String>>,
}

impl OciPin {
    pub fn is_of(&self, name: &ImageName, arch: Arch) -> bool {
        self.reference == name.to_string() && self.env.contains_key(&arch)
    }

    pub fn triggers(&self, arch: Arch) -> &[String] {
        self.onbuild.get(&arch).map_or(&[], Vec::as_slice)
    }

    pub fn set_triggers(&mut self, arch: Arch, triggers: Vec<String>) {
        self.onbuild.extend((!triggers.is_empty()).then_some((arch, triggers)));
    }
}

// By hand, since an untagged enum would hide what is wrong inside a table.
impl<'de> Deserialize<'de> for AptChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = AptChoice;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false, or a table such as `bootstrap` takes")
            }

            fn visit_bool<E>(self, pinned: bool) -> Result<AptChoice, E> {
                Ok(if pinned { AptChoice::Detect } else { AptChoice::None })
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<AptChoice, A::Error> {
                Deserialize::deserialize(MapAccessDeserializer::new(table)).map(AptChoice::Given)
            }
        }

        deserializer.deserialize_any(Either)
    }
}
