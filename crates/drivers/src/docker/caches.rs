//! Caches, each a named volume of the project.

use bollard::models::{Mount, MountType, MountVolumeOptions, Volume, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use jiff::Timestamp;
use tmpl_agent::container_protocol::Request;
use tmpl_backend::Freed;
use tmpl_backend::cache_policy::{self, CacheStart};
use tmpl_base::error::Result;
use tmpl_model::project::Cache;

use super::engine::labelled;
use super::errors::{if_found, status};
use super::machine::Container;
use super::{Daemon, labels};

/// A cache that has just been made, and where the guest sees the one that it is to be a copy of.
pub struct NewCache {
    path: String,
    fallback: Option<String>,
}

impl Daemon {
    pub(super) async fn caches_for(&self, caches: &[Cache]) -> Result<(Vec<Mount>, Vec<NewCache>)> {
        let (mut mounts, mut new) = (Vec::new(), Vec::new());
        for (index, cache) in caches.iter().enumerate() {
            let name = self.volume_name(cache, &cache.key);
            let find = async |key: &str| self.find_volume(self.volume_name(cache, key)).await;
            let start =
                cache_policy::choose(cache, find, async |name| self.remove_unused(name).await).await?;
            if !matches!(start, CacheStart::Kept(_)) {
                let labels =
                    [(labels::CACHE, cache.path.clone()), (labels::CREATED, Timestamp::now().to_string())];
                let labels = Some(self.names.labels(labels));
                // Podman ignores a mount's `NoCopy`, and would fill the volume from the image.
                let driver_opts =
                    self.engine.facts().await?.podman.then(|| [("nocopy".into(), String::new())].into());
                let request = VolumeCreateRequest {
                    name: Some(name.clone()),
                    labels,
                    driver_opts,
                    ..Default::default()
                };
                self.engine.api.create_volume(request).await.map_err(self.engine.cannot("create a cache"))?;
                let mut fallback = None;
                if let CacheStart::CopyOf(other) = start {
                    let place = fallback.insert(format!("/dev/.tmpl-fallback-{index}"));
                    mounts.push(Mount { read_only: Some(true), ..volume(other, place) });
                }
                new.push(NewCache { path: cache.path.clone(), fallback });
            }
            mounts.push(volume(name, &cache.path));
        }
        Ok((mounts, new))
    }

    /// Removes the caches that no machine has.
    pub(super) async fn remove_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        let mut filters = labelled([self.names.filter(), labels::CACHE.into()]).unwrap_or_default();
        filters.insert("dangling".into(), vec!["true".into()]);
        let listing = self.engine.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters) })).await;
        let mut freed = Vec::new();
        for Volume { name, labels, .. } in
            listing.map_err(self.engine.cannot("list its volumes"))?.volumes.into_iter().flatten()
        {
            if let Some(path) = labels.get(labels::CACHE)
                && self.names.owns(&labels)
                && (dry_run || self.remove_unused(&name).await?)
            {
                // Docker tells a volume's size only by measuring everything that it has.
                freed.push(Freed { what: format!("cache {path}"), bytes: 0 });
            }
        }
        Ok(freed)
    }

    fn volume_name(&self, cache: &Cache, key: &str) -> String {
        let name = format!("tmpl-cache-{}-{}-{}", self.names.project, self.context.arch, cache.id(key));
        // Steps take turns at such a cache, by a lock that only the runs of one home can see.
        if cache.sees_secrets() { format!("{name}-{}", self.home_id()) } else { name }
    }

    /// With the time that it was made.
    async fn find_volume(&self, name: String) -> Result<Option<(String, Timestamp)>> {
        let found = if_found(self.engine.api.inspect_volume(&name).await);
        let Some(volume) = found.map_err(self.engine.cannot("inspect a cache"))? else { return Ok(None) };
        let made = volume.labels.get(labels::CREATED).and_then(|time| time.parse().ok());
        Ok(Some((name, made.unwrap_or_else(Timestamp::now))))
    }

    pub(super) async fn remove_unused(&self, name: &str) -> Result<bool> {
        match if_found(self.engine.api.remove_volume(name, None::<RemoveVolumeOptions>).await) {
            Err(fault) if status(&fault) == Some(409) => Ok(false),
            removed => removed.map(|_| true).map_err(self.engine.cannot(format!("remove the volume {name}"))),
        }
    }
}

impl Container {
    pub(super) async fn fill_caches(&self, caches: &[NewCache]) -> Result<()> {
        for NewCache { path, fallback } in caches {
            self.order::<()>(&Request::FillCache { path: path.clone(), fallback: fallback.clone() }).await?;
        }
        Ok(())
    }

    /// An empty folder on the daemon's disk that goes with the container and enters no layer.
    pub(super) fn scratch_volume(&self, target: &str) -> Mount {
        let labels = Some(self.daemon.names.labels([(labels::MACHINE, self.id.clone())]));
        let options = MountVolumeOptions { no_copy: Some(true), labels, ..Default::default() };
        Mount { source: None, volume_options: Some(options), ..volume(String::new(), target) }
    }

    /// The same, which starts with what the image has at `target`.
    pub(super) fn writable_copy(&self, target: &str) -> Mount {
        let mut mount = self.scratch_volume(target);
        mount.volume_options.get_or_insert_default().no_copy = Some(false);
        mount
    }
}

fn volume(name: String, target: &str) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name),
        target: Some(target.to_owned()),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    }
}
