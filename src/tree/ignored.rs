//! Decides what a glob or a folder leaves out: files that are untracked and that the project's own
//! `.gitignore` files ignore. A user's global rules differ between machines, so they do not count.

use std::path::PathBuf;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git_index::Index;
use super::{Entry, Memo, ProjectPath, Tree};
use crate::error::{Context, Result};

/// The `.gitignore` files that bear on a folder, each with its own folder, innermost first.
type Rules = Arc<[(ProjectPath, Arc<Gitignore>)]>;

#[derive(Default)]
pub(super) struct Git {
    rules: Memo<ProjectPath, Rules>,
    ignored_folders: Memo<ProjectPath, bool>,
    /// The top of the checkout that holds a folder.
    checkouts: Memo<ProjectPath, Option<PathBuf>>,
    indexes: Memo<PathBuf, Arc<Index>>,
    pub tracked: Memo<ProjectPath, bool>,
}

impl Tree {
    /// Whether `path` is left out when a glob or a walk reaches it from the folder `named`.
    pub fn left_out(&self, path: &ProjectPath, named: &ProjectPath) -> Result<bool> {
        if path.name() == ".git" {
            return Ok(true);
        }
        let is_folder = self.entry(path)? == Some(Entry::Folder);
        if !self.ignored(path, is_folder)? {
            return Ok(false);
        }
        Ok(!self.ignored_folder(named)? && !self.tracked(path)?)
    }

    fn ignored(&self, path: &ProjectPath, is_folder: bool) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(false) };
        if self.ignored_folder(&parent)? {
            return Ok(true);
        }
        let rules = self.rules(&parent)?;
        let mut verdicts =
            rules.iter().map(|(home, file)| file.matched(path.below(home).unwrap_or_default(), is_folder));
        Ok(verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()))
    }

    fn ignored_folder(&self, folder: &ProjectPath) -> Result<bool> {
        self.git.ignored_folders.get(folder, || self.ignored(folder, true))
    }

    fn rules(&self, folder: &ProjectPath) -> Result<Rules> {
        self.git.rules.get(folder, || {
            let outer = folder.parent().map_or(Ok(Rules::default()), |parent| self.rules(&parent))?;
            let file = folder.child(".gitignore");
            if !matches!(self.entry(&file)?, Some(Entry::File { .. })) {
                return Ok(outer);
            }
            let mut builder = GitignoreBuilder::new(".");
            for line in String::from_utf8_lossy(&super::normalised(&self.read(&file)?)).lines() {
                // Git passes over a pattern that it cannot read, too.
                _ = builder.add_line(None, line);
            }
            let own = Arc::new(builder.build().context(|| format!("cannot use `{file}`"))?);
            Ok(std::iter::once((folder.clone(), own)).chain(outer.iter().cloned()).collect())
        })
    }

    /// Whether git tracks `path` or anything below it.
    pub(super) fn tracked(&self, path: &ProjectPath) -> Result<bool> {
        self.git.tracked.get(path, || self.ask_index(path))
    }

    fn ask_index(&self, path: &ProjectPath) -> Result<bool> {
        // Today's index does not know a file that has been removed since.
        if self.past.as_ref().is_some_and(|past| past.touched.contains(&self.present_path(path))) {
            return Ok(true);
        }
        let Some(top) = self.checkout(&path.parent().unwrap_or_else(ProjectPath::root))? else {
            return Ok(false);
        };
        let index = self.git.indexes.get(&top, || Index::of_checkout(&top).map(Arc::new))?;
        let full = self.real_root()?.join(path.as_str());
        let inside = full.strip_prefix(&top).unwrap_or(&full);
        let parts: Vec<_> = inside.iter().map(|part| part.as_encoded_bytes()).collect();
        Ok(index.holds(&parts.join(&b'/')))
    }

    fn checkout(&self, folder: &ProjectPath) -> Result<Option<PathBuf>> {
        self.git.checkouts.get(folder, || {
            let root = self.real_root()?;
            match folder.parent() {
                None => Ok(root.ancestors().find(|top| top.join(".git").exists()).map(PathBuf::from)),
                Some(_) if self.entry(&folder.child(".git"))?.is_some() => {
                    Ok(Some(root.join(folder.as_str())))
                }
                Some(parent) => self.checkout(&parent),
            }
        })
    }

    fn real_root(&self) -> Result<PathBuf> {
        self.root.canonicalize().context(|| format!("cannot find `{}`", self.root.display()))
    }
}
