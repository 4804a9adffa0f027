//! The names in git's index, read without running git: it may not be installed, and starting it costs more
//! than a whole build that has nothing to do.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{Context, Error, Result};

/// Sorted paths, relative to the top of the checkout.
pub(super) struct Index(Vec<Box<[u8]>>);

impl Index {
    pub fn of_checkout(top: &Path) -> Result<Self> {
        let git = pointed_to(top, ".git", "gitdir:").unwrap_or_else(|| top.join(".git"));
        let common = pointed_to(&git, "commondir", "").unwrap_or_else(|| git.clone());
        let config = fs::read_to_string(common.join("config")).unwrap_or_default().to_lowercase();
        let sha256 = config.lines().any(|line| line.contains("objectformat") && line.contains("sha256"));
        let hash_length = if sha256 { 32 } else { 20 };

        let mut names = Vec::new();
        if let Some(shared) = read(&git.join("index"), hash_length, &mut names)? {
            read(&git.join(format!("sharedindex.{shared}")), hash_length, &mut names)?;
            names.sort_unstable();
        }
        Ok(Self(names))
    }

    /// Whether `path` is tracked, or is a folder with something tracked in it.
    pub fn holds(&self, path: &[u8]) -> bool {
        let first_from = |start: &[u8]| self.0.get(self.0.partition_point(|name| **name < *start));
        let folder = [path, b"/"].concat();
        first_from(path).is_some_and(|name| **name == *path)
            || first_from(&folder).is_some_and(|name| name.starts_with(&folder))
    }
}

/// Worktrees and submodules name their git folder in a small file.
fn pointed_to(folder: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    Some(folder.join(fs::read_to_string(folder.join(file)).ok()?.strip_prefix(prefix)?.trim()))
}

/// Adds one index file's names, and returns the id of the shared index if it is a split one.
fn read(file: &Path, hash_length: usize, names: &mut Vec<Box<[u8]>>) -> Result<Option<String>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.context(|| format!("cannot read `{}`", file.display()))?,
    };
    let extensions = entries(&bytes, hash_length, names).ok_or_else(|| {
        Error::failed(format!("cannot tell which files git tracks: `{}` is damaged", file.display()))
            .hint("run `git status` to see what git makes of it")
    })?;
    let shared = extensions.strip_prefix(b"link").and_then(|link| link.get(4..4 + hash_length));
    Ok(shared.map(hex::encode))
}

/// Versions 2 to 4 of gitformat-index(5). Returns what follows the entries.
fn entries<'a>(bytes: &'a [u8], hash_length: usize, names: &mut Vec<Box<[u8]>>) -> Option<&'a [u8]> {
    let number = |at: usize| Some(u32::from_be_bytes(bytes.get(at..at + 4)?.try_into().ok()?));
    let version = number(4).filter(|version| bytes.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let mut at = 12;
    let mut name = Vec::new();
    for _ in 0..number(8)? {
        let start = at;
        at += 40 + hash_length;
        at += if bytes.get(at)? & 0x40 == 0 { 2 } else { 4 };
        let mut dropped = name.len();
        if version == 4 {
            dropped = usize::from(bytes.get(at)? & 0x7f);
            while bytes[at] & 0x80 != 0 {
                at += 1;
                dropped = (dropped + 1).checked_mul(128)? | usize::from(bytes.get(at)? & 0x7f);
            }
            at += 1;
        }
        name.truncate(name.len().checked_sub(dropped)?);
        let length = memchr::memchr(0, bytes.get(at..)?)?;
        name.extend_from_slice(&bytes[at..at + length]);
        names.push(name.as_slice().into());
        at += length + 1;
        if version < 4 {
            at = start + (at - start).next_multiple_of(8);
        }
    }
    bytes.get(at..)
}
