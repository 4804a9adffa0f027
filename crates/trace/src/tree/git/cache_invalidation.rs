//! The files that git's answers follow from: rules, configuration and indexes. While none of them has
//! changed, the answers hold and git need not be started.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};

use crate::tree::Memo;

/// A larger file is told by its inode, its times and its end, where an index has its checksum.
const READ_WHOLE: u64 = 64 << 10;

#[derive(Default)]
pub struct Sources(pub Memo<PathBuf, Option<Digest>>);

impl Sources {
    /// Call this before git reads `path`. Returns whether anything is there. A file that cannot be read is
    /// an error, since git would go on without its rules.
    pub fn watch(&self, path: &Path) -> Result<bool> {
        let doing = || format!("cannot read {}, which git needs", path.display());
        Ok(self.0.get(&path.to_owned(), || signature(path).context(doing))?.is_some())
    }

    pub fn are_still(&self, earlier: &[(PathBuf, Option<Digest>)]) -> bool {
        earlier.iter().all(|(path, then)| self.watch(path).is_ok() && self.0.peek(path) == Some(*then))
    }
}

fn signature(path: &Path) -> io::Result<Option<Digest>> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    let found = match fs::metadata(path) {
        // Git too finds nothing in another user's home.
        Err(error)
            if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | PermissionDenied) =>
        {
            return Ok(None);
        }
        other => other?,
    };
    if !found.is_file() {
        return Ok(Some(Digest::of(format!("{:?}", (found.ino(), found.uid())))));
    }
    if found.len() <= READ_WHOLE {
        return Ok(Some(Digest::of(fs::read(path)?)));
    }
    let mut end = [0; 64];
    File::open(path)?.read_exact_at(&mut end, found.len() - 64)?;
    let identity = (found.ino(), found.len(), found.ctime(), found.ctime_nsec(), end);
    Ok(Some(Digest::of(format!("{identity:?}"))))
}
