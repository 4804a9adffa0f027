//! `$TMPL_HOME`: the store, caches and logs of this user on this machine.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Context, Error, Result};
use crate::interrupt::wait;
use crate::store::if_present;

const DRAFT: &str = ".tmpl-draft";
const LEAST_FREE_BYTES: u64 = 4 << 20;
/// As in the kernel.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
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

    /// Takes the lock called `name`, calling `waiting` once if another process has it.
    /// Dropping the file gives it up.
    pub async fn lock(&self, name: &str, waiting: impl FnOnce()) -> Result<File> {
        let (mut waiting, started) = (Some(waiting), Instant::now());
        loop {
            match self.try_lock(name)? {
                Some(file) => return Ok(file),
                None if started.elapsed() > wait::LONGEST_BUILD_LOCK => {
                    let path = self.path("locks").join(name);
                    return Err(wait::still_locked(&path.to_string_lossy(), wait::LONGEST_BUILD_LOCK));
                }
                None => waiting.take().map_or((), |say| say()),
            }
            // Polled, so that Ctrl-C can end the wait.
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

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

/// Replaces a file whole or not at all, and returns once that would survive a power cut. A link is
/// followed, and a file that is there keeps its mode and, as far as this user may give it, its owner.
pub fn write_durably(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let path = &behind_links(path)?;
        let folder = path.parent().filter(|p| !p.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // One name for all drafts in a folder, so that the next write takes over what a kill left.
        let draft = folder.join(DRAFT);
        let mut file = loop {
            let file = File::options().write(true).create(true).truncate(false).open(&draft)?;
            wait::lock(&file, &draft.to_string_lossy(), File::try_lock).map_err(io::Error::other)?;
            // The writer before may have renamed it while this one waited.
            if if_present(fs::metadata(&draft))?.map(|named| named.ino()) == Some(file.metadata()?.ino()) {
                break file;
            }
        };
        let mut fill = || {
            file.set_len(0)?;
            if_present(path.metadata())?.map_or(Ok(()), |old| inherit_access(&file, &old))?;
            file.write_all(bytes)?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        if let Err(error) = fill() {
            return fs::remove_file(&draft).and(Err(error));
        }
        File::open(folder)?.sync_all()
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// The file that a write to `path` would reach, which need not exist.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        if !if_present(path.symlink_metadata())?.is_some_and(|found| found.is_symlink()) {
            return Ok(path);
        }
        path = path.with_file_name("").join(path.read_link()?);
    }
    Err(rustix::io::Errno::LOOP.into())
}

/// Gives a draft the mode and the owner of the file that it is to replace.
pub fn inherit_access(draft: &File, old: &fs::Metadata) -> io::Result<()> {
    let give = |owner| match fchown(draft, owner, Some(old.gid())) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
        given => given.map(|()| true),
    };
    // In another group, the group's bits would let other people in.
    let bits = if give(Some(old.uid()))? || give(None)? { 0o777 } else { 0o707 };
    draft.set_permissions(fs::Permissions::from_mode(old.mode() & bits))
}
