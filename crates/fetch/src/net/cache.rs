//! Files named by their SHA-256, shared by every process that uses the home.
//!
//! An entry is hashed each time it is used. So it needs no `fsync`, and a damaged one is simply absent.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sha2::{Digest as _, Sha256};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_base::home::Home;
use tmpl_base::random::random_id;
use tmpl_base::ui::Ui;
use tmpl_base::wait::{LONGEST_BUILD_LOCK, NOTICEABLE, still_locked};

const FOLDER: &str = "downloads";

pub enum Entry {
    Whole(PathBuf),
    Missing(Part),
}

/// The sole right to make an entry. What was written to it outlives it, so that a download can resume.
pub struct Part {
    /// Open for appending.
    pub file: File,
    path: PathBuf,
    sha256: Digest,
}

/// An entry whose hash is known only once it is whole. It is removed if it is dropped before.
pub struct NewEntry {
    file: File,
    path: PathBuf,
    hasher: Sha256,
    pub size: u64,
}

impl NewEntry {
    /// It is named and locked as a part is, so that `gc` knows what a killed run has left.
    pub fn create(home: &Home) -> Result<Self> {
        let path = home.folder(FOLDER)?.join(format!("{}.part", random_id(64)?));
        let file = File::create_new(&path).and_then(|file| file.lock().map(|()| file));
        let file = file.context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { file, path, hasher: Sha256::new(), size: 0 })
    }

    pub fn reader(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        self.file.write_all(bytes).context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn keep(mut self) -> Result<(PathBuf, Digest)> {
        let sha256 = Digest::from(std::mem::take(&mut self.hasher));
        let whole = self.path.with_file_name(sha256.to_string());
        fs::rename(&self.path, &whole).context(|| format!("cannot write {}", whole.display()))?;
        Ok((whole, sha256))
    }
}

impl Drop for NewEntry {
    fn drop(&mut self) {
        // It is gone if it was kept, and `gc` removes one that stays.
        drop(fs::remove_file(&self.path));
    }
}

pub async fn find(home: &Home, sha256: Digest) -> Result<Option<PathBuf>> {
    if_whole(home.path(FOLDER).join(sha256.to_string()), sha256).await
}

pub async fn if_whole(path: PathBuf, sha256: Digest) -> Result<Option<PathBuf>> {
    let doing = || format!("cannot read {}", path.display());
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(doing)?,
    };
    Ok((hash(file).await.context(doing)? == sha256).then_some(path))
}

/// The entry, or the right to make it, once no other task or process is making it.
pub async fn claim(home: &Home, ui: &Ui, sha256: Digest) -> Result<Entry> {
    if let Some(whole) = find(home, sha256).await? {
        return Ok(Entry::Whole(whole));
    }
    let path = home.folder(FOLDER)?.join(format!("{sha256}.part"));
    let doing = || format!("cannot write {}", path.display());
    let started = Instant::now();
    loop {
        let file = File::options().read(true).append(true).create(true).open(&path).context(doing)?;
        match file.try_lock() {
            Ok(()) => {
                // Its last holder may have renamed or removed it between the opening and the lock.
                let held = file.metadata().context(doing)?.ino();
                if fs::metadata(&path).is_ok_and(|named| named.ino() == held) {
                    let part = Part { file, path, sha256 };
                    return Ok(find(home, sha256).await?.map_or(Entry::Missing(part), Entry::Whole));
                }
            }
            Err(TryLockError::WouldBlock) if started.elapsed() > LONGEST_BUILD_LOCK => {
                return Err(still_locked(&path.to_string_lossy(), LONGEST_BUILD_LOCK));
            }
            Err(TryLockError::WouldBlock) => {
                if started.elapsed() > NOTICEABLE {
                    ui.note_once("waiting for another download of the same file");
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Err(TryLockError::Error(error)) => return Err(error).context(doing),
        }
    }
}

impl Part {
    pub fn doing(&self) -> String {
        format!("cannot write {}", self.path.display())
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().context(|| self.doing())?.len())
    }

    pub fn clear(&self) -> Result<()> {
        self.file.set_len(0).context(|| self.doing())
    }

    /// Makes the entry if the bytes are the right ones. If not, drops them and gives their hash.
    pub async fn keep(&self) -> Result<Result<PathBuf, Digest>> {
        let file = self.file.try_clone().context(|| self.doing())?;
        let actual = hash(file).await.context(|| self.doing())?;
        if actual != self.sha256 {
            self.clear()?;
            return Ok(Err(actual));
        }
        let whole = self.path.with_extension("");
        fs::rename(&self.path, &whole).context(|| self.doing())?;
        Ok(Ok(whole))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        let named = fs::metadata(&self.path).map(|named| (named.ino(), named.len()));
        if named.ok().zip(self.file.metadata().ok()).is_some_and(|(named, held)| named == (held.ino(), 0)) {
            // An empty part that stays does no harm: the next claim takes it over.
            drop(fs::remove_file(&self.path));
        }
    }
}

async fn hash(mut file: File) -> io::Result<Digest> {
    let work = move || {
        file.rewind()?;
        Ok(Digest::of_reader(BufReader::with_capacity(1 << 17, file))?.0)
    };
    tokio::task::spawn_blocking(work).await?
}
