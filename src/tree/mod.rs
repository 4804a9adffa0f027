//! The project's files. Each is examined and read at most once, so that what is traced is what is hashed
//! and shipped, and nothing is looked at until somebody names it.

mod content;
mod git_index;
mod ignored;
mod links;
mod memo;
mod past;
mod path;
mod sightings;
mod stamps;
mod walk;

use std::any::{Any, TypeId};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub use content::{Content, Role, TEXT_LIMIT, normalised};
pub use links::Resolved;
pub use past::Past;
pub use path::ProjectPath;
pub use sightings::Sightings;
pub use stamps::Stamp;

use self::memo::Memo;
use crate::digest::Digest;
use crate::error::{Context, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    File { executable: bool },
    Folder,
    Link { target: String },
}

/// A new way of looking at the disk needs a list in `Sightings`.
pub struct Tree {
    root: PathBuf,
    stats: Memo<ProjectPath, Option<(Entry, u64)>>,
    listings: Memo<ProjectPath, Arc<[String]>>,
    bytes: Memo<ProjectPath, Arc<[u8]>>,
    heads: Memo<(ProjectPath, u64), Digest>,
    stamps: stamps::Stamps,
    contents: Memo<(ProjectPath, bool), Content>,
    derived: Memo<(ProjectPath, TypeId), Arc<dyn Any + Send + Sync>>,
    /// How many bytes of data files are kept in memory.
    kept: AtomicU64,
    git: ignored::Git,
    past: Option<Arc<Past>>,
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            stats: Memo::default(),
            listings: Memo::default(),
            bytes: Memo::default(),
            heads: Memo::default(),
            stamps: stamps::Stamps::default(),
            contents: Memo::default(),
            derived: Memo::default(),
            kept: AtomicU64::new(0),
            git: ignored::Git::default(),
            past: None,
        }
    }

    pub fn as_it_was(root: PathBuf, past: Arc<Past>) -> Self {
        Self { past: Some(past), ..Self::new(root) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where `path` is on this machine.
    pub fn host_path(&self, path: &ProjectPath) -> PathBuf {
        match &self.past {
            Some(past) => past.locate(self.present_path(path)),
            None => self.present_path(path),
        }
    }

    fn present_path(&self, path: &ProjectPath) -> PathBuf {
        if path.is_root() { self.root.clone() } else { self.root.join(path.as_str()) }
    }

    /// What is at `path`. A link there is not followed; [`Tree::resolve`] does that.
    /// Sockets, pipes and devices cannot be shipped, and count as absent.
    pub fn entry(&self, path: &ProjectPath) -> Result<Option<Entry>> {
        Ok(self.stat(path)?.map(|(entry, _)| entry))
    }

    /// A file's length when it was first seen.
    pub fn size(&self, path: &ProjectPath) -> Result<u64> {
        Ok(self.stat(path)?.map_or(0, |(_, size)| size))
    }

    /// The names in a folder, sorted by bytes.
    pub fn list(&self, folder: &ProjectPath) -> Result<Arc<[String]>> {
        self.listings.get(folder, || {
            let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
            let names = fs::read_dir(self.host_path(folder))
                .and_then(|entries| entries.map(|entry| entry.map(name)).collect::<io::Result<Vec<_>>>());
            let mut names = names.context(|| format!("cannot list `{folder}`"))?;
            if let Some(past) = &self.past {
                let same = past.untouched_in(&self.present_path(folder));
                names.extend(same.context(|| format!("cannot list `{folder}`"))?);
            }
            names.sort_unstable();
            Ok(names.into())
        })
    }

    /// Something computed from a file alone, such as its syntax tree. It is computed once.
    pub fn derive<T: Any + Send + Sync>(
        &self,
        path: &ProjectPath,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let value = self.derived.get(&(path.clone(), TypeId::of::<T>()), || Ok(Arc::new(compute()?)))?;
        Ok(value.downcast().expect("the key holds the type"))
    }

    fn stat(&self, path: &ProjectPath) -> Result<Option<(Entry, u64)>> {
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        self.stats.get(path, || {
            let host = self.host_path(path);
            let found = if path.is_root() { fs::metadata(&host) } else { fs::symlink_metadata(&host) };
            let metadata = match found {
                Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
                    return Ok(None);
                }
                other => other.context(|| format!("cannot examine `{path}`"))?,
            };
            if !self.spelt_exactly(path)? {
                return Ok(None);
            }
            let entry = if metadata.is_symlink() {
                let target = fs::read_link(&host).context(|| format!("cannot read the link `{path}`"))?;
                let target = target.into_os_string().into_string().map_err(|_| {
                    Error::usage(format!("the target of the link `{path}` is not UTF-8")).hint("rename it")
                })?;
                Entry::Link { target }
            } else if metadata.is_dir() {
                Entry::Folder
            } else if metadata.is_file() {
                Entry::File { executable: is_executable(&metadata) }
            } else {
                return Ok(None);
            };
            Ok(Some((entry, metadata.len())))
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

fn is_executable(metadata: &fs::Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o100 != 0
}
