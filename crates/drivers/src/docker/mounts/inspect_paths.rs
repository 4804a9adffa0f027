//! Looks at mounts and at the image through a container that is never started.

use std::fs;
use std::io::Read;

use bollard::models::{ContainerCreateBody, HostConfig, Mount as DockerMount};
use bollard::query_parameters::DownloadFromContainerOptions;
use tmpl_backend::Mount;
use tmpl_base::error::{Context, Error, Result, with_cleanup};

use super::bind;
use crate::docker::archive_api::stat;
use crate::docker::labels;
use crate::docker::machine::Container;

const PLACE: &str = "/tmpl-probe";
const LARGEST_TEXT: u64 = 1 << 24;

/// The name of a machine's auxiliary container, which is removed with the machine.
pub fn probe_name(machine: &str) -> String {
    format!("{}-probe", labels::machine(machine))
}

impl Container {
    pub(in crate::docker) async fn create_probe(&self, mount: DockerMount) -> Result<String> {
        self.create_idle(probe_name(&self.id), mount).await
    }

    pub(in crate::docker) async fn create_idle(&self, name: String, mount: DockerMount) -> Result<String> {
        let body = ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: Some(vec!["/bin/sh".into()]),
            labels: Some(self.daemon.names.labels([(labels::MACHINE, self.id.clone())])),
            host_config: Some(HostConfig { mounts: Some(vec![mount]), ..Default::default() }),
            ..Default::default()
        };
        self.create(&name, body).await.map(|()| name)
    }

    /// A daemon in a virtual machine or on another host would bind its own folder of that name.
    pub(super) async fn require_visible(&self, mount: &Mount) -> Result<()> {
        let seen = self.daemon_sees(mount).await;
        if with_cleanup(seen, self.daemon.remove_container(&probe_name(&self.id)).await)? {
            return Ok(());
        }
        let source = mount.source.display();
        Err(Error::usage(format!("the Docker daemon does not see {source}, so it cannot be mounted"))
            .hint("share the folder with Docker's virtual machine, or use `tmpl fork` and `tmpl cp`"))
    }

    async fn daemon_sees(&self, mount: &Mount) -> Result<bool> {
        let source = mount.source.display();
        let (mut shown, mut sample) = (mount.clone(), (mount.source.clone(), PLACE.to_owned()));
        // Podman cannot look at a mount that is a file.
        if let (Some(folder), Some(name)) = (mount.source.parent(), mount.source.file_name())
            && self.daemon.engine.facts().await?.podman
            && !mount.source.is_dir()
        {
            shown.source = folder.to_owned();
            sample.1 = format!("{PLACE}/{}", name.display());
        }
        let probe = match self.create_probe(bind(&shown, PLACE)).await {
            Err(error) if error.to_string().contains("daemon root") => {
                return Err(Error::usage(format!("Docker cannot keep all of {source} read-only"))
                    .detail("it overlaps the daemon's own folder")
                    .hint("mount a smaller folder"));
            }
            Err(error) if ["mount", "statfs"].iter().any(|it| error.to_string().contains(it)) => {
                return Ok(false);
            }
            created => created?,
        };
        let doing = || format!("cannot examine {source}");
        if mount.source.is_dir() {
            let entries = fs::read_dir(&mount.source).context(doing)?.flatten();
            let mut plain = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
            if let Some(name) = plain.find_map(|entry| entry.file_name().into_string().ok()) {
                sample = (mount.source.join(&name), format!("{PLACE}/{name}"));
            }
        }
        let changed = || -> Result<i64> {
            let time = fs::metadata(&sample.0).and_then(|file| file.modified()).context(doing)?;
            jiff::Timestamp::try_from(time).map(jiff::Timestamp::as_second).context(doing)
        };
        // The file may be in use, so the daemon's answer need only lie between two of ours.
        let before = changed()?;
        let seen = stat(&self.daemon.engine, &probe, &sample.1).await?;
        let seen = seen.and_then(|file| file.modification_time?.parse::<jiff::Timestamp>().ok());
        let after = changed()?;
        Ok(seen.is_some_and(|time| (before..=after).contains(&time.as_second())))
    }

    /// A text file of the image, which is empty if it is absent.
    pub(in crate::docker) async fn read_in(&self, probe: &str, path: &str) -> Result<String> {
        let (engine, spool) = (&self.daemon.engine, self.daemon.context.home.spool()?);
        let Some(found) = stat(engine, probe, path).await? else { return Ok(String::new()) };
        let real = Some(found.link_target).filter(|target| !target.is_empty());
        let options = DownloadFromContainerOptions { path: real.unwrap_or_else(|| path.into()) };
        engine
            .save(path, engine.api.download_from_container(probe, Some(options)), &spool, LARGEST_TEXT)
            .await?;
        let mut bytes = Vec::new();
        tmpl_archive::list(&spool, 0)
            .try_for_each(|listed| listed?.0.content(&spool).read_to_end(&mut bytes).map(drop))
            .context(|| format!("cannot read the guest's {path}"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
