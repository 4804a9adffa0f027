//! A path inside the project, spelt one way only.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Relative, with no `.`, `..` or empty component. The root is `.`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProjectPath(Arc<str>);

impl ProjectPath {
    /// `None` if the path is absolute or leaves the root.
    pub fn new(path: &str) -> Option<Self> {
        Self::root().join(path)
    }

    pub fn root() -> Self {
        Self(".".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        &*self.0 == "."
    }

    /// `None` if `relative` is absolute or leaves the root. Links are not consulted.
    pub fn join(&self, relative: &str) -> Option<Self> {
        if relative.starts_with('/') || relative.contains('\0') {
            return None;
        }
        let mut parts: Vec<&str> = self.components().collect();
        for part in relative.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop()?,
                name => parts.push(name),
            }
        }
        Some(if parts.is_empty() { Self::root() } else { Self(parts.join("/").into()) })
    }

    /// The entry of this folder that is called `name`, which must be one plain component.
    pub fn child(&self, name: &str) -> Self {
        Self(if self.is_root() { name.into() } else { [self.as_str(), name].join("/").into() })
    }

    /// The folder that holds this path. The root has none.
    pub fn parent(&self) -> Option<Self> {
        match self.0.rsplit_once('/') {
            Some((parent, _)) => Some(Self(parent.into())),
            None => (!self.is_root()).then(Self::root),
        }
    }

    /// This path, then each folder above it, up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn components(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|&part| part != ".")
    }

    /// The rest of this path if it lies in `folder`: empty for the folder itself.
    pub fn below(&self, folder: &Self) -> Option<&str> {
        if self == folder {
            Some("")
        } else if folder.is_root() {
            Some(&self.0)
        } else {
            self.0.strip_prefix(folder.as_str())?.strip_prefix('/')
        }
    }
}

impl Borrow<str> for ProjectPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ProjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for ProjectPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for ProjectPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text)
            .ok_or_else(|| format!("`{text}` is not inside the project; give a path from its root"))
    }
}

impl From<ProjectPath> for String {
    fn from(path: ProjectPath) -> Self {
        path.as_str().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_have_one_spelling_and_stay_inside() {
        let spelt = |text| ProjectPath::new(text).map(String::from);
        assert_eq!(spelt("./a//b/../c/").as_deref(), Some("a/c"));
        assert_eq!(spelt("a/..").as_deref(), Some("."));
        assert_eq!(spelt("a/../.."), None);
        assert_eq!(spelt("/a"), None);
    }

    #[test]
    fn below_compares_whole_components() {
        let path = |text| ProjectPath::new(text).unwrap();
        assert_eq!(path("kit/a").below(&path("kit")), Some("a"));
        assert_eq!(path("kit2/a").below(&path("kit")), None);
    }
}
