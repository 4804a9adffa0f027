//! `--mount`, which is always a bind mount, and is refused where that would not be safe.

mod inspect_paths;
mod nested;
mod passwd;
pub mod setuid_guard;
mod writer_user;

use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, HostConfig, Mount as DockerMount, MountBindOptions,
    MountBindOptionsPropagationEnum as Propagation, MountType,
};
use tmpl_agent::container_protocol::{Mounts, Request};
use tmpl_agent::files::as_path;
use tmpl_backend::{Mount, Spec};
use tmpl_base::error::{Error, Result};

use super::machine::Container;
use writer_user::Handover;

pub use inspect_paths::probe_name;
pub use writer_user::Writer;

/// The container's own mounts, in which its init writes.
const OWN_FOLDERS: [&str; 4] = ["/tmp", "/run", "/var/run", setuid_guard::FOLDER];

impl Container {
    /// Adds the mounts to what the container is created as. `finish_mounts` must follow its start.
    pub(super) async fn add_mounts(
        &mut self,
        spec: &Spec,
        body: &mut ContainerCreateBody,
        host: &mut HostConfig,
    ) -> Result<Option<Handover>> {
        for mount in &spec.sandbox.mounts {
            if OWN_FOLDERS.contains(&&*mount.target) {
                return Err(Error::usage(format!("on Docker, a mount cannot cover {}", mount.target))
                    .hint("give it another place: `--mount SRC:/work`"));
            }
            self.require_visible(mount).await?;
            let binds = host.mounts.get_or_insert_default();
            binds.push(bind(mount, &mount.target));
            binds.extend(nested::read_only_submounts(mount, spec)?.iter().map(|it| bind(it, &it.target)));
        }
        let handover = self.choose_writer(spec, body, host).await?;
        nested::make_mount_points(spec)?;
        Ok(handover)
    }

    /// Checks what the daemon really mounted, before any of the guest's own code runs.
    pub(super) async fn finish_mounts(&self, spec: &Spec, handover: Option<Handover>) -> Result<()> {
        if spec.sandbox.mounts.is_empty() {
            return Ok(());
        }
        let found: Mounts = self.order(&Request::Locate(targets(spec).map(String::from).collect())).await?;
        let table = nested::mount_table(&found.table);
        let targets: Vec<_> = found.targets.iter().map(|target| as_path(&target.path).to_owned()).collect();
        nested::require_read_only(&spec.sandbox.mounts, &targets, &table)?;
        let Some(handover) = handover else { return Ok(()) };
        self.require_same_owner(spec, &found.targets)?;
        let mounted = table.iter().map(|entry| &entry.path).chain(&targets).map(PathBuf::as_path);
        self.hand_over(handover, spec, &mounted.filter(|path| *path != Path::new("/")).collect::<Vec<_>>())
            .await
    }
}

/// Where the user has something mounted: the mounts in their order, and then the caches.
fn targets(spec: &Spec) -> impl Iterator<Item = &str> {
    let caches = spec.sandbox.caches.iter().map(|cache| cache.path.as_str());
    spec.sandbox.mounts.iter().map(|mount| mount.target.as_str()).chain(caches)
}

fn bind(mount: &Mount, target: &str) -> DockerMount {
    // What the host mounts there later would arrive writable.
    let private = MountBindOptions { propagation: Some(Propagation::RPRIVATE), ..Default::default() };
    DockerMount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.to_string_lossy().into_owned()),
        target: Some(target.to_owned()),
        read_only: Some(!mount.writable),
        bind_options: (!mount.writable).then_some(private),
        ..Default::default()
    }
}
