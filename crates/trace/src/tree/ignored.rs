//! Decides what a glob or a folder leaves out: what git neither tracks nor would add.

use serde::{Deserialize, Serialize};
use tmpl_base::error::Result;

use super::git::{PLACEHOLDERS, RepoRootPosition, Tracked};
use super::{Entry, ProjectPath, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Omission {
    Ignored,
    /// A folder of a checkout with nothing in it.
    Empty,
    /// A private file that only a guess has reached.
    Private,
}

impl Omission {
    pub fn note(self, path: &ProjectPath) -> String {
        match self {
            Self::Ignored => format!("left out, since git ignores it: {path}"),
            Self::Empty => format!("left out, since git keeps no empty folder: {path}"),
            Self::Private => format!("left out, since it is private and nothing names it: {path}"),
        }
    }
}

impl Tree {
    /// Why `path` is left out when a glob or a walk reaches it from the folder `named`. Empty if it is not. For
    /// a folder that git would not keep, these are the things in it.
    pub fn left_out(&self, path: &ProjectPath, named: &ProjectPath) -> Result<Vec<(ProjectPath, Omission)>> {
        if self.tracked(path)? != Tracked::No || self.counts_whole(named)? {
            return Ok(Vec::new());
        }
        Ok(self.omissions(path)?.unwrap_or_default())
    }

    /// Whether this is a folder of a checkout that a fresh clone would lack unless a file is added to it.
    pub fn is_untracked_folder(&self, folder: &ProjectPath) -> Result<bool> {
        Ok(self.tracked(folder)? == Tracked::No
            && self.git.top(folder)? == RepoRootPosition::Above
            && !self.counts_whole(folder)?)
    }

    /// Whoever names an ignored folder wants what is in it. One with tracked files is an ordinary folder,
    /// even if a rule fits its name.
    fn counts_whole(&self, named: &ProjectPath) -> Result<bool> {
        if named.components().any(|name| name == ".git") {
            return Ok(true);
        }
        let untracked =
            matches!(self.tracked(named)?, Tracked::No | Tracked::Folder { only_placeholders: true, .. });
        Ok(untracked && self.git.ignored(named, true)?)
    }

    /// For an untracked path. `None` if git would add it, or something in it.
    fn omissions(&self, path: &ProjectPath) -> Result<Option<Vec<(ProjectPath, Omission)>>> {
        let is_folder = self.entry(path)? == Some(Entry::Folder);
        if self.git.ignored(path, is_folder)? {
            return Ok(Some(vec![(path.clone(), Omission::Ignored)]));
        }
        // A folder that cannot be listed is for whoever goes into it to report.
        let Some(names) = is_folder.then(|| self.list(path).ok()).flatten() else { return Ok(None) };
        match self.git.top(path)? {
            RepoRootPosition::Here { .. } => return Ok(None),
            RepoRootPosition::Nowhere if names.is_empty() => return Ok(None),
            _ if names.is_empty() => return Ok(Some(vec![(path.clone(), Omission::Empty)])),
            _ => {}
        }
        let mut all = Vec::new();
        for name in names.iter() {
            let Some(more) = self.omissions(&path.child(name))? else { return Ok(None) };
            all.extend(more);
        }
        Ok(Some(all))
    }
}

/// Whether a file is only there to make git keep its folder.
pub fn is_placeholder(path: &ProjectPath) -> bool {
    PLACEHOLDERS.contains(&path.name())
}
