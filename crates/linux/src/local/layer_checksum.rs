//! Notices a layer whose files were cut, changed or lost after it was made. As in git's index, sizes and
//! times only say when the bytes must be read again, so a store that was copied is still whole.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use async_trait::async_trait;
use flate2::Crc;
use serde::{Deserialize, Serialize};
use tmpl_archive::read_file;
use tmpl_backend::{CachedLayer, Origin, Purpose};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, unless_damaged};
use tmpl_base::fs::{deep, if_present, write_durably};
use tmpl_base::json::to_json;
use tmpl_base::ui::Ui;
use tmpl_model::receipt::{LayerNotes, SnapshotId};

use super::{Store, guest_files};
use crate::store::Layers;

const FILE: &str = "census.json";

/// Checksums, since they guard against accidents: whoever can change a layer can change these too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LayerChecksum {
    /// Of names, modes, sizes and times.
    stamp: u32,
    /// Of names, modes, links and bytes, if those were read.
    content: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Reads the bytes only if a size or a time has changed.
    Quick,
    Thorough,
}

/// A store whose layers each have a checksum.
#[async_trait(?Send)]
pub trait ChecksummedLayers {
    fn layers(&self) -> &Layers;

    /// The layers that this run has made or found whole.
    fn examined(&self) -> &RefCell<BTreeSet<String>>;

    /// Of a layer's folder. The error `is_lost` if that lacks its files altogether.
    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum>;

    /// Makes a layer of the folder `staged`.
    async fn commit(
        &self,
        staged: &Path,
        parent: Option<&SnapshotId>,
        key: Option<Digest>,
        notes: &LayerNotes,
    ) -> Result<SnapshotId> {
        let checksum = to_json(&self.checksum(staged, true).await?)?;
        fs::write(staged.join(FILE), checksum).context(|| format!("cannot write in {}", staged.display()))?;
        let id = self.layers().commit(staged, parent, key, notes)?;
        self.examined().borrow_mut().insert(id.0.clone());
        Ok(id)
    }

    /// A layer that is not whole stops being one, and takes with it the builds that stand on it.
    async fn is_whole(&self, id: &SnapshotId, depth: Depth) -> Result<bool> {
        if depth == Depth::Quick && self.examined().borrow().contains(&id.0) {
            return Ok(true);
        }
        let layer = self.layers().path(id);
        let kept = if_present(fs::read(layer.join(FILE)))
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
                write_durably(&layer.join(FILE), &to_json(&found)?)?;
            }
            Ok(found.content == kept.content)
        };
        let whole = unless_damaged(compare.await)?.unwrap_or(false);
        match whole {
            true => drop(self.examined().borrow_mut().insert(id.0.clone())),
            false => self.layers().condemn(id)?,
        }
        Ok(whole)
    }

    /// The newest layer with this key on this parent that is whole.
    async fn find_whole(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
        ui: &Ui,
    ) -> Result<Option<CachedLayer>> {
        while let Some(layer) = self.layers().find(parent, key)? {
            if self.is_whole(&layer.snapshot, Depth::Quick).await? {
                return Ok(Some(layer));
            }
            ui.warn(damage(&self.layers().path(&layer.snapshot)) + "; making it again");
        }
        Ok(None)
    }

    async fn refuse_damaged(&self, top: &SnapshotId, depth: Depth) -> Result<()> {
        // All are examined, so that one build repairs them all.
        let mut damaged = None;
        for id in self.layers().chain(top)?.0 {
            if !self.is_whole(&id, depth).await? {
                damaged = Some(id);
            }
        }
        let Some(id) = damaged else { return Ok(()) };
        Err(Error::damaged(damage(&self.layers().path(&id)))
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

#[async_trait(?Send)]
impl ChecksummedLayers for Store {
    fn layers(&self) -> &Layers {
        &self.layers
    }

    fn examined(&self) -> &RefCell<BTreeSet<String>> {
        &self.examined
    }

    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum> {
        let root = layer.join("fs");
        match if_present(root.metadata()).context(|| format!("cannot examine {}", layer.display()))? {
            Some(found) if found.is_dir() => guest_files::checksum(self.identity()?, &root, read).await,
            _ => Err(Error::absent(damage(layer))),
        }
    }
}

fn damage(layer: &Path) -> String {
    format!("the files of the layer {} have changed since it was made", layer.display())
}

pub fn take(root: &Path, read: bool) -> Result<LayerChecksum> {
    take_of(root, |_| true, read)
}

/// Of the entries of `root` for which `counts` holds, and all below them. Owners are left out, since they read differently
/// inside a user namespace.
pub fn take_of(root: &Path, counts: fn(&OsStr) -> bool, read: bool) -> Result<LayerChecksum> {
    let (mut stamp, mut content) = (Crc::new(), Crc::new());
    let mut buffer = vec![0; if read { 1 << 17 } else { 0 }];
    let mut count = |path: &Path| -> io::Result<()> {
        let found = path.symlink_metadata()?;
        let name = path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes();
        let size = if found.is_dir() { 0 } else { found.size() };
        for field in [name, b"\0", &found.mode().to_le_bytes(), &size.to_le_bytes()] {
            stamp.update(field);
            content.update(field);
        }
        [found.mtime(), found.mtime_nsec()].iter().for_each(|part| stamp.update(&part.to_le_bytes()));
        if read && found.is_symlink() {
            content.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else if read && found.is_file() && size > 0 {
            let mut file = read_file(File::open(path)?)?;
            loop {
                add_zeros(&mut content, file.hole());
                file.skip(file.hole());
                let length @ 1.. = file.read(&mut buffer)? else { break };
                content.update(&buffer[..length]);
            }
        }
        Ok(())
    };
    let entries = deep::walk(root).min_depth(1).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.depth() > 1 || counts(entry.file_name())) {
        let path = entry.map_err(|error| deep::failure(root, error))?.into_path();
        count(&path).map_err(|error| deep::failure_at(root, &path, error))?;
    }
    Ok(LayerChecksum { stamp: stamp.sum(), content: read.then(|| content.sum()) })
}

/// As if they had been read, so that a copy of the store may have other holes. It takes a step for each bit of `count`.
fn add_zeros(sum: &mut Crc, count: u64) {
    let mut run = Crc::new();
    for bit in (0..u64::BITS - count.leading_zeros()).rev() {
        let half = std::mem::take(&mut run);
        run.combine(&half);
        run.combine(&half);
        run.update(&[0][..(count >> bit & 1) as usize]);
    }
    if count > 0 {
        sum.combine(&run);
    }
}
