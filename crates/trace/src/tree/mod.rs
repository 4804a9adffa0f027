//! The project's files. Each is examined and read at most once, so that what is traced is what is hashed
//! and shipped, and nothing is looked at until somebody names it. In a checkout, what git calls unchanged is
//! shown as a fresh clone would have it.

mod change_detection;
mod content;
mod digest_cache;
mod git;
mod ignored;
mod imagined;
mod line_endings;
mod links;
mod memo;
mod observed_reads;
mod past_commit;
mod path;
mod stat;
mod tmpl_outputs;
mod unfetched;
mod visible;
mod walk;

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};

use self::git::{GitView, Tracked};
use self::line_endings::Conversion;
use self::memo::Memo;
use self::stat::Stat;
use self::tmpl_outputs::OwnFiles;

pub use change_detection::FileTimes;
pub use content::{Content, Role, TEXT_LIMIT, normalised};
pub use digest_cache::CachedDigest;
pub use ignored::{Omission, is_placeholder};
pub use links::Resolved;
pub use observed_reads::ObservedReads;
pub use past_commit::Past;
pub use path::ProjectPath;
pub use visible::Visible;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    File { executable: bool },
    Folder,
    Link { target: String },
}

impl Entry {
    /// What a listing tells of it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File { .. } => "file",
            Self::Folder => "folder",
            Self::Link { .. } => "link",
        }
    }
}

/// A new way of looking at the disk needs a list in `ObservedReads`, and a note in `identities`.
pub struct Tree {
    root: PathBuf,
    stats: Memo<ProjectPath, Option<Stat>>,
    closed: Memo<ProjectPath, bool>,
    absent_submodules: Memo<ProjectPath, Option<ProjectPath>>,
    listings: Memo<ProjectPath, Arc<[String]>>,
    /// Whether a folder's path has no link in it.
    linkless: Memo<ProjectPath, bool>,
    bytes: Memo<ProjectPath, Arc<[u8]>>,
    heads: Memo<(ProjectPath, u64), Digest>,
    digests: digest_cache::DigestCache,
    identities: change_detection::Identities,
    contents: Memo<(ProjectPath, bool), Content>,
    derived: Memo<(ProjectPath, TypeId), Arc<dyn Any + Send + Sync>>,
    /// How many bytes of data files are kept in memory.
    kept: AtomicU64,
    git: Arc<GitView>,
    /// Each with the digest of the bytes on disk that it is for.
    conversions: Memo<ProjectPath, (Digest, Conversion)>,
    /// The results of those that only git can repeat.
    converted: Memo<ProjectPath, Arc<[u8]>>,
    past: Option<Arc<Past>>,
    own: OwnFiles,
    /// Absent from the disk, and shown all the same.
    imagined: BTreeMap<ProjectPath, Entry>,
}

impl Tree {
    pub fn new(root: PathBuf) -> Self {
        Self {
            git: Arc::new(GitView::new(root.clone())),
            root,
            stats: Memo::default(),
            closed: Memo::default(),
            absent_submodules: Memo::default(),
            listings: Memo::default(),
            linkless: Memo::default(),
            bytes: Memo::default(),
            heads: Memo::default(),
            digests: digest_cache::DigestCache::default(),
            identities: change_detection::Identities::default(),
            contents: Memo::default(),
            derived: Memo::default(),
            kept: AtomicU64::new(0),
            conversions: Memo::default(),
            converted: Memo::default(),
            past: None,
            own: OwnFiles::default(),
            imagined: BTreeMap::new(),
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
        Ok(self.stat(path)?.map(|stat| stat.entry))
    }

    /// A file's length when it was first seen.
    pub fn size(&self, path: &ProjectPath) -> Result<u64> {
        Ok(self.stat(path)?.map_or(0, |stat| stat.size))
    }

    /// The mode of a private file or folder: one that git does not track, and that only its owner may read.
    pub fn private_mode(&self, path: &ProjectPath) -> Result<Option<u32>> {
        Ok(self.stat(path)?.and_then(|stat| stat.private))
    }

    /// The names in a folder, sorted by bytes, less tmpl's own files.
    pub fn list(&self, folder: &ProjectPath) -> Result<Arc<[String]>> {
        self.listings.get(folder, || {
            if let Some(submodule) = self.absent_submodule(folder)? {
                return Err(self.submodule_error(&submodule)?);
            }
            self.note_listing(folder);
            let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
            let names = fs::read_dir(self.host_path(folder))
                .and_then(|entries| entries.map(|entry| entry.map(name)).collect::<io::Result<Vec<_>>>());
            let mut names = match names {
                Err(_) if self.imagined.contains_key(folder) => Vec::new(),
                Err(_)
                    if self.tracked(folder)?.may_be_unfetched()
                        && self.stat(folder)?.is_some_and(|it| it.absent) =>
                {
                    Vec::new()
                }
                names => names.context(|| format!("cannot list `{folder}`"))?,
            };
            if let Some(past) = &self.past {
                let same = past.untouched_in(&self.present_path(folder));
                names.extend(same.context(|| format!("cannot list `{folder}`"))?);
            }
            names.extend(self.imagined_in(folder));
            let unfetched = self.git.unfetched_in(folder)?.into_iter();
            names.extend(unfetched.filter(|name| !self.is_restored(&folder.child(name))));
            if names.is_empty() {
                self.check_archived_submodule(folder)?;
            }
            names.sort_unstable();
            names.dedup();
            Ok(self.without_own(folder, names)?.into())
        })
    }

    /// Ends the git processes that wait for more questions. A later question starts them again.
    pub fn rest(&self) {
        self.git.rest();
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

    fn tracked(&self, path: &ProjectPath) -> Result<Tracked> {
        // Today's index says nothing of what has changed since, and that is already as a clone had it.
        if self.is_restored(path) {
            return Ok(Tracked::File { executable: None, unwatched: false });
        }
        self.git.tracked(path)
    }

    /// Whether `path` is looked for among the files of the past.
    fn is_restored(&self, path: &ProjectPath) -> bool {
        self.past.as_ref().is_some_and(|past| past.touched.contains(&self.present_path(path)))
    }
}
