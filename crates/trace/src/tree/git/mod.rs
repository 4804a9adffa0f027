//! What git says of the project's paths. Every rule is git's own, and is asked of git. The answers can be kept
//! for a later run, which starts no git while their sources are the same.

mod batch;
mod cache_invalidation;
mod checkout;
mod config;
mod ignore;
mod index;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};

use self::batch::Session;
use self::cache_invalidation::Sources;
use self::ignore::Ignore;
use super::{Memo, ProjectPath};
use crate::git::{Git, has_repository, likely_top};

pub use checkout::{Attributes, Checkout, Filter, quoted};
pub use index::{PLACEHOLDERS, Tracked};

/// Whose rules hold in a folder.
#[derive(Clone)]
enum Owner {
    Checkout(Arc<Checkout>),
    /// No checkout's, or one that ignores the whole project, as a repository of dotfiles may.
    Nobody(Arc<Ignore>),
}

#[derive(Default)]
pub struct GitView {
    root: PathBuf,
    real_root: Memo<(), PathBuf>,
    owners: Memo<ProjectPath, Owner>,
    sources: Sources,
    /// Whether there is an answer that no earlier run had.
    learnt: AtomicBool,
    tracked: Memo<ProjectPath, Tracked>,
    unfetched: Memo<ProjectPath, BTreeSet<String>>,
    ignored: Memo<(ProjectPath, bool), bool>,
    attributes: Memo<ProjectPath, Attributes>,
    tops: Memo<ProjectPath, RepoRootPosition>,
}

/// Where a folder stands among checkouts.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RepoRootPosition {
    /// It is in no checkout.
    Nowhere,
    Above,
    /// It is the top of one, which has written its files or not.
    Here {
        written: bool,
    },
}

/// Of all that git's answers follow from.
#[derive(Serialize, Deserialize)]
pub struct Signatures {
    environment: Digest,
    sources: Vec<(PathBuf, Option<Digest>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Answers {
    signatures: Signatures,
    tracked: Vec<(ProjectPath, Tracked)>,
    unfetched: Vec<(ProjectPath, BTreeSet<String>)>,
    ignored: Vec<((ProjectPath, bool), bool)>,
    attributes: Vec<(ProjectPath, Attributes)>,
    tops: Vec<(ProjectPath, RepoRootPosition)>,
}

impl GitView {
    pub fn new(root: PathBuf) -> Self {
        Self { root, ..Self::default() }
    }

    pub fn tracked(&self, path: &ProjectPath) -> Result<Tracked> {
        // One answer for a whole folder keeps the cache small.
        if self.top(&path.parent().unwrap_or_else(ProjectPath::root))? == RepoRootPosition::Nowhere {
            return Ok(Tracked::No);
        }
        self.tracked.get(path, || match self.checkout_of(path)? {
            Some(checkout) => Ok(checkout.tracked(&self.host(path)?)),
            None => Ok(Tracked::No),
        })
    }

    /// The names in `folder` that a fresh clone has even if this disk does not.
    pub fn unfetched_in(&self, folder: &ProjectPath) -> Result<BTreeSet<String>> {
        self.unfetched.get(folder, || match self.owner(folder)? {
            Owner::Checkout(checkout) => Ok(checkout.index.unfetched_in(checkout.name(&self.host(folder)?))),
            Owner::Nobody(_) => Ok(BTreeSet::new()),
        })
    }

    /// Whether the rules cover an untracked path, or a folder above it. The root is never covered.
    pub fn ignored(&self, path: &ProjectPath, is_folder: bool) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(false) };
        self.ignored.get(&(path.clone(), is_folder), || match self.owner(&parent)? {
            Owner::Checkout(checkout) => checkout.ignore.covers(&self.host(path)?, &self.sources),
            Owner::Nobody(ignore) => ignore.covers(&self.host(path)?, &self.sources),
        })
    }

    pub fn attributes(&self, file: &ProjectPath) -> Result<Attributes> {
        self.attributes.get(file, || {
            let Some(checkout) = self.checkout_of(file)? else { return Ok(Attributes::default()) };
            for folder in file.ancestors().skip(1) {
                self.sources.watch(&self.host(&folder)?.join(".gitattributes"))?;
            }
            checkout.attributes(&self.host(file)?)
        })
    }

    pub fn top(&self, folder: &ProjectPath) -> Result<RepoRootPosition> {
        self.tops.get(folder, || match self.owner(folder)? {
            Owner::Nobody(_) => Ok(RepoRootPosition::Nowhere),
            Owner::Checkout(checkout) if checkout.top() == self.host(folder)? => {
                Ok(RepoRootPosition::Here { written: checkout.has_index() })
            }
            Owner::Checkout(_) => Ok(RepoRootPosition::Above),
        })
    }

    /// The checkout that would track `path`. This starts git, whatever an earlier run has learnt.
    pub fn checkout_of(&self, path: &ProjectPath) -> Result<Option<Arc<Checkout>>> {
        match self.owner(&path.parent().unwrap_or_else(ProjectPath::root))? {
            Owner::Checkout(checkout) => Ok(Some(checkout)),
            Owner::Nobody(_) => Ok(None),
        }
    }

    /// The path as git knows it: absolute, and with no link above the root.
    pub fn host(&self, path: &ProjectPath) -> Result<PathBuf> {
        let find = || self.root.canonicalize().context(|| format!("cannot find `{}`", self.root.display()));
        let root = self.real_root.get(&(), find)?;
        Ok(if path.is_root() { root } else { root.join(path.as_str()) })
    }

    /// Ends the processes that wait for more questions.
    pub fn rest(&self) {
        for owner in self.owners.lock().values() {
            match owner {
                Owner::Checkout(checkout) => checkout.rest(),
                Owner::Nobody(ignore) => ignore.rest(),
            }
        }
    }

    fn owner(&self, folder: &ProjectPath) -> Result<Owner> {
        self.note_learning();
        self.owners.get(folder, || match folder.parent() {
            None => self.owner_of_root(),
            Some(parent) => self.owner_below(self.owner(&parent)?, self.host(folder)?),
        })
    }

    fn owner_of_root(&self) -> Result<Owner> {
        let root = self.host(&ProjectPath::root())?;
        let git = Git::checkout_around(&root)?;
        if let Some(git) = git.clone() {
            let checkout = Checkout::open(git, &root, &self.sources)?;
            if checkout.top() == root
                || checkout.tracked(&root) != Tracked::No
                || !checkout.ignore.covers(&root, &self.sources)?
            {
                return Ok(Owner::Checkout(Arc::new(checkout)));
            }
        }
        Ok(Owner::Nobody(Arc::new(Ignore::Folder { root, around: git, session: Session::default() })))
    }

    /// A submodule or a nested repository has rules of its own, and none from above.
    fn owner_below(&self, outer: Owner, folder: PathBuf) -> Result<Owner> {
        if !self.sources.watch(&folder.join(".git"))? {
            return Ok(outer);
        }
        self.sources.watch(&folder.join(".git/HEAD"))?;
        let tracked = if let Owner::Checkout(outer) = &outer { outer.tracked(&folder) } else { Tracked::No };
        if matches!(tracked, Tracked::Folder { .. }) || !has_repository(&folder) {
            return Ok(outer);
        }
        match Git::checkout_around(&folder) {
            Ok(Some(git)) if git.folder() == folder => {
                Ok(Owner::Checkout(Arc::new(Checkout::open(git, &folder, &self.sources)?)))
            }
            // To git, a copy of a submodule whose `.git` leads nowhere is an ordinary folder.
            Err(error) if tracked == Tracked::Submodule || !names_no_repository(&error) => Err(error),
            _ => Ok(outer),
        }
    }

    pub fn note_learning(&self) {
        self.learnt.store(true, Relaxed);
    }

    pub fn has_learnt(&self) -> bool {
        self.learnt.load(Relaxed)
    }

    /// `None` if an answer could not be had.
    pub fn signatures(&self) -> Option<Signatures> {
        let failed = [
            self.tracked.failed(),
            self.unfetched.failed(),
            self.ignored.failed(),
            self.attributes.failed(),
            self.tops.failed(),
        ];
        let sources = self.sources.0.all(Clone::clone).filter(|_| !failed.contains(&true))?;
        Some(Signatures { environment: self.environment()?, sources })
    }

    pub fn still_has(&self, Signatures { environment, sources }: &Signatures) -> bool {
        self.environment() == Some(*environment) && self.sources.are_still(sources)
    }

    pub fn answers(&self) -> Option<Answers> {
        Some(Answers {
            signatures: self.signatures()?,
            tracked: self.tracked.all(Clone::clone)?,
            unfetched: self.unfetched.all(Clone::clone)?,
            ignored: self.ignored.all(Clone::clone)?,
            attributes: self.attributes.all(Clone::clone)?,
            tops: self.tops.all(Clone::clone)?,
        })
    }

    /// Takes over an earlier run's answers if all their sources are the same, and returns whether they are.
    pub fn adopt(&self, earlier: &Answers) -> bool {
        let Answers { signatures, tracked, unfetched, ignored, attributes, tops } = earlier;
        let holds = self.still_has(signatures);
        if holds {
            self.tracked.extend(tracked);
            self.unfetched.extend(unfetched);
            self.ignored.extend(ignored);
            self.attributes.extend(attributes);
            self.tops.extend(tops);
        }
        holds
    }

    /// Asks git again what a trace depends on directly. The rest shows in the tree's entries and bytes.
    pub fn confirms(&self, Answers { tracked, ignored, tops, .. }: &Answers) -> bool {
        tracked.iter().all(|(path, then)| self.tracked(path).is_ok_and(|now| now == *then))
            && tops.iter().all(|(folder, then)| self.top(folder).is_ok_and(|now| now == *then))
            && ignored
                .iter()
                .all(|((path, is_folder), then)| self.ignored(path, *is_folder).is_ok_and(|now| now == *then))
    }

    /// What decides which files git reads.
    fn environment(&self) -> Option<Digest> {
        let root = self.host(&ProjectPath::root()).ok()?;
        let counts = |name: &[u8]| {
            name.starts_with(b"GIT_") || matches!(name, b"HOME" | b"XDG_CONFIG_HOME" | b"SUDO_UID")
        };
        let variables: BTreeSet<_> =
            std::env::vars_os().filter(|(name, _)| counts(name.as_bytes())).collect();
        Some(Digest::of(format!("{:?}", (&root, likely_top(&root), variables))))
    }
}

fn names_no_repository(error: &Error) -> bool {
    error
        .report()
        .details
        .iter()
        .any(|line| line.contains("not a git repository") || line.contains("gitfile"))
}
