//! Which packages a moved pin would change.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use tmpl_base::error::Result;
use tmpl_base::target::Arch;
use tmpl_model::pin::AptPin;

use super::dependencies::Catalogue;
use super::pinned_files::Pinned;
use super::shared_state::Archives;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub package: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Archives {
    /// The changes to the packages in `installed`, or to those of the base if it is empty.
    ///
    /// The old state may be out of reach, which is often why a pin is moved. The versions in
    /// `installed` then stand in for it.
    pub async fn changes(
        &self,
        old: &AptPin,
        new: &AptPin,
        arch: Arch,
        installed: &BTreeMap<String, String>,
    ) -> Result<Vec<Change>> {
        let new = self.versions(new, arch, installed).await?;
        let old = match self.versions(old, arch, installed).await {
            Err(_) if !installed.is_empty() => {
                // Without the old state, a package that left cannot be told from another vendor's.
                installed.clone().into_iter().filter(|(name, _)| new.contains_key(name)).collect()
            }
            other => other?,
        };
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let change = |name: &String| Change {
            package: name.clone(),
            old: old.get(name).cloned(),
            new: new.get(name).cloned(),
        };
        Ok(names.into_iter().map(change).filter(|change| change.old != change.new).collect())
    }

    async fn versions(
        &self,
        pin: &AptPin,
        arch: Arch,
        installed: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>> {
        let pinned = Pinned::new(self, pin, arch)?;
        let catalogue = Catalogue::open(&pinned).await?;
        let mut packages = Vec::new();
        if installed.is_empty() {
            packages.extend(catalogue.base(&[])?.into_values());
        }
        for name in installed.keys() {
            packages.extend(catalogue.newest(name)?);
        }
        Ok(packages.iter().map(|package| (package.name().into(), package.version().into())).collect())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (old, new) = (self.old.as_deref().unwrap_or("(absent)"), self.new.as_deref().unwrap_or("(gone)"));
        write!(f, "{} {old} -> {new}", self.package)
    }
}
