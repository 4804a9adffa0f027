//! A vendor folder: files named by their SHA-256 as in the cache, for a machine that has no network.
//!
//! It may be a folder that has other files too. tmpl touches only `tmpl-vendor.json`, and its own names in `sha256`
//! and `indexes`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::{if_present, is_hex, names_in, remove_if_present, write_durably};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::wait;
use tmpl_model::fetches::{self, Fetches};

use super::cache;
use crate::oci::blob::in_background;

const FORMAT: u32 = 1;
const MARKER: &str = "tmpl-vendor.json";
const FILES: &str = "sha256";
const INDEXES: &str = "indexes";
/// One name for all drafts, so that the next run takes over what a kill left.
const DRAFT: &str = ".tmpl-draft";

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

/// All that a step was given in a run that had newer indexes than its lock, since those may lead another way.
#[derive(Serialize, Deserialize)]
struct Substitutes {
    format: u32,
    answers: Fetches,
}

/// It is only read.
#[derive(Clone)]
pub struct VendorFolder(PathBuf);

/// The sole right to write to one.
pub struct VendorWriter {
    folder: VendorFolder,
    _lock: File,
}

impl VendorFolder {
    pub fn open(folder: &Path) -> Result<Self> {
        let this = Self(folder.to_owned());
        if this.has_marker()? {
            return Ok(this);
        }
        Err(Error::usage(format!("{} is not a vendor folder: it has no {MARKER}", folder.display()))
            .hint("write one with `tmpl vendor DIR`, or correct `--vendor` or TMPL_VENDOR"))
    }

    fn has_marker(&self) -> Result<bool> {
        Ok(read_json::<Marker>(&self.0.join(MARKER))?.is_some())
    }

    fn substitutes_path(&self, locked: &Fetches) -> PathBuf {
        self.0.join(INDEXES).join(format!("{}.json", fetches::digest(locked)))
    }

    pub(super) fn substitutes(&self, locked: &Fetches) -> Result<Fetches> {
        Ok(read_json::<Substitutes>(&self.substitutes_path(locked))?.map(|it| it.answers).unwrap_or_default())
    }

    fn path(&self, sha256: Digest) -> PathBuf {
        self.0.join(FILES).join(sha256.to_string())
    }

    pub(super) async fn find(&self, sha256: Digest) -> Result<Option<PathBuf>> {
        cache::if_whole(self.path(sha256), sha256).await
    }

    /// For a file that `find` did not give.
    pub(super) fn lacks(&self, what: &str, sha256: Digest) -> Error {
        let path = self.path(sha256);
        let error = Error::failed(match path.exists() {
            true => format!("{what} is damaged: {} has another checksum", path.display()),
            false => format!("{what} is not in {}", self.0.display()),
        });
        error.hint(
            "run `tmpl vendor` again on a machine that has the network, with this backend and architecture",
        )
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let shown = path.display().to_string();
    let bytes = if_present(fs::read(path)).context(|| format!("cannot read {shown}"))?;
    bytes.map(|bytes| read_versioned(&bytes, FORMAT, &shown)).transpose().map_err(|error| {
        match error.is_lost() {
            true => error.hint("delete that file, and run `tmpl vendor` again"),
            false => error,
        }
    })
}

impl VendorWriter {
    /// The marker comes first, so a run that is killed leaves a folder that only lacks some files.
    pub fn open(path: &Path) -> Result<Self> {
        let (folder, files) = (VendorFolder(path.to_owned()), path.join(FILES));
        let doing = || format!("cannot write in {}", path.display());
        let has_marker = folder.has_marker()?;
        let lock = fs::create_dir_all(&files).and_then(|()| File::open(&files)).context(doing)?;
        wait::lock(&lock, &files.to_string_lossy(), File::try_lock)?;
        if !has_marker {
            write_durably(&path.join(MARKER), &[to_json(&Marker { format: FORMAT })?, "\n".into()].concat())?;
        }
        remove_if_present(&files.join(DRAFT))?;
        Ok(Self { folder, _lock: lock })
    }

    /// Those that it has a file for, whole or not.
    pub fn listed(&self) -> Result<Vec<Digest>> {
        let names = names_in(&self.folder.0.join(FILES))?.into_iter();
        Ok(names.filter(|name| is_hex(name, 64)).filter_map(|name| name.parse().ok()).collect())
    }

    pub async fn find(&self, sha256: Digest) -> Result<Option<PathBuf>> {
        self.folder.find(sha256).await
    }

    /// A copy and not a link, so that damage to one spares the other.
    pub async fn add(&self, sha256: Digest, source: PathBuf) -> Result<()> {
        let path = self.folder.path(sha256);
        in_background(move || {
            let draft = path.with_file_name(DRAFT);
            let copy = || {
                let mut file = File::create_new(&draft)?;
                io::copy(&mut File::open(&source)?, &mut file)?;
                file.sync_all()?;
                fs::rename(&draft, &path)
            };
            let copied = copy().context(|| format!("cannot write {}", path.display()));
            with_cleanup(copied, remove_if_present(&draft))
        })
        .await
    }

    pub fn set_substitutes(&self, locked: &Fetches, answers: Fetches) -> Result<()> {
        let (folder, path) = (self.folder.0.join(INDEXES), self.folder.substitutes_path(locked));
        if answers.is_empty() {
            return remove_if_present(&path);
        }
        fs::create_dir_all(&folder).context(|| format!("cannot create {}", folder.display()))?;
        write_durably(&path, &to_json(&Substitutes { format: FORMAT, answers })?)
    }

    pub fn remove(&self, sha256: Digest) -> Result<()> {
        remove_if_present(&self.folder.path(sha256))
    }
}
