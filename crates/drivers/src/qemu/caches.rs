//! Caches: `caches/PROJECT/ID/disk.raw` is one more disk of the guest. A file system can be mounted by
//! only one, so whoever has a cache holds its lock. Its folder's time says when that last was.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use jiff::Timestamp;
use tmpl_backend::cache_policy::{self, CacheStart, MAX_IDLE, is_expired};
use tmpl_backend::timeout::wait_for_lock;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{is_hex, names_in, remove_if_present};
use tmpl_linux::store::Garbage;
use tmpl_model::project::Cache;

use super::{Store, disks};

const DISK: &str = "disk.raw";
/// An empty file that is as old as the disk.
const BORN: &str = "born";

impl Store {
    fn caches(&self) -> String {
        format!("qemu/caches/{}", self.context.project)
    }

    /// Returns the disk, as seen from the folder `machine`, and its lock. It waits for one that is in use.
    pub(super) async fn open_cache(
        &self,
        cache: &Cache,
        machine: &Path,
        bytes: u64,
    ) -> Result<(String, File)> {
        let doing = || format!("cannot open the cache of {}", cache.path);
        let place = |key: &str| format!("{}/{}", self.caches(), cache.id(key));
        let waiting =
            || self.context.ui.note(format!("waiting for the guest that has the cache of {}", cache.path));
        let lock =
            wait_for_lock(&self.context.home, &self.cache_lock(&cache.id(&cache.key)), waiting).await?;
        let folder = self.context.home.folder(place(&cache.key))?;
        let find = async |key: &str| {
            // A disk that another guest has mounted cannot be copied.
            let is_own = key == cache.key;
            let lock =
                if is_own { None } else { self.context.home.try_lock(&self.cache_lock(&cache.id(key)))? };
            let folder = self.context.home.path(place(key));
            let made = modified(&folder.join(BORN))
                .filter(|_| folder.join(DISK).exists() && (is_own || lock.is_some()));
            Ok(made.map(|made| ((folder.join(DISK), lock), made)))
        };
        let start = cache_policy::choose(cache, find, async |_| Ok(true)).await?;
        if !matches!(start, CacheStart::Kept(_)) {
            remove_if_present(&folder.join(BORN))?;
            match start {
                CacheStart::CopyOf((fallback, _held)) => disks::copy_sparse(machine, &fallback, DISK).await?,
                _ => drop(disks::format(machine, DISK, bytes, 0, &["-m", "0"]).await?),
            }
            fs::rename(machine.join(DISK), folder.join(DISK))
                .and_then(|()| File::create(folder.join(BORN)))
                .context(doing)?;
        }
        File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now())).context(doing)?;
        Ok((format!("../../../{}/{DISK}", place(&cache.key)), lock))
    }

    pub(super) fn unused_caches(&self, all: bool) -> Result<impl Iterator<Item = Result<Garbage>>> {
        let caches = self.context.home.path(self.caches());
        let ids = names_in(&caches)?.into_iter().filter(|id| is_hex(id, 12));
        let seize = move |id: String| {
            let folder = caches.join(&id);
            if !all && !modified(&folder).is_some_and(|used| is_expired(used, Some(MAX_IDLE))) {
                return Ok(None);
            }
            let lock = self.context.home.try_lock(&self.cache_lock(&id))?;
            Ok(lock.map(|lock| Garbage { what: format!("cache {id}"), folder, lock: Some(lock) }))
        };
        Ok(ids.map(seize).filter_map(Result::transpose))
    }

    fn cache_lock(&self, id: &str) -> String {
        format!("{}+cache+{id}", self.context.project)
    }
}

fn modified(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).and_then(|file| file.modified()).ok()?.try_into().ok()
}
