//! The files as they once were, given as what differs from today's. It costs as much as the change is
//! large, however large the checkout.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub struct Past {
    /// Holds, each under its whole path, those of `touched` that existed then.
    pub mirror: PathBuf,
    /// The paths that differ, and every folder above them.
    pub touched: HashSet<PathBuf>,
}

impl Past {
    pub fn mirrored(&self, path: &Path) -> PathBuf {
        self.mirror.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Where to look for what was at `path`.
    pub(super) fn locate(&self, path: PathBuf) -> PathBuf {
        if self.touched.contains(&path) { self.mirrored(&path) } else { path }
    }

    /// The names that a touched folder had, and that the mirror lacks because they are still the same.
    pub(super) fn untouched_in(&self, folder: &Path) -> io::Result<Vec<String>> {
        if !self.touched.contains(folder) || !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(Vec::new());
        }
        let entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        let same = entries.iter().filter(|entry| !self.touched.contains(&entry.path()));
        Ok(same.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }
}
