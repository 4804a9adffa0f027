//! A guest's folders can be nested more deeply than any path can name.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use walkdir::WalkDir;

use crate::error::Error;
use crate::ui::shown;

/// Names have up to 255 bytes, so this many levels take half of what a path may have.
const LEVELS: usize = 8;

/// By default a walk holds a descriptor for each level.
pub fn walk(root: impl AsRef<Path>) -> WalkDir {
    WalkDir::new(root).max_open(32)
}

/// For a walk through the guest's files at `root`.
pub fn failure(root: &Path, error: walkdir::Error) -> Error {
    let path = error.path().unwrap_or(root).to_owned();
    failure_at(root, &path, error.into_io_error().unwrap_or_else(|| io::Error::other("its links loop")))
}

pub fn failure_at(root: &Path, path: &Path, error: io::Error) -> Error {
    let inside = Path::new("/").join(path.strip_prefix(root).unwrap_or(path));
    let (name, most) =
        (shown(inside.as_os_str().as_bytes()), libc::PATH_MAX as usize - root.as_os_str().len());
    match error.kind() {
        io::ErrorKind::InvalidFilename => Error::failed(format!(
            "the guest's folder {name}… is nested too deeply: a path in it passes {most} bytes"
        ))
        .hint("remove that folder in the step that makes it"),
        _ => Error::failed(format!("cannot read {}: {error}", path.display())),
    }
}

/// Moves deep folders to the top of a tree that is to be removed, until none is deep.
pub fn flatten(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(top) = pending.pop() {
        let deepest = WalkDir::new(top).max_depth(LEVELS).into_iter().collect::<Result<Vec<_>, _>>()?;
        for folder in deepest.iter().filter(|found| found.depth() == LEVELS && found.file_type().is_dir()) {
            let place = tempfile::tempdir_in(root)?.keep();
            fs::rename(folder.path(), &place)?;
            pending.push(place);
        }
    }
    Ok(())
}
