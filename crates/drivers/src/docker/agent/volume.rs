//! The agent's program is in a read-only volume, one for each version, that all containers of a daemon share.
//! It is mounted beneath `/dev`, so not even its mount point enters a layer.

use std::io;

use bollard::models::{Mount, MountType, MountVolumeOptions, VolumeCreateRequest};
use bollard::query_parameters::{ListVolumesOptions, UploadToContainerOptions};
use tar::EntryType;
use tmpl_backend::Freed;
use tmpl_base::error::{Context, Error, Report, Result, with_cleanup};
use tmpl_base::random::random_id;
use tmpl_base::target::Arch;
use tmpl_linux::agent_binary::binary;

use crate::docker::archive_api::{header, stat};
use crate::docker::errors::if_found;
use crate::docker::machine::Container;
use crate::docker::{Daemon, labels};

pub const PROGRAM: &str = "/dev/.tmpl-agent/tmpl-agent";
const FOLDER: &str = "/dev/.tmpl-agent";
const PREFIX: &str = "tmpl-agent-";
const LABEL: &str = "tmpl.agent";
/// Where the container that fills it has it.
const PLACE: &str = "/tmpl-agent";

impl Daemon {
    /// The program for the daemon's own processor, and its volume's name.
    pub(super) async fn agent(&self) -> Result<(&'static [u8], String)> {
        let facts = self.engine.facts().await?;
        let arch =
            [Arch::Amd64, Arch::Arm64].into_iter().find(|&arch| facts.runs(arch)).ok_or_else(|| {
                Error::usage(format!("tmpl has no guest agent for {}", facts.arch))
                    .hint("set DOCKER_HOST to a daemon on amd64 or arm64")
            })?;
        let (program, version) = binary(arch)?;
        Ok((program, format!("{PREFIX}{version}")))
    }

    pub(in crate::docker) async fn agent_volume_name(&self) -> Result<String> {
        self.agent().await.map(|(_, name)| name)
    }

    /// Removes those that no container has: this version's if `current`, and otherwise the others.
    pub(in crate::docker) async fn remove_agents(&self, current: bool, dry_run: bool) -> Result<Vec<Freed>> {
        let filters =
            [("name", PREFIX), ("dangling", "true")].map(|(key, value)| (key.into(), vec![value.into()]));
        let listing =
            self.engine.api.list_volumes(Some(ListVolumesOptions { filters: Some(filters.into()) })).await;
        let listing = listing.map_err(self.engine.cannot("list its volumes"))?;
        let own = [Arch::Amd64, Arch::Arm64].map(|arch| binary(arch).map(|(_, version)| version).ok());
        let mut freed = Vec::new();
        for volume in listing.volumes.into_iter().flatten().filter(|volume| volume.labels.contains_key(LABEL))
        {
            let is_meant = volume
                .name
                .strip_prefix(PREFIX)
                .is_some_and(|version| own.contains(&Some(version)) == current);
            if is_meant && (dry_run || self.remove_unused(&volume.name).await?) {
                freed.push(Freed { what: format!("volume {}", volume.name), bytes: 0 });
            }
        }
        Ok(freed)
    }
}

/// Whether a container did not start because the program or its volume is missing. Every runtime's message names one of them.
pub fn is_missing(error: &Error) -> bool {
    let Report { message, details, .. } = error.report();
    details.iter().chain([message]).any(|text| text.contains(PROGRAM) || text.contains(PREFIX))
}

impl Container {
    /// One that exists is taken to be filled, unless `doubt` says otherwise: to look costs a container.
    pub(in crate::docker) async fn agent_volume(&self, doubt: bool) -> Result<Mount> {
        let (engine, (program, name)) = (&self.daemon.engine, self.daemon.agent().await?);
        let labels = Some([(LABEL.to_owned(), String::new())].into());
        let mount = |target: &str, read_only| Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name.clone()),
            target: Some(target.into()),
            read_only: Some(read_only),
            volume_options: Some(MountVolumeOptions {
                no_copy: Some(true),
                labels: labels.clone(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let found =
            if_found(engine.api.inspect_volume(&name).await).map_err(engine.cannot("inspect a volume"))?;
        if found.is_none() {
            let request = VolumeCreateRequest {
                name: Some(name.clone()),
                labels: labels.clone(),
                ..Default::default()
            };
            match engine.api.create_volume(request).await {
                // Podman refuses one that another run has just made.
                Err(_) if engine.api.inspect_volume(&name).await.is_ok() => {}
                made => made.map(drop).map_err(engine.cannot("create a volume"))?,
            }
        }
        if found.is_none() || doubt {
            // The machine's own name is free as yet, and is removed after a kill.
            let idle = self.create_idle(labels::machine(&self.id), mount(PLACE, false)).await?;
            with_cleanup(self.fill_with(program, &idle).await, self.daemon.remove_container(&idle).await)?;
        }
        Ok(mount(FOLDER, true))
    }

    /// The name is a link that comes last, so nothing runs a program that another run is still writing.
    async fn fill_with(&self, program: &[u8], probe: &str) -> Result<()> {
        let (engine, name, file) = (&self.daemon.engine, &PROGRAM[FOLDER.len() + 1..], random_id(12)?);
        let is_filled = async || {
            let Some(link) = stat(engine, probe, &format!("{PLACE}/{name}")).await? else { return Ok(false) };
            let file = stat(
                engine,
                probe,
                &format!("{PLACE}/{}", link.link_target.rsplit('/').next().unwrap_or(name)),
            )
            .await?;
            Ok::<_, Error>([Some(link), file].iter().flatten().any(|it| it.size == program.len() as i64))
        };
        if is_filled().await? {
            return Ok(());
        }
        let pack = || -> io::Result<_> {
            let mut tar = tar::Builder::new(Vec::new());
            tar.append_data(&mut header(EntryType::Regular, 0o555, program.len() as u64), &file, program)?;
            tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, &file)?;
            tar.into_inner()
        };
        let tar = bollard::body_full(pack().context(|| "cannot pack the guest's agent")?.into());
        let options = UploadToContainerOptions { path: PLACE.into(), ..Default::default() };
        match engine.api.upload_to_container(probe, Some(options), tar).await {
            // Another run has made the link at the same moment.
            Err(_) if is_filled().await? => Ok(()),
            sent => sent.map_err(engine.cannot("install the guest's agent")),
        }
    }
}
