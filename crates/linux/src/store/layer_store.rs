//! What `local` and `qemu` have in common: a folder of the home with `layers`, `builds` and `machines`. They differ
//! in what a layer holds, and so in how its files are read and removed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tmpl_backend::{BackendContext, CachedLayer, Origin, Purpose, Sweep};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, unless_damaged, with_cleanup};
use tmpl_base::fs::{if_present, write_durably};
use tmpl_base::json::to_json;
use tmpl_model::receipt::{LayerNotes, SnapshotId};

use super::receipts::Records;
use super::{LayerChecksum, Layers, WorkFolder, sweep_interval};

const CHECKSUM_FILE: &str = "census.json";

pub struct StoreState {
    pub layers: Layers,
    /// Holds a [`WorkFolder`] for each machine.
    pub machines: PathBuf,
    pub(super) folder: PathBuf,
    /// Holds the records of every project.
    pub(super) builds: PathBuf,
    pub(super) records: Records,
    /// The layers that this run has made or found whole.
    examined: RefCell<BTreeSet<String>>,
}

impl StoreState {
    /// `name` is its folder in the home.
    pub fn new(name: &str, BackendContext { project, arch, home, ui, .. }: &BackendContext) -> Self {
        let folder = home.path(name);
        let builds = folder.join("builds");
        Self {
            layers: Layers::new(folder.join("layers")),
            machines: folder.join("machines"),
            records: Records { folder: builds.join(format!("{project}/{arch}")), ui: ui.clone() },
            examined: RefCell::default(),
            builds,
            folder,
        }
    }
}

/// A folder that `gc` may remove.
pub struct Garbage {
    /// What `gc` calls it.
    pub what: String,
    pub folder: PathBuf,
    /// Keeps it unused.
    pub lock: Option<File>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Reads the bytes only if a size or a time has changed.
    Quick,
    Thorough,
}

#[async_trait(?Send)]
pub trait LayerStore {
    fn state(&self) -> &StoreState;

    /// Of a layer's folder. The error `is_lost` if that lacks its files altogether.
    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum>;

    /// The disk space that a folder of the store takes.
    async fn measure(&self, folder: &Path) -> Result<u64>;

    async fn remove_tree(&self, folder: &Path) -> Result<()>;

    /// Removes a machine's working folder. Nothing may be running in it.
    async fn clear(&self, work_folder: WorkFolder) -> Result<()>;

    /// The project's caches that are idle or expired, or if `all` just not in use. Each takes an open file, so they
    /// come one at a time.
    fn spare_caches(&self, all: bool) -> Result<Box<dyn Iterator<Item = Result<Garbage>> + '_>>;

    /// Removes the machines of killed runs.
    async fn sweep(&self, when: Sweep) -> Result<()> {
        let machines = &self.state().machines;
        let sweep = async {
            let mut outcome = Ok(());
            for work_folder in WorkFolder::abandoned(machines)? {
                outcome = with_cleanup(outcome, async { self.clear(work_folder?).await }.await);
            }
            outcome.and_then(|()| Ok(WorkFolder::ids(machines)?.len()))
        };
        sweep_interval::run(when, &self.state().folder.join("swept"), sweep).await
    }

    /// Makes a layer of the folder `staged`.
    async fn commit(
        &self,
        staged: &Path,
        parent: Option<&SnapshotId>,
        key: Option<Digest>,
        notes: &LayerNotes,
    ) -> Result<SnapshotId> {
        let checksum = to_json(&self.checksum(staged, true).await?)?;
        fs::write(staged.join(CHECKSUM_FILE), checksum)
            .context(|| format!("cannot write in {}", staged.display()))?;
        let id = self.state().layers.commit(staged, parent, key, notes)?;
        self.state().examined.borrow_mut().insert(id.0.clone());
        Ok(id)
    }

    /// A layer that is not whole stops being one, and takes with it the builds that stand on it.
    async fn is_whole(&self, id: &SnapshotId, depth: Depth) -> Result<bool> {
        if depth == Depth::Quick && self.state().examined.borrow().contains(&id.0) {
            return Ok(true);
        }
        let layer = self.state().layers.path(id);
        let kept = if_present(fs::read(layer.join(CHECKSUM_FILE)))
            .context(|| format!("cannot examine {}", layer.display()))?;
        // A layer from before there were checksums can only be trusted.
        let Some(kept) = kept else { return Ok(true) };
        let compare = async {
            let Ok(kept) = serde_json::from_slice::<LayerChecksum>(&kept) else { return Ok(false) };
            if depth == Depth::Quick && self.checksum(&layer, false).await?.stamp == kept.stamp {
                return Ok(true);
            }
            let found = self.checksum(&layer, true).await?;
            if found.content == kept.content && found.stamp != kept.stamp {
                write_durably(&layer.join(CHECKSUM_FILE), &to_json(&found)?)?;
            }
            Ok(found.content == kept.content)
        };
        let whole = unless_damaged(compare.await)?.unwrap_or(false);
        match whole {
            true => drop(self.state().examined.borrow_mut().insert(id.0.clone())),
            false => self.state().layers.condemn(id)?,
        }
        Ok(whole)
    }

    /// The newest layer with this key on this parent that is whole.
    async fn find_whole(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        self.find_whole_among(parent, key, &|_| Ok(true)).await
    }

    async fn find_whole_among(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
        wanted: &dyn for<'a> Fn(&'a SnapshotId) -> Result<bool>,
    ) -> Result<Option<CachedLayer>> {
        let (state, key) = (self.state(), key.to_string());
        while let Some(layer) = state.layers.search(parent, |found, id| Ok(found == key && wanted(id)?))? {
            if self.is_whole(&layer.snapshot, Depth::Quick).await? {
                return Ok(Some(layer));
            }
            state.records.ui.warn(damage(&state.layers.path(&layer.snapshot)) + "; making it again");
        }
        Ok(None)
    }

    async fn refuse_damaged(&self, top: &SnapshotId, depth: Depth) -> Result<()> {
        // All are examined, so that one build repairs them all.
        let mut damaged = None;
        for id in self.state().layers.chain(top)?.0 {
            if !self.is_whole(&id, depth).await? {
                damaged = Some(id);
            }
        }
        let Some(id) = damaged else { return Ok(()) };
        Err(Error::damaged(damage(&self.state().layers.path(&id)))
            .detail("the builds that stand on it have been dropped")
            .hint("run `tmpl build` to make them again"))
    }

    /// A person's fork must start at once, and keeps nothing that others would stand on.
    async fn refuse_damaged_origin(&self, origin: &Origin<'_>, purpose: Purpose) -> Result<()> {
        match (origin, purpose) {
            (Origin::Snapshot(top), Purpose::Build | Purpose::Check) => {
                self.refuse_damaged(top, Depth::Quick).await
            }
            _ => Ok(()),
        }
    }
}

pub fn damage(layer: &Path) -> String {
    format!("the files of the layer {} have changed since it was made", layer.display())
}
