//! Everything below a folder, less `.git` and what git would neither track nor add.

use super::{Entry, ProjectPath, Tree};
use crate::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Walk {
    /// Files, links and folders, each folder before its contents. Links are not followed.
    pub entries: Vec<(ProjectPath, Entry)>,
    /// Untracked and ignored. A folder stands for all that is in it.
    pub left_out: Vec<ProjectPath>,
}

impl Tree {
    /// `folder` itself is not listed. If git ignores it, it was named on purpose and counts whole.
    pub fn walk(&self, folder: &ProjectPath) -> Result<Walk> {
        self.walk_except(folder, &|_| false)
    }

    /// As [`Tree::walk`], but never looks at or into a path that `skip` picks.
    pub fn walk_except(&self, folder: &ProjectPath, skip: &dyn Fn(&ProjectPath) -> bool) -> Result<Walk> {
        let mut walk = Walk::default();
        let mut folders = vec![folder.clone()];
        while let Some(current) = folders.pop() {
            for name in self.list(&current)?.iter().filter(|name| *name != ".git") {
                let path = current.child(name);
                if skip(&path) {
                    continue;
                }
                if self.left_out(&path, folder)? {
                    walk.left_out.push(path);
                } else if let Some(entry) = self.listed_entry(&path)? {
                    if entry == Entry::Folder {
                        folders.push(path.clone());
                    }
                    walk.entries.push((path, entry));
                }
            }
        }
        walk.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        walk.left_out.sort_unstable();
        Ok(walk)
    }

    /// The entry of a name that came from [`Tree::list`], which garbles names that are not UTF-8.
    pub fn listed_entry(&self, path: &ProjectPath) -> Result<Option<Entry>> {
        match self.entry(path)? {
            None if path.name().contains(char::REPLACEMENT_CHARACTER) => {
                Err(Error::usage(format!("the name of `{path}` is not UTF-8"))
                    .hint("rename it, or exclude it"))
            }
            entry => Ok(entry),
        }
    }
}
