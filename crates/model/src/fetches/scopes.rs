//! A step fetches other files on another image or architecture, so its lock keeps each one's apart.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use tmpl_base::target::{Arch, BackendKind};

use super::Fetches;

pub(crate) type Scopes = BTreeMap<FetchScope, Fetches>;

/// `IMAGE/ARCH`, and `/BACKEND` for a step that reads `$TMPL_BACKEND`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct FetchScope(String);

/// Where a step's fetches are in its template's lock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FetchSlot {
    /// Its name, and from the second step of that name on, its number.
    pub step: String,
    pub scope: FetchScope,
}

impl FetchScope {
    pub fn new(image: &str, arch: Arch, backend: Option<BackendKind>) -> Self {
        Self(backend.iter().fold(format!("{image}/{arch}"), |scope, backend| format!("{scope}/{backend}")))
    }

    pub(crate) fn image(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    fn arch(&self) -> Option<&str> {
        self.0.split('/').nth(1)
    }
}

/// The entries that hold in `scope`: its own, or until it needs others, those of another on its architecture.
pub(crate) fn effective<'a>(scopes: &'a Scopes, scope: &FetchScope) -> Option<(&'a FetchScope, &'a Fetches)> {
    let alike = scopes.iter().filter(|(other, _)| other.arch() == scope.arch());
    alike.min_by_key(|(other, _)| (*other != scope, other.image() != scope.image()))
}

impl fmt::Display for FetchScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
