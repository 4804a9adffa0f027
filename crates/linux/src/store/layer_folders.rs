//! Layers, each a folder that never changes once it has its name:
//!
//! - `layer.json`: its key, its parent and its notes. A shared lock on this marks it as in use.
//! - `users/`: an empty file for each layer (`KEY.ID`) and build (`build.ID`) that stands on it. This
//!   is both the cache's index and the proof that a layer may go. `ROOT` holds those of the bases.
//! - `synced`: present once it would survive a power cut. Until then it counts only in the boot that
//!   made it, which lets a build flush the disk once instead of after every step.
//! - whatever else the backend put there.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tmpl_backend::CachedLayer;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, unless_damaged};
use tmpl_base::fs::{if_present, is_hex, is_present, names_in, remove_if_present};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::random::random_id;
use tmpl_base::wait;
use tmpl_model::receipt::{BuildHistory, BuildId, LayerNotes, SnapshotId};

use super::LayerLocks;

const FORMAT: u32 = 1;
const ROOT: &str = "root";
/// An id is a serial number and then random digits.
const SERIAL_DIGITS: usize = 12;
const RANDOM_DIGITS: usize = 6;

pub struct Layers {
    folder: PathBuf,
    held: LayerLocks,
    /// The top layers of the builds that this run has found whole.
    whole: RefCell<BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    key: Option<Digest>,
    parent: Option<SnapshotId>,
    boot: String,
    notes: LayerNotes,
}

impl Layers {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, held: LayerLocks::default(), whole: RefCell::default() }
    }

    pub fn path(&self, id: &SnapshotId) -> PathBuf {
        self.folder.join(&id.0)
    }

    fn exists(&self, id: &SnapshotId) -> Result<bool> {
        is_present(&self.path(id).join("layer.json"))
    }

    /// A layer on exactly this parent that is `wanted`, by its key and its id. Of one key, the newest.
    pub fn search(
        &self,
        parent: Option<&SnapshotId>,
        wanted: impl Fn(&str, &SnapshotId) -> Result<bool>,
    ) -> Result<Option<CachedLayer>> {
        for (key, id) in names_in(&self.users(parent))?.iter().rev().filter_map(|name| name.split_once('.')) {
            let snapshot = SnapshotId(id.to_owned());
            if wanted(key, &snapshot)?
                && let Some((description, lock)) = self.open(&snapshot)?
            {
                self.hold_instead(parent, &snapshot, lock);
                return Ok(Some(CachedLayer { snapshot, notes: description.notes }));
            }
        }
        Ok(None)
    }

    /// A layer and all beneath it, top first, and a lock that keeps them all in place.
    pub fn chain(&self, top: &SnapshotId) -> Result<(Vec<SnapshotId>, File)> {
        self.chain_above(top, &BTreeSet::new())
    }

    fn chain_above(&self, top: &SnapshotId, ends: &BTreeSet<String>) -> Result<(Vec<SnapshotId>, File)> {
        let gone = |id: &SnapshotId| {
            Error::absent(format!("the layer {} is missing or damaged", self.path(id).display()))
                .hint("run `tmpl build --force` to make it again")
        };
        let (mut description, lock) = self.open(top)?.ok_or_else(|| gone(top))?;
        let mut chain = vec![top.clone()];
        while let Some(parent) = description.parent.filter(|it| !chain.contains(it) && !ends.contains(&it.0))
        {
            (description, _) = self.open(&parent)?.ok_or_else(|| gone(&parent))?;
            chain.push(parent);
        }
        Ok((chain, lock))
    }

    /// Leaves out the builds that have lost a layer. A parent's layers are not read again for each descendant.
    pub fn whole_builds(&self, record: BuildHistory) -> Result<BuildHistory> {
        let mut builds = Vec::new();
        for receipt in record.builds {
            let mut whole = self.whole.borrow_mut();
            if unless_damaged(self.chain_above(&receipt.snapshot, &whole))?.is_some() {
                whole.insert(receipt.snapshot.0.clone());
                builds.push(receipt);
            } else {
                whole.clear();
            }
        }
        Ok(BuildHistory { builds, ..record })
    }

    /// Makes a layer of the folder `staged`, which must be on the store's file system.
    pub fn commit(
        &self,
        staged: &Path,
        parent: Option<&SnapshotId>,
        key: Option<Digest>,
        notes: &LayerNotes,
    ) -> Result<SnapshotId> {
        let id = self.next_id(parent)?;
        let description =
            Description { format: FORMAT, key, parent: parent.cloned(), boot: boot()?, notes: notes.clone() };
        let json = to_json(&description)?;
        let commit = || -> std::io::Result<File> {
            fs::write(staged.join("layer.json"), json)?;
            fs::create_dir(staged.join("users"))?;
            let lock = File::open(staged.join("layer.json"))?;
            lock.lock_shared()?;
            // Marked first: a mark without a layer is a miss, but a layer without one could lose its parent.
            // Private, because layers hold setuid programs that other users must not reach.
            DirBuilder::new().recursive(true).mode(0o700).create(self.users(parent))?;
            File::create(self.mark(&id, &description))?;
            fs::rename(staged, self.path(&id))?;
            Ok(lock)
        };
        let lock = commit().context(|| format!("cannot add a layer to {}", self.folder.display()))?;
        self.hold_instead(parent, &id, lock);
        Ok(id)
    }

    /// A layer that is held keeps all beneath it.
    fn hold_instead(&self, parent: Option<&SnapshotId>, id: &SnapshotId, lock: File) {
        self.held.add(&id.0, lock);
        parent.inspect(|parent| self.held.remove(&parent.0));
    }

    /// It sorts after its parent's and after those of the layers on that parent, whatever the clock says.
    fn next_id(&self, parent: Option<&SnapshotId>) -> Result<SnapshotId> {
        let users = names_in(&self.users(parent))?;
        let siblings =
            users.iter().filter_map(|name| name.split_once('.')).filter(|(kind, _)| *kind != "build");
        let ids = siblings.map(|(_, id)| id).chain(parent.map(|parent| parent.0.as_str()));
        let taken = ids.filter_map(|id| i64::from_str_radix(id.get(..SERIAL_DIGITS)?, 16).ok());
        let serial =
            taken.fold(jiff::Timestamp::now().as_millisecond(), |serial, taken| serial.max(taken + 1));
        Ok(SnapshotId(format!("{serial:0SERIAL_DIGITS$x}{}", random_id(RANDOM_DIGITS)?)))
    }

    /// Keeps a chain for a build, and returns once it is safely on disk.
    pub fn hold(&self, top: &SnapshotId, build: &BuildId) -> Result<()> {
        let (chain, lock) = self.chain(top)?;
        let marks = chain.iter().map(|id| self.path(id).join("synced"));
        let unsynced: Vec<_> = marks.filter(|mark| !mark.exists()).collect();
        let hold = || -> std::io::Result<()> {
            File::create(self.build_mark(top, build))?;
            if unsynced.is_empty() {
                return File::open(self.users(Some(top)))?.sync_all();
            }
            rustix::fs::syncfs(&lock)?;
            unsynced.iter().try_for_each(|mark| File::create(mark).map(drop))?;
            // The marks must outlast a power cut too, or a published build would look unfinished.
            Ok(rustix::fs::syncfs(&lock)?)
        };
        hold().context(|| format!("cannot flush {}", self.folder.display()))
    }

    /// Lets go of a build's chain, or of a layer that has no build. What nothing else needs stops being
    /// a layer, and is returned for the backend to remove.
    pub fn release(&self, top: &SnapshotId, build: Option<&BuildId>) -> Result<Vec<PathBuf>> {
        if let Some(build) = build {
            remove_if_present(&self.build_mark(top, build))?;
        }
        let (mut retired, mut next) = (Vec::new(), Some(top.clone()));
        while let Some(id) = next {
            let Some((description, lock)) = self.open(&id)? else { break };
            if !self.seize(&lock)? || !names_in(&self.users(Some(&id)))?.is_empty() {
                break;
            }
            retired.push(self.retire(&id, Some(&description))?);
            next = description.parent.filter(|_| build.is_some());
        }
        Ok(retired)
    }

    /// Retires every layer that is not in use and on which stands no build of those that `builds` lists,
    /// and returns their ids and folders.
    pub fn collect(
        &self,
        builds: impl Fn() -> Result<BTreeSet<String>>,
        dry_run: bool,
    ) -> Result<BTreeMap<String, PathBuf>> {
        let (mut retired, mut known) = (BTreeMap::new(), builds()?);
        // Newest first, so that a layer is judged after those that stand on it.
        let ids = names_in(&self.folder)?.into_iter().rev();
        for id in ids.filter(|id| is_hex(id, SERIAL_DIGITS + RANDOM_DIGITS)).map(SnapshotId) {
            let found = self.open(&id)?;
            if found.is_none() && self.used_though_damaged(&id, &retired)? {
                continue;
            }
            if let Some((_, lock)) = &found {
                if !self.seize(lock)? {
                    continue;
                }
                let users = names_in(&self.users(Some(&id)))?;
                let users: Vec<_> = users.iter().filter_map(|name| name.split_once('.')).collect();
                // A build may have ended since the list was made.
                if users.iter().any(|&(kind, user)| kind == "build" && !known.contains(user)) {
                    known = builds()?;
                }
                if users.iter().any(|&(kind, user)| kind == "build" && known.contains(user))
                    || self.is_parent(&id, &retired)?
                {
                    continue;
                }
            }
            if !dry_run {
                self.retire(&id, found.as_ref().map(|(description, _)| description))?;
            }
            retired.insert(id.0.clone(), self.path(&id));
        }
        Ok(retired)
    }

    /// Makes a damaged layer count as absent. Its folder stays, since a fork may be running on it.
    pub fn condemn(&self, id: &SnapshotId) -> Result<()> {
        self.whole.borrow_mut().clear();
        let path = self.path(id).join("layer.json");
        File::create(&path).map(drop).context(|| format!("cannot write {}", path.display()))
    }

    fn used_though_damaged(&self, id: &SnapshotId, retired: &BTreeMap<String, PathBuf>) -> Result<bool> {
        let path = self.path(id).join("layer.json");
        match if_present(File::open(&path)).context(|| format!("cannot read {}", path.display()))? {
            Some(lock) => Ok(!self.seize(&lock)? || self.is_parent(id, retired)?),
            None => Ok(false),
        }
    }

    /// Whether a layer that is not `retired` stands on this one.
    fn is_parent(&self, id: &SnapshotId, retired: &BTreeMap<String, PathBuf>) -> Result<bool> {
        for (kind, user) in names_in(&self.users(Some(id)))?.iter().filter_map(|name| name.split_once('.')) {
            if kind != "build" && !retired.contains_key(user) && self.exists(&SnapshotId(user.into()))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether nobody else uses the layer. If so, nobody can start to while the lock lives.
    fn seize(&self, lock: &File) -> Result<bool> {
        match lock.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error).context(|| "cannot lock a layer"),
        }
    }

    /// Without its description a folder is waste, however much of it is removed before a crash.
    fn retire(&self, id: &SnapshotId, description: Option<&Description>) -> Result<PathBuf> {
        remove_if_present(&self.path(id).join("layer.json"))?;
        description.map_or(Ok(()), |description| remove_if_present(&self.mark(id, description)))?;
        Ok(self.path(id))
    }

    /// Locks and reads a layer. One that is damaged, or that a crash may have left unwritten, is absent.
    fn open(&self, id: &SnapshotId) -> Result<Option<(Description, File)>> {
        let path = self.path(id).join("layer.json");
        let doing = || format!("cannot read {}", path.display());
        let Some(mut file) = if_present(File::open(&path)).context(doing)? else {
            return Ok(None);
        };
        wait::lock(&file, &path.to_string_lossy(), File::try_lock_shared)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).context(doing)?;
        let read =
            unless_damaged(read_versioned::<Description>(&bytes, FORMAT, &path.display().to_string()))?;
        let Some(description) = read else { return Ok(None) };
        // It may have been retired while the lock was awaited.
        let whole = is_present(&path)?
            && (is_present(&path.with_file_name("synced"))? || description.boot == boot()?);
        Ok(whole.then_some((description, file)))
    }

    fn users(&self, id: Option<&SnapshotId>) -> PathBuf {
        self.folder.join(id.map_or(ROOT, |id| &id.0)).join("users")
    }

    fn mark(&self, id: &SnapshotId, description: &Description) -> PathBuf {
        let key = description.key.map_or("failed".to_owned(), |key| key.to_string());
        self.users(description.parent.as_ref()).join(format!("{key}.{id}"))
    }

    fn build_mark(&self, id: &SnapshotId, build: &BuildId) -> PathBuf {
        self.users(Some(id)).join(format!("build.{build}"))
    }
}

/// Names this boot. Where the kernel will not, each process counts as a boot of its own.
fn boot() -> Result<String> {
    const FILE: &str = "/proc/sys/kernel/random/boot_id";
    let id = if_present(fs::read_to_string(FILE)).context(|| format!("cannot read {FILE}"))?;
    Ok(id.map_or_else(|| format!("process {}", std::process::id()), |id| id.trim().to_owned()))
}
