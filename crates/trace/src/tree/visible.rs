//! The project as a step may find it without naming anything: less what is ignored, private, excluded or tmpl's own.

use tmpl_base::error::Result;

use super::{Entry, ProjectPath, Tree};
use crate::request::Exclusions;

pub struct Visible<'a> {
    tree: &'a Tree,
    exclude: Exclusions,
}

impl<'a> Visible<'a> {
    pub fn new(tree: &'a Tree, exclude: &[String]) -> Result<Self> {
        Ok(Self { tree, exclude: Exclusions::new(exclude)? })
    }

    /// No link is followed, so nothing is found below one.
    pub fn entry(&self, path: &ProjectPath) -> Result<Option<Entry>> {
        let Some(parent) = path.parent() else { return Ok(Some(Entry::Folder)) };
        if self.entry(&parent)? == Some(Entry::Folder) { self.child(path) } else { Ok(None) }
    }

    /// What is directly in `folder`, sorted. `None` if that has more than `limit` names, which are then not examined.
    pub fn entries(&self, folder: &ProjectPath, limit: usize) -> Result<Option<Vec<(ProjectPath, Entry)>>> {
        if self.entry(folder)? != Some(Entry::Folder) {
            return Ok(Some(Vec::new()));
        }
        let names = self.tree.list(folder)?;
        if names.len() > limit {
            return Ok(None);
        }
        let mut entries = Vec::new();
        for path in names.iter().map(|name| folder.child(name)) {
            entries.extend(self.child(&path)?.map(|entry| (path, entry)));
        }
        Ok(Some(entries))
    }

    /// Whether a file at this path would stay hidden whatever its mode.
    pub fn would_hide(&self, path: &ProjectPath) -> Result<bool> {
        Ok(self.is_barred(path)? || self.tree.git.ignored(path, false)?)
    }

    fn is_barred(&self, path: &ProjectPath) -> Result<bool> {
        Ok(path.components().any(|name| name == ".git")
            || self.exclude.cover(path)
            || self.tree.is_own(path)?)
    }

    /// For a path in a visible folder.
    fn child(&self, path: &ProjectPath) -> Result<Option<Entry>> {
        let tree = self.tree;
        let is_hidden = self.is_barred(path)?
            || tree.listed_entry(path)?.is_none()
            || tree.private_mode(path)?.is_some()
            || !tree.left_out(path, &ProjectPath::root())?.is_empty();
        if is_hidden { Ok(None) } else { tree.entry(path) }
    }
}
