//! `$TMPL_HOME`: the store, caches and logs of this user on this machine.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

const LEAST_FREE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Its folders, beside downloads and the stores of layers.
    pub const BOOKKEEPING: [&str; 9] =
        ["blobs", "boat", "docker", "journal", "locks", "projects", "references", "refusals", "traces"];

    pub fn from_env() -> Result<Self> {
        let var = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = var("TMPL_HOME")
            .or_else(|| Some(var("XDG_DATA_HOME")?.join("tmpl")))
            .or_else(|| Some(std::env::home_dir()?.join(".local/share/tmpl")))
            .ok_or_else(|| Error::usage("there is no home folder to keep builds in").hint("set TMPL_HOME"))?;
        std::path::absolute(root).map(Self::at).context(|| "cannot find TMPL_HOME")
    }

    pub fn at(root: PathBuf) -> Self {
        Self(root)
    }

    /// A path below the home. Nothing is created.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    /// A folder below the home, created if it is missing.
    pub fn folder(&self, relative: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.path(relative);
        // Private, because layers hold setuid programs that other users must not reach.
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .context(|| format!("cannot create {}", path.display()))
            .map_err(|error| error.hint("set TMPL_HOME to a folder that you can write to"))?;
        Ok(path)
    }

    /// A nameless file on the home's disk, which the kernel removes however this process ends.
    pub fn spool(&self) -> Result<File> {
        let folder = self.folder("")?;
        tempfile::tempfile_in(&folder).context(|| format!("cannot write in {}", folder.display()))
    }

    /// Whether so little is left that a guest may have lost a write, and exited 0 all the same.
    pub fn is_full(&self) -> Result<bool> {
        let disk = rustix::fs::statvfs(&self.0).context(|| "cannot measure the free space")?;
        let room = disk.f_bavail.saturating_mul(disk.f_frsize);
        Ok(room < LEAST_FREE_BYTES || (disk.f_files > 0 && disk.f_favail < 16))
    }

    /// The lock called `name`, unless another process has it. Dropping the file gives it up.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.folder("locks")?.join(name);
        let doing = || format!("cannot lock {}", path.display());
        let file = File::options().append(true).create(true).open(&path).context(doing)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(doing),
        }
    }
}
