//! Finds the links that lead to a step's inputs, which are gone once the step has ended.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Error, Result};
use tmpl_model::guest::STAGE;

/// Where steps had their inputs. The default is nowhere, for a disk that is kept whatever it holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InputFolders(Vec<PathBuf>);

impl InputFolders {
    pub fn new<'a>(mounts: impl Iterator<Item = &'a str>) -> Self {
        let mut folders: Vec<_> = mounts.chain([STAGE]).map(PathBuf::from).collect();
        folders.dedup();
        Self(folders)
    }

    /// `link` is the guest's path, with no other link in it.
    pub fn refuse_link(&self, link: &Path, target: &Path) -> Result<()> {
        let mut reached = link.parent().unwrap_or(link).to_owned();
        for part in target.components() {
            match part {
                Component::ParentDir => _ = reached.pop(),
                part => reached.push(part),
            }
            if let Some(folder) = self.0.iter().find(|folder| reached.starts_with(folder)) {
                let (link, target, folder) = (link.display(), target.display(), folder.display());
                return Err(Error::failed(format!(
                    "the link {link} would dangle: it points to {target}, and {folder} is gone after each step"
                ))
                .hint("copy the file out of $TMPL_SRC and link to the copy, or remove the link before the step ends"));
            }
        }
        Ok(())
    }

    /// Searches one file system, which the guest has at `place`. A link that `holds` is passed over.
    /// The outer error is the walk's, and the inner the verdict.
    #[cfg(target_os = "linux")]
    pub fn search(&self, root: &Path, place: &Path, holds: fn(&Path) -> bool) -> Result<Result<()>> {
        use tmpl_base::fs::deep;

        if self.0.is_empty() {
            return Ok(Ok(()));
        }
        for entry in deep::walk(root).same_file_system(true) {
            let entry = entry.map_err(|error| deep::failure(root, error))?;
            if entry.file_type().is_symlink() {
                let path = entry.path();
                let target = path.read_link().map_err(|error| deep::failure_at(root, path, error))?;
                let verdict = self.refuse_link(&place.join(path.strip_prefix(root).unwrap_or(path)), &target);
                if verdict.is_err() && !holds(path) {
                    return Ok(verdict);
                }
            }
        }
        Ok(Ok(()))
    }
}
