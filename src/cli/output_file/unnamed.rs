//! A new file that takes a path's place once it is whole, and of which a kill leaves nothing for good.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use tmpl_base::digest::Digest;
use tmpl_base::fs::if_present;

pub struct Unnamed {
    pub file: File,
    path: PathBuf,
    /// Only where the file system has no files without a name.
    draft: Option<TempPath>,
}

impl Unnamed {
    pub fn new(path: &Path, mode: u32) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).mode(mode);
        #[cfg(target_os = "linux")]
        if let Ok(file) = options.clone().custom_flags(libc::O_TMPFILE).open(path.with_file_name(".")) {
            return Ok(Self { file, path: path.into(), draft: None });
        }
        let name = free_draft_name(path)?;
        let file = options.create_new(true).open(&name)?;
        let draft = Some(TempPath::try_from_path(name)?);
        file.lock().map(|()| Self { file, path: path.into(), draft })
    }

    pub fn persist(self) -> io::Result<()> {
        let draft = match self.draft {
            // Another writer took it for abandoned in the moment before it was locked.
            Some(draft) if self.file.metadata()?.nlink() == 0 => {
                return draft.keep().map_err(Into::into).and(Err(busy()));
            }
            Some(draft) => draft,
            // A link cannot replace a file, so the name comes in two moves.
            None => {
                use std::os::fd::AsRawFd;

                use rustix::fs::{AtFlags, CWD, linkat};

                let (name, open) =
                    (free_draft_name(&self.path)?, format!("/proc/self/fd/{}", self.file.as_raw_fd()));
                self.file.lock()?;
                linkat(CWD, open, CWD, &name, AtFlags::SYMLINK_FOLLOW)?;
                TempPath::try_from_path(name)?
            }
        };
        Ok(draft.persist(&self.path)?)
    }
}

/// It is always the same for a path, so that the next write removes what a kill has left.
fn free_draft_name(path: &Path) -> io::Result<PathBuf> {
    let id = Digest::of(path.file_name().unwrap_or_default().as_bytes()).short();
    let name = path.with_file_name(format!(".tmpl-draft-{id}"));
    if let Some(left) = if_present(File::open(&name))? {
        left.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => busy(),
            TryLockError::Error(error) => error,
        })?;
        fs::remove_file(&name)?;
    }
    Ok(name)
}

fn busy() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "another tmpl is writing it")
}
