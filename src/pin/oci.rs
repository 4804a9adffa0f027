//! An image's `oci` and `apt` keys, and what a lock holds of them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::Bootstrap;
use crate::oci::{Reference, Sha};
use crate::target::Arch;

#[derive(Clone, Debug)]
pub struct OciSource {
    pub reference: Reference,
    pub apt: AptChoice,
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
    pub digest: Sha,
    pub detect_apt: bool,
    /// `ENV`, for each architecture that there is an image for.
    pub env: BTreeMap<Arch, BTreeMap<String, String>>,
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
