//! Notices a layer whose files were cut, changed or lost after it was made. As in git's index, sizes and
//! times only say when the bytes must be read again, so a store that was copied is still whole.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use flate2::Crc;
use serde::{Deserialize, Serialize};

use super::{Store, chore};
use crate::archive::read_file;
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::receipt::{Notes, SnapshotId, to_json};
use crate::store::{deep, if_present};

const FILE: &str = "census.json";

/// Checksums, since they guard against accidents: whoever can change a layer can change these too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Census {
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

impl Store {
    /// Makes a layer of the folder `staged`.
    pub(super) async fn commit(
        &self,
        staged: &Path,
        parent: Option<&SnapshotId>,
        key: Option<Digest>,
        notes: &Notes,
    ) -> Result<SnapshotId> {
        let census = chore::census(self.identity()?, &staged.join("fs"), true).await?;
        write(staged, census)?;
        let id = self.layers.commit(staged, parent, key, notes)?;
        self.examined.borrow_mut().insert(id.0.clone());
        Ok(id)
    }

    /// A layer that is not whole stops being one, and takes with it the builds that stand on it.
    pub(super) async fn is_whole(&self, id: &SnapshotId, depth: Depth) -> Result<bool> {
        if depth == Depth::Quick && self.examined.borrow().contains(&id.0) {
            return Ok(true);
        }
        let (layer, identity) = (self.layers.path(id), self.identity()?);
        let doing = || format!("cannot examine {}", layer.display());
        let kept = if_present(fs::read(layer.join(FILE))).context(doing)?;
        // Without its census a layer can only be trusted.
        let Some(kept) = kept.and_then(|bytes| serde_json::from_slice::<Census>(&bytes).ok()) else {
            return Ok(true);
        };
        let root = layer.join("fs");
        let whole = if !if_present(root.metadata()).context(doing)?.is_some_and(|root| root.is_dir()) {
            false
        } else if depth == Depth::Quick && chore::census(identity, &root, false).await?.stamp == kept.stamp {
            true
        } else {
            let found = chore::census(identity, &root, true).await?;
            if found.content == kept.content && found.stamp != kept.stamp {
                write(&layer, found)?;
            }
            found.content == kept.content
        };
        match whole {
            true => drop(self.examined.borrow_mut().insert(id.0.clone())),
            false => self.layers.condemn(id)?,
        }
        Ok(whole)
    }

    pub(super) async fn refuse_damaged(&self, top: &SnapshotId, depth: Depth) -> Result<()> {
        // All are examined, so that one build repairs them all.
        let mut damaged = None;
        for id in self.layers.chain(top)?.0 {
            if !self.is_whole(&id, depth).await? {
                damaged = Some(id);
            }
        }
        let Some(id) = damaged else { return Ok(()) };
        Err(Error::damaged(damage(&self.layers.path(&id)))
            .detail("the builds that stand on it have been dropped")
            .hint("run `tmpl build` to make them again"))
    }
}

pub fn damage(layer: &Path) -> String {
    format!("the files of the layer {} have changed since it was made", layer.display())
}

fn write(layer: &Path, census: Census) -> Result<()> {
    fs::write(layer.join(FILE), to_json(&census)?).context(|| format!("cannot write in {}", layer.display()))
}

/// Owners are left out, since they read differently inside a user namespace.
pub fn take(root: &Path, read: bool) -> Result<Census> {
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
    for entry in deep::walk(root).min_depth(1).sort_by_file_name() {
        let path = entry.map_err(|error| deep::failure(root, error))?.into_path();
        count(&path).map_err(|error| deep::failure_at(root, &path, error))?;
    }
    Ok(Census { stamp: stamp.sum(), content: read.then(|| content.sum()) })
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
