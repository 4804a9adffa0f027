//! Working folders. Each has a lock beside it that its owner holds, so a folder whose lock can be
//! taken is provably abandoned.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{if_present, is_hex, names_in, remove_if_present};
use tmpl_base::random::random_id;

const ID_DIGITS: usize = 12;

pub struct WorkFolder {
    pub id: String,
    pub path: PathBuf,
    /// Whoever is given a copy keeps the folder alive.
    pub lock: File,
}

impl WorkFolder {
    pub fn new(parent: &Path) -> Result<Self> {
        let doing = || format!("cannot make a working folder in {}", parent.display());
        loop {
            let id = random_id(ID_DIGITS)?;
            let path = parent.join(&id);
            let lock = File::create_new(path.with_extension("lock")).context(doing)?;
            lock.lock().context(doing)?;
            // A sweep may have taken the lock for abandoned in the moment before it was held.
            if lock.metadata().context(doing)?.nlink() > 0 {
                fs::create_dir(&path).and_then(|()| disinherit(&path)).context(doing)?;
                return Ok(Self { id, path, lock });
            }
        }
    }

    /// The ids of the folders in `parent`, sorted.
    pub fn ids(parent: &Path) -> Result<Vec<String>> {
        let names = names_in(parent)?;
        let ids = names.iter().filter_map(|name| name.strip_suffix(".lock"));
        Ok(ids.filter(|id| Self::is_id(id)).map(String::from).collect())
    }

    pub fn is_id(text: &str) -> bool {
        is_hex(text, ID_DIGITS)
    }

    /// Takes over every folder whose owner has gone. One at a time, since each takes an open file.
    pub fn abandoned(parent: &Path) -> Result<impl Iterator<Item = Result<Self>> + use<>> {
        let (ids, parent) = (Self::ids(parent)?, parent.to_owned());
        let take = move |id: String| {
            Ok(Self::open(&parent, &id)?.filter(|(_, owned)| !owned).map(|(work_folder, _)| work_folder))
        };
        Ok(ids.into_iter().map(take).filter_map(Result::transpose))
    }

    /// Opens a folder, and tells whether somebody else owns it. If nobody does, the caller now does.
    pub fn open(parent: &Path, id: &str) -> Result<Option<(Self, bool)>> {
        let path = parent.join(id);
        let lock = if_present(File::open(path.with_extension("lock")));
        let Some(lock) = lock.context(|| format!("cannot examine {}", path.display()))? else {
            return Ok(None);
        };
        let work_folder = Self { id: id.to_owned(), path, lock };
        work_folder.take_over().map(|taken| Some((work_folder, !taken)))
    }

    /// Returns whether the folder is now the caller's.
    pub fn take_over(&self) -> Result<bool> {
        match self.lock.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => {
                Err(error).context(|| format!("cannot lock {}", self.path.display()))
            }
        }
    }

    /// To be called once the folder itself is gone.
    pub fn release(self) -> Result<()> {
        remove_if_present(&self.path.with_extension("lock"))
    }
}

/// A default ACL or a setgid bit of a folder above would pass to every file that a guest makes here.
fn disinherit(folder: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match rustix::fs::removexattr(folder, "system.posix_acl_default") {
        Err(rustix::io::Errno::NODATA | rustix::io::Errno::NOTSUP) => {}
        removed => removed?,
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(0o700))
}
