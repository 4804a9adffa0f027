//! Walks a tree that may be changing, with no descriptor left open. Not walkdir, whose `statx` gVisor refuses.

use std::fs::{self, FileType};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Failure, Reply};

/// Visits what is below `top` in the order of names, each folder before its contents. `visit` says whether to
/// enter a folder. What vanishes meanwhile is left out, and no link is followed but `top`.
pub fn walk(
    top: &Path,
    unreadable: impl Fn(&Path, io::Error) -> Failure,
    mut visit: impl FnMut(&Path, FileType) -> Reply<bool>,
) -> Reply<()> {
    let list = |folder: &Path| match children(folder) {
        Err(error) if has_vanished(&error) => Ok(Vec::new()),
        listed => listed.map_err(|error| unreadable(folder, error)),
    };
    let mut pending = list(top)?;
    while let Some((path, kind)) = pending.pop() {
        if visit(&path, kind)? && kind.is_dir() && !path.is_symlink() {
            pending.extend(list(&path)?);
        }
    }
    Ok(())
}

/// The last name comes first.
fn children(folder: &Path) -> io::Result<Vec<(PathBuf, FileType)>> {
    let mut children = Vec::new();
    for child in fs::read_dir(folder)? {
        match child.and_then(|child| Ok((child.path(), child.file_type()?))) {
            Err(error) if has_vanished(&error) => {}
            child => children.push(child?),
        }
    }
    children.sort_unstable_by(|a, b| b.0.as_os_str().cmp(a.0.as_os_str()));
    Ok(children)
}

pub(super) fn has_vanished(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::StaleNetworkFileHandle)
}
