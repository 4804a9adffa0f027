//! Caches: `caches/PROJECT/ID/data` is mounted in the guest. A shared lock on `cache.json` beside it marks
//! it as in use, and that file's time says when it last was.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_backend::timeout::wait_for_lock;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{if_present, names_in};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::wait;
use tmpl_model::project::Cache;

use super::{Store, guest_files};

const FORMAT: u32 = 1;
/// `gc` removes a cache that has not been used for this long.
const IDLE: Duration = Duration::from_secs(14 * 86_400);

#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    path: String,
    key: String,
    created: Timestamp,
    ttl_seconds: Option<u64>,
}

impl Store {
    fn caches(&self) -> String {
        format!("local/caches/{}", self.context.project)
    }

    /// Returns the folder to mount, and a lock to hold meanwhile. `work_folder` is for drafts and waste.
    pub(super) async fn open_cache(&self, cache: &Cache, work_folder: &Path) -> Result<(PathBuf, File)> {
        let (all, id) = (self.folder(&self.caches())?, cache.id(&cache.key));
        let folder = all.join(&id);
        let doing = || format!("cannot open the cache of {}", cache.path);
        let _lock = wait_for_lock(&self.context.home, &format!("cache-{}", &id[..2]), || ()).await?;
        if let Some((description, lock)) = open(&folder)? {
            // One that is in use is left to its users, however old.
            if !description.older_than(cache.ttl) || lock.try_lock().is_err() {
                wait::lock(&lock, &folder.to_string_lossy(), File::try_lock_shared)?;
                lock.set_modified(SystemTime::now()).context(doing)?;
                return Ok((folder.join("data"), lock));
            }
        }
        if_present(fs::rename(&folder, work_folder.join(format!("old-{id}")))).context(doing)?;

        let draft = work_folder.join(format!("new-{id}"));
        fs::create_dir_all(draft.join("data")).context(doing)?;
        if let Some(fallback) = cache.fallback.as_ref().map(|key| all.join(cache.id(key)))
            && let Some((description, _in_use)) = open(&fallback)?
            && !description.older_than(cache.ttl)
        {
            guest_files::copy_tree(self.identity()?, &fallback.join("data"), &draft.join("data")).await?;
        }
        let description = to_json(&Description {
            format: FORMAT,
            path: cache.path.clone(),
            key: cache.key.clone(),
            created: Timestamp::now(),
            ttl_seconds: cache.ttl.map(|ttl| ttl.as_secs()),
        })?;
        fs::write(draft.join("cache.json"), description).context(doing)?;
        let lock = File::open(draft.join("cache.json")).context(doing)?;
        lock.lock_shared().and_then(|()| fs::rename(&draft, &folder)).context(doing)?;
        Ok((folder.join("data"), lock))
    }

    /// The project's caches that are not in use and are idle or expired, or just not in use if `all`.
    /// Each comes with its name and a lock that keeps it unused, and so they come one at a time.
    pub(super) fn spare_caches(
        &self,
        all: bool,
    ) -> Result<impl Iterator<Item = Result<(String, PathBuf, File)>>> {
        let caches = self.context.home.path(self.caches());
        let names = names_in(&caches)?;
        let seize = move |name: String| {
            let folder = caches.join(name);
            let Some((description, lock)) = open(&folder)? else { return Ok(None) };
            let used =
                lock.metadata().and_then(|file| file.modified()).context(|| "cannot examine a cache")?;
            let idle = used.elapsed().is_ok_and(|elapsed| elapsed > IDLE);
            let expired = description.older_than(description.ttl_seconds.map(Duration::from_secs));
            let name = format!("cache {} {}", description.path, description.key).trim_end().to_owned();
            Ok(((all || idle || expired) && lock.try_lock().is_ok()).then_some((name, folder, lock)))
        };
        Ok(names.into_iter().map(seize).filter_map(Result::transpose))
    }
}

impl Description {
    fn older_than(&self, ttl: Option<Duration>) -> bool {
        ttl.is_some_and(|ttl| {
            Timestamp::now().duration_since(self.created).as_millis() > ttl.as_millis() as i128
        })
    }
}

/// Locks and reads a cache. One that is damaged or has just been removed is absent.
fn open(folder: &Path) -> Result<Option<(Description, File)>> {
    let path = folder.join("cache.json");
    let read = || -> std::io::Result<_> {
        let lock = File::open(&path)?;
        lock.lock_shared()?;
        Ok((fs::read(&path)?, lock))
    };
    let Some((bytes, lock)) = if_present(read()).context(|| format!("cannot read {}", path.display()))?
    else {
        return Ok(None);
    };
    Ok(tmpl_base::error::unless_damaged(read_versioned(&bytes, FORMAT, &path.display().to_string()))?
        .map(|description| (description, lock)))
}
