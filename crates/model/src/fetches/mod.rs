//! What pinned steps fetch: each request as a lock names it, and the answer that it is held to.

mod key;
mod scopes;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;

use crate::plan::Section;

pub use key::FetchKey;
pub use scopes::{FetchScope, FetchSlot};
pub(crate) use scopes::{Scopes, effective};

/// The start of a manifest field's name.
pub const FIELD: &str = "fetch:";
/// Of one template, on all its images and architectures.
pub const MAX_FETCHES: usize = 20_000;

pub type Fetches = BTreeMap<FetchKey, Answer>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub status: u16,
    pub size: u64,
    pub sha256: Digest,
    /// A listing or a token, which upstream is expected to change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub index: bool,
    /// It was fetched with credentials.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// The body itself, where that says which version to fetch: git's refs, or a version number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// How a request's answer differs between two locks.
#[derive(Debug, Serialize)]
pub struct Moved {
    pub step: String,
    pub address: FetchKey,
    pub old: Option<Digest>,
    pub new: Option<Digest>,
}

impl Answer {
    pub fn empty(status: u16) -> Self {
        let (index, private, headers, text) = Default::default();
        Self { status, size: 0, sha256: Digest::of(""), index, private, headers, text }
    }

    /// Whether it needs bytes that the lock does not hold.
    pub fn has_body(&self) -> bool {
        self.size > 0 && self.text.is_none()
    }

    /// The server was out of reach or out of order, which says nothing about tomorrow.
    pub fn is_outage(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }

    fn field(&self) -> String {
        let headers = Digest::of_fields(self.headers.iter().flat_map(|(name, value)| [name, value]));
        let kind = if self.index { "index" } else { "file" };
        format!("{} {kind} {} {} {}", self.status, self.size, self.sha256, headers.short())
    }
}

/// Stands for a step's entries, in whatever template or lock they are.
pub fn digest(fetches: &Fetches) -> Digest {
    Digest::of_fields(fetches.iter().flat_map(|(key, answer)| [key.to_string(), answer.field()]))
}

/// Makes these the fetches that a step's section covers.
pub fn describe(fetches: &Fetches, section: &mut Section) {
    section.fields.retain(|name| !name.starts_with(FIELD));
    fetches.iter().for_each(|(key, answer)| section.set(format!("{FIELD}{key}"), answer.field()));
}

/// The address and hash of each whole file that a step fetched.
pub fn files(section: &Section) -> impl Iterator<Item = (String, Digest)> {
    section.fields.iter().filter_map(|(name, value)| {
        let key = FetchKey::try_from(name.strip_prefix(FIELD)?.to_owned()).ok()?;
        let ["200", "file", _, sha256, ..] = value.split(' ').collect::<Vec<_>>()[..] else { return None };
        (key.method() == "GET").then_some((key.url().to_owned(), sha256.parse().ok()?))
    })
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match (self.old, self.new) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        write!(f, "{change} {}", self.address.shown())
    }
}
