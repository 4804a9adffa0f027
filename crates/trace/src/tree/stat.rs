//! What is at a path: what the disk shows, corrected by what git's index says of it.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result};

use super::git::Tracked;
use super::{Entry, ProjectPath, Tree};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stat {
    pub entry: Entry,
    pub size: u64,
    /// The mode that keeps it private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private: Option<u32>,
    /// A fresh clone has it, and this disk does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
}

impl Tree {
    pub(super) fn stat(&self, path: &ProjectPath) -> Result<Option<Stat>> {
        self.stats.get(path, || {
            if let Some(entry) = self.imagined.get(path).cloned() {
                return Ok(Some(Stat { entry, size: 0, private: None, absent: false }));
            }
            if let Some(submodule) =
                path.parent().map(|parent| self.absent_submodule(&parent)).transpose()?.flatten()
            {
                return Err(self.submodule_error(&submodule)?);
            }
            let (tracked, host) = (self.tracked(path)?, self.host_path(path));
            let Some(metadata) = self.metadata(path)? else { return self.absent(path, tracked) };
            let link = |target: Option<String>| {
                let error = || {
                    Error::usage(format!("the target of the link `{path}` is not UTF-8")).hint("rename it")
                };
                target.map(|target| Entry::Link { target }).ok_or_else(error)
            };
            let doing = || format!("cannot read the link `{path}`");
            let entry = match tracked {
                _ if metadata.is_symlink() => {
                    link(fs::read_link(&host).context(doing)?.to_str().map(String::from))?
                }
                _ if metadata.is_dir() => Entry::Folder,
                _ if !metadata.is_file() => return Ok(None),
                Tracked::Link { as_file: true, .. } => {
                    link(String::from_utf8(fs::read(&host).context(doing)?).ok())?
                }
                Tracked::File { executable: Some(executable), .. } => Entry::File { executable },
                _ => Entry::File { executable: metadata.mode() & 0o100 != 0 },
            };
            let private = match (&entry, path.parent().filter(|_| tracked == Tracked::No)) {
                (Entry::Folder, Some(_)) => self.is_closed(path)?.then_some(0o700),
                (Entry::File { .. }, Some(parent))
                    if metadata.mode() & 0o044 == 0 || self.is_closed(&parent)? =>
                {
                    Some(metadata.mode() & 0o700 | 0o400)
                }
                _ => None,
            };
            Ok(Some(Stat { entry, size: metadata.len(), private, absent: false }))
        })
    }

    fn metadata(&self, path: &ProjectPath) -> Result<Option<fs::Metadata>> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        let host = self.host_path(path);
        let found = if path.is_root() { fs::metadata(&host) } else { fs::symlink_metadata(&host) };
        self.identities.note(path, false, found.as_ref().ok());
        match found {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => Ok(None),
            found => {
                let metadata = found.context(|| format!("cannot examine `{path}`"))?;
                Ok(self.spelt_exactly(path)?.then_some(metadata))
            }
        }
    }

    fn absent(&self, path: &ProjectPath, tracked: Tracked) -> Result<Option<Stat>> {
        let entry = match tracked {
            _ if !tracked.may_be_unfetched() => return Ok(None),
            Tracked::File { executable, .. } => Entry::File { executable: executable == Some(true) },
            // Where it leads is not known without its content.
            Tracked::Link { .. } => return Err(self.absence_error(path)?),
            _ => Entry::Folder,
        };
        Ok(Some(Stat { entry, size: 0, private: None, absent: true }))
    }

    /// Whether only its owner may enter `folder`, or one above it. The root does not count: a home folder is often so.
    fn is_closed(&self, folder: &ProjectPath) -> Result<bool> {
        let Some(parent) = folder.parent() else { return Ok(false) };
        self.closed.get(folder, || {
            self.identities.note(folder, false, fs::symlink_metadata(self.host_path(folder)).ok().as_ref());
            let mode = fs::metadata(self.present_path(folder))
                .context(|| format!("cannot examine `{folder}`"))?
                .mode();
            Ok(mode & 0o055 == 0 || self.is_closed(&parent)?)
        })
    }

    /// The guest tells `Lib.sh` from `lib.sh` even where the host's file system does not.
    fn spelt_exactly(&self, path: &ProjectPath) -> Result<bool> {
        match path.parent() {
            Some(parent) if !cfg!(target_os = "linux") && path.name().is_ascii() => {
                Ok(self.list(&parent)?.binary_search_by(|name| name.as_str().cmp(path.name())).is_ok())
            }
            _ => Ok(true),
        }
    }
}
