//! Caches: `caches/PROJECT/ID/data` is mounted in the guest. A shared lock on `cache.json` beside it marks
//! it as in use, and that file's time says when it last was.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_backend::cache_policy::{self, CacheStart, MAX_IDLE, is_expired};
use tmpl_backend::timeout::wait_for_lock;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{if_present, names_in};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::wait;
use tmpl_model::project::Cache;

use super::{Store, userns_file_ops};
use crate::store::Garbage;

const FORMAT: u32 = 1;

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
        let (all, id) = (self.folder(self.caches())?, cache.id(&cache.key));
        let folder = all.join(&id);
        let doing = || format!("cannot open the cache of {}", cache.path);
        let _lock = wait_for_lock(&self.context.home, &format!("cache-{}", &id[..2]), || ()).await?;
        let find = async |key: &str| {
            let folder = all.join(cache.id(key));
            Ok(open(&folder)?.map(|(description, lock)| ((folder, lock), description.created)))
        };
        let fallback =
            match cache_policy::choose(cache, find, async |(_, lock)| Ok(lock.try_lock().is_ok())).await? {
                CacheStart::Kept((_, lock)) => {
                    wait::lock(&lock, &folder.to_string_lossy(), File::try_lock_shared)?;
                    lock.set_modified(SystemTime::now()).context(doing)?;
                    return Ok((folder.join("data"), lock));
                }
                CacheStart::CopyOf(fallback) => Some(fallback),
                CacheStart::Empty => None,
            };
        if_present(fs::rename(&folder, work_folder.join(format!("old-{id}")))).context(doing)?;

        let draft = work_folder.join(format!("new-{id}"));
        fs::create_dir_all(draft.join("data")).context(doing)?;
        if let Some((fallback, _in_use)) = fallback {
            userns_file_ops::copy_tree(self.identity()?, &fallback.join("data"), &draft.join("data")).await?;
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

    pub(super) fn unused_caches(&self, all: bool) -> Result<impl Iterator<Item = Result<Garbage>>> {
        let caches = self.context.home.path(self.caches());
        let names = names_in(&caches)?;
        let seize = move |name: String| {
            let folder = caches.join(name);
            let Some((description, lock)) = open(&folder)? else { return Ok(None) };
            let used =
                lock.metadata().and_then(|file| file.modified()).context(|| "cannot examine a cache")?;
            let idle = used.elapsed().is_ok_and(|elapsed| elapsed > MAX_IDLE);
            let expired = is_expired(description.created, description.ttl_seconds.map(Duration::from_secs));
            let what = format!("cache {} {}", description.path, description.key).trim_end().to_owned();
            Ok(((all || idle || expired) && lock.try_lock().is_ok()).then_some(Garbage {
                what,
                folder,
                lock: Some(lock),
            }))
        };
        Ok(names.into_iter().map(seize).filter_map(Result::transpose))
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
