//! Everything below a folder, less `.git` and what git would neither track nor add.

use tmpl_base::error::{Error, Result};

use super::{Entry, Omission, ProjectPath, Tree};

/// A name that only a wildcard matches.
const ANY_NAME: &str = "\u{1}";

#[derive(Debug, Default)]
pub struct Walk {
    /// Files, links and folders, each folder before its contents. Links are not followed.
    pub entries: Vec<(ProjectPath, Entry)>,
    /// A folder stands for all that is in it.
    pub left_out: Vec<(ProjectPath, Omission)>,
}

impl Tree {
    /// `folder` itself is not listed. If git ignores it, it was named on purpose and counts whole.
    /// A path that `skip` picks is never looked at or into.
    pub fn walk(
        &self,
        folder: &ProjectPath,
        skip: &mut dyn FnMut(&ProjectPath) -> Result<bool>,
    ) -> Result<Walk> {
        let mut walk = Walk::default();
        let mut folders = vec![folder.clone()];
        while let Some(current) = folders.pop() {
            // A submodule need not be there if whatever it may hold is skipped.
            if self.absent_submodule(&current)?.is_some() && skip(&current.child(ANY_NAME))? {
                continue;
            }
            for name in self.list(&current)?.iter().filter(|name| *name != ".git") {
                let path = current.child(name);
                if skip(&path)? {
                    continue;
                }
                let omissions = self.left_out(&path, folder)?;
                if !omissions.is_empty() {
                    walk.left_out.extend(omissions);
                } else if let Some(entry) = self.listed_entry(&path)? {
                    if entry == Entry::Folder {
                        folders.push(path.clone());
                    }
                    walk.entries.push((path, entry));
                }
            }
        }
        walk.entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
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
