//! Caches: `caches/PROJECT/ID/disk.raw` is one more disk of the guest. A file system can be mounted by
//! only one, so whoever has a cache holds its lock. Its folder's time says when that last was.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tmpl_backend::timeout::wait_for_lock;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{is_hex, names_in, remove_if_present};
use tmpl_model::project::Cache;

use super::{Store, disks};

const DISK: &str = "disk.raw";
/// An empty file that is as old as the disk.
const BORN: &str = "born";
/// `gc` removes a cache that has not been used for this long.
const IDLE: Duration = Duration::from_secs(14 * 86_400);

/// A folder, with what `gc` calls it.
type Named = (String, PathBuf);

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
        if !is_fresh(&folder, cache.ttl) {
            remove_if_present(&folder.join(BORN))?;
            let fallback = cache
                .fallback
                .as_ref()
                .filter(|key| is_fresh(&self.context.home.path(place(key)), cache.ttl));
            let unused = fallback
                .map(|key| self.context.home.try_lock(&self.cache_lock(&cache.id(key))))
                .transpose()?;
            match fallback.zip(unused.flatten()) {
                Some((key, _held)) => {
                    disks::copy_sparse(machine, &self.context.home.path(place(key)).join(DISK), DISK).await?
                }
                None => drop(disks::format(machine, DISK, bytes, 0, &["-m", "0"]).await?),
            }
            fs::rename(machine.join(DISK), folder.join(DISK))
                .and_then(|()| File::create(folder.join(BORN)))
                .context(doing)?;
        }
        File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now())).context(doing)?;
        Ok((format!("../../../{}/{DISK}", place(&cache.key)), lock))
    }

    /// The project's caches that are idle, or if `all` just not in use. Each comes with the lock that keeps it
    /// so, and so they come one at a time.
    pub(super) fn spare_caches(&self, all: bool) -> Result<impl Iterator<Item = Result<(Named, File)>>> {
        let caches = self.context.home.path(self.caches());
        let ids = names_in(&caches)?.into_iter().filter(|id| is_hex(id, 12));
        let seize = move |id: String| {
            let folder = caches.join(&id);
            if !all && age(&folder).is_none_or(|age| age <= IDLE) {
                return Ok(None);
            }
            let lock = self.context.home.try_lock(&self.cache_lock(&id))?;
            Ok(lock.map(|lock| ((format!("cache {id}"), folder), lock)))
        };
        Ok(ids.map(seize).filter_map(Result::transpose))
    }

    fn cache_lock(&self, id: &str) -> String {
        format!("{}+cache+{id}", self.context.project)
    }
}

fn is_fresh(folder: &Path, ttl: Option<Duration>) -> bool {
    folder.join(DISK).exists() && age(&folder.join(BORN)).is_some_and(|age| ttl.is_none_or(|ttl| age <= ttl))
}

fn age(path: &Path) -> Option<Duration> {
    Some(fs::metadata(path).and_then(|file| file.modified()).ok()?.elapsed().unwrap_or_default())
}
