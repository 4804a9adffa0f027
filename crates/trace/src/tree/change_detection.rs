//! Tells that nothing which a run looked at has changed, as `git status` does: by inodes, modes, sizes and
//! times, with one system call for each path and no file read.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;

use jiff::{SignedDuration, Timestamp};
use rustix::fs::{AtFlags, FileType, statat};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tmpl_base::digest::Digest;

use super::digest_cache::SETTLED_SECONDS;
use super::git::Signatures;
use super::{Memo, ProjectPath, Tree};

/// As `SETTLED_SECONDS`, where times have fractions of a second. They then move with the kernel's tick.
const SETTLED: SignedDuration = SignedDuration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub struct FileTimes {
    git: Signatures,
    /// Each ends in a NUL. A folder that was listed is there as `FOLDER/.`.
    paths: String,
    /// Of their identities, in order.
    digest: Digest,
}

/// What is absent has the default.
#[derive(Clone, Copy, Default)]
struct Identity {
    inode: u64,
    mode: u32,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

/// The identity that each path had before it was first read, and with `true` before it was first listed.
pub(super) struct Identities {
    began: Timestamp,
    seen: Memo<(ProjectPath, bool), Identity>,
}

impl Default for Identities {
    fn default() -> Self {
        Self { began: Timestamp::now(), seen: Memo::default() }
    }
}

impl Identities {
    pub fn note(&self, path: &ProjectPath, listed: bool, found: Option<&Metadata>) {
        let identity = found.map(|found| Identity {
            inode: found.ino(),
            mode: found.mode(),
            size: found.size(),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        });
        self.seen
            .lock()
            .entry((path.clone(), listed))
            .or_insert(identity.unwrap_or_default().relevant(listed));
    }
}

impl Tree {
    /// `None` if a look has failed, or if a file is so new that its next change may leave its times as they are.
    pub fn file_times(&self) -> Option<FileTimes> {
        let failed = [self.stats.failed(), self.listings.failed(), self.bytes.failed(), self.heads.failed()];
        let seen = self.identities.seen.all(Clone::clone).filter(|_| !failed.contains(&true))?;
        let (mut paths, mut hasher) = (String::new(), Sha256::new());
        for ((path, listed), identity) in seen {
            if !identity.had_settled(self.identities.began) {
                return None;
            }
            paths.extend([path.as_str(), if listed { "/.\0" } else { "\0" }]);
            identity.hash(&mut hasher);
        }
        Some(FileTimes { git: self.git.signatures()?, paths, digest: hasher.into() })
    }

    pub fn still_has(&self, FileTimes { git, paths, digest }: &FileTimes) -> bool {
        let Ok(root) = File::open(&self.root) else { return false };
        let digest_now = || {
            let mut hasher = Sha256::new();
            for path in paths.split_terminator('\0') {
                Identity::at(&root, path)
                    .unwrap_or_default()
                    .relevant(path.ends_with("/."))
                    .hash(&mut hasher);
            }
            Digest::from(hasher)
        };
        self.git.still_has(git) && digest_now() == *digest
    }

    pub(super) fn note_listing(&self, folder: &ProjectPath) {
        self.identities.note(folder, true, fs::metadata(self.host_path(folder)).ok().as_ref());
    }
}

impl Identity {
    /// From the open root, so that the kernel does not walk to that again for each path.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn at(root: &File, path: &str) -> Option<Self> {
        let found = statat(root, path, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(Self {
            inode: found.st_ino as u64,
            mode: found.st_mode as u32,
            size: found.st_size as u64,
            modified: (found.st_mtime as i64, found.st_mtime_nsec as i64),
            changed: (found.st_ctime as i64, found.st_ctime_nsec as i64),
        })
    }

    /// A folder's times move with its names, which mean nothing to a run that has not listed them.
    fn relevant(self, listed: bool) -> Self {
        match FileType::from_raw_mode(self.mode as _).is_dir() && !listed {
            true => Self { inode: self.inode, mode: self.mode, ..Self::default() },
            false => self,
        }
    }

    fn had_settled(&self, by: Timestamp) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let wait = if nanoseconds == 0 { SignedDuration::from_secs(SETTLED_SECONDS) } else { SETTLED };
        Timestamp::new(seconds, nanoseconds as i32).is_ok_and(|changed| by.duration_since(changed) >= wait)
    }

    fn hash(&self, hasher: &mut Sha256) {
        let Self { inode, mode, size, modified, changed } = *self;
        let fields = [inode as i64, mode.into(), size as i64, modified.0, modified.1, changed.0, changed.1];
        hasher.update(fields.map(i64::to_le_bytes).as_flattened());
    }
}
