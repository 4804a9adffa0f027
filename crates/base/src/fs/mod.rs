//! Files on the host that may be absent, or vanish while they are looked at.

pub mod deep;
mod durable;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub use durable::{inherit_access, write_durably};

use crate::error::{Context, Result};

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Unlike `Path::exists`, it does not take a failed look for an absent file.
pub fn is_present(path: &Path) -> Result<bool> {
    path.try_exists().context(|| format!("cannot examine {}", path.display()))
}

/// Whether a name is an id or a hash as tmpl writes them. The home may be a folder that has other
/// people's files too, so nothing is removed from it under any other name.
pub fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The names in a folder, sorted. A folder that is absent has none.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        let entries = if_present(std::fs::read_dir(folder))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    let mut names = list().context(|| format!("cannot list {}", folder.display()))?;
    names.sort();
    Ok(names)
}

pub fn remove_if_present(file: &Path) -> Result<()> {
    if_present(std::fs::remove_file(file)).map(drop).context(|| format!("cannot remove {}", file.display()))
}

/// The disk space that a folder takes. What vanishes meanwhile, or is too deep for a path, counts as nothing.
pub fn bytes_below(folder: &Path) -> Result<u64> {
    let mut bytes = 0;
    let mut linked = HashSet::new();
    for entry in deep::walk(folder) {
        let file = match entry.map_err(io::Error::from).and_then(|entry| entry.path().symlink_metadata()) {
            Err(error) if error.kind() == ErrorKind::InvalidFilename => continue,
            file => if_present(file),
        };
        if let Some(file) = file.context(|| format!("cannot measure {}", folder.display()))?
            && (file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()))
        {
            bytes += file.blocks() * 512;
        }
    }
    Ok(bytes)
}
