//! The digests of files that are too large to keep in memory. As in git's index, one is not hashed again
//! while its inode, size and times stay the same. Whoever ships it checks the digest in any case.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;

use super::{Memo, ProjectPath, Tree};

/// A file that changed more lately could change again within one tick of a coarse clock.
pub(super) const SETTLED_SECONDS: i64 = 3;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CachedDigest {
    file: Identity,
    digest: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Identity {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

#[derive(Default)]
pub(super) struct DigestCache {
    earlier: Memo<ProjectPath, CachedDigest>,
    used: Memo<ProjectPath, CachedDigest>,
}

impl Tree {
    /// Those that a later run may rely on, sorted.
    pub fn digests(&self) -> Vec<(ProjectPath, CachedDigest)> {
        self.digests.used.all(Clone::clone).unwrap_or_default()
    }

    pub fn rely_on(&self, digests: &[(ProjectPath, CachedDigest)]) {
        self.digests.earlier.extend(digests);
    }

    /// Returns the size too.
    pub(super) fn hash_large(&self, path: &ProjectPath, file: File) -> io::Result<(Digest, u64)> {
        let (now, found) = (jiff::Timestamp::now().as_second(), file.metadata()?);
        let identity = Identity {
            inode: (found.dev(), found.ino()),
            size: found.size(),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        };
        let (digest, size) = match self.digests.earlier.peek(path).filter(|stamp| stamp.file == identity) {
            Some(stamp) => (stamp.digest, identity.size),
            None => Digest::of_reader(BufReader::with_capacity(1 << 16, file))?,
        };
        if identity.changed.0 + SETTLED_SECONDS <= now {
            self.digests.used.lock().insert(path.clone(), CachedDigest { file: identity, digest });
        }
        Ok((digest, size))
    }
}
