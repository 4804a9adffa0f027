//! `--mount`. A daemon in a virtual machine or on another host binds its own folder of that name, which
//! is usually empty, so a bind is used only once the daemon has shown that it sees the same files.
//! Docker cannot map owners either: where the guest's user is not the caller, a writable mount is a
//! copy, whose changes come home when the fork ends.

use std::fs;
use std::io::{Read, Seek};
use std::path::Path;

use bollard::models::{ContainerCreateBody, HostConfig, Mount as DockerMount, MountType};
use bollard::query_parameters::DownloadFromContainerOptions;

use super::files::stat;
use super::machine::Container;
use super::mirror::Mirror;
use super::names;
use crate::backend::{Mount, Spec};
use crate::error::{Context, Error, Result, with_cleanup};

/// A writable mount that the guest has a copy of.
pub struct Loan {
    mount: Mount,
    mirror: Mirror,
}

pub fn probe_name(machine: &str) -> String {
    format!("{}-probe", names::machine(machine))
}

impl Container {
    /// Returns what to create the container with, and the mounts that `lend` must then copy.
    pub(super) async fn mounts_for(
        &self,
        spec: &Spec,
        image: &str,
    ) -> Result<(Vec<DockerMount>, Vec<Mount>)> {
        let (mut mounts, mut copies) = (Vec::new(), Vec::new());
        for mount in &spec.mounts {
            let probed = self.bindable(mount, image).await;
            if with_cleanup(probed, self.site.remove_container(&probe_name(&self.id)).await)? {
                mounts.push(bind(mount, &mount.target));
                continue;
            }
            let source = mount.source.display();
            if !mount.writable {
                return Err(Error::usage(format!(
                    "the Docker daemon does not see {source}, so it cannot be mounted"
                ))
                .hint("share the folder with Docker's virtual machine, or copy it in with `tmpl cp`"));
            }
            if spec.tenancy.is_some() {
                return Err(Error::usage(format!(
                    "on Docker, this fork's user cannot write to {source} as you"
                ))
                .hint("give `--user` your own uid, use `tmpl run`, or copy files with `tmpl cp`"));
            }
            mounts.extend(mount.source.is_dir().then(|| self.scratch_volume(&mount.target)));
            copies.push(mount.clone());
        }
        Ok((mounts, copies))
    }

    /// Looks through a container that is never started.
    async fn bindable(&self, mount: &Mount, image: &str) -> Result<bool> {
        const PLACE: &str = "/tmpl-probe";
        let (engine, probe) = (&self.site.engine, probe_name(&self.id));
        let host = HostConfig { mounts: Some(vec![bind(mount, PLACE)]), ..Default::default() };
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec!["/bin/sh".into()]),
            labels: Some(self.site.names.labels([(names::MACHINE, self.id.clone())])),
            host_config: Some(host),
            ..Default::default()
        };
        match self.create(&probe, body).await {
            Err(error) if error.to_string().contains("mount") => return Ok(false),
            created => created?,
        }
        let doing = || format!("cannot examine {}", mount.source.display());
        let mut sample = (mount.source.clone(), PLACE.to_owned());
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
        let (before, seen, after) = (changed()?, stat(engine, &probe, &sample.1).await?, changed()?);
        let seen = seen.and_then(|file| file.modification_time?.parse::<jiff::Timestamp>().ok());
        if !seen.is_some_and(|time| (before..=after).contains(&time.as_second())) {
            return Ok(false);
        }
        // A Mac's file sharing gives every write to the user by itself.
        if !mount.writable || !cfg!(target_os = "linux") {
            return Ok(true);
        }
        let caller = if engine.facts().await?.secured_by("rootless") {
            0
        } else {
            rustix::process::geteuid().as_raw()
        };
        Ok(self.uid_of(mount.writer.as_deref().unwrap_or("root"), &probe).await? == Some(caller))
    }

    async fn uid_of(&self, user: &str, container: &str) -> Result<Option<u32>> {
        let name = user.split(':').next().unwrap_or(user);
        if let Ok(uid) = if name == "root" { Ok(0) } else { name.parse() } {
            return Ok(Some(uid));
        }
        let (engine, mut spool) = (&self.site.engine, self.site.setting.home.spool()?);
        let options = DownloadFromContainerOptions { path: "/etc/passwd".into() };
        engine
            .save(
                "/etc/passwd",
                engine.api.download_from_container(container, Some(options)),
                &spool,
                1 << 24,
            )
            .await?;
        let mut users = String::new();
        let mut read = || -> std::io::Result<()> {
            spool.rewind()?;
            tar::Archive::new(&spool)
                .entries()?
                .try_for_each(|entry| entry?.read_to_string(&mut users).map(drop))
        };
        read().context(|| "cannot read the guest's users")?;
        let row = users.lines().find(|row| row.split(':').next() == Some(name));
        Ok(row.and_then(|row| row.split(':').nth(2)?.parse().ok()))
    }

    pub(super) async fn lend(&mut self, mounts: Vec<Mount>) -> Result<()> {
        for mount in mounts {
            let mut tar = self.site.setting.home.spool()?;
            let (folder, name) = place_of(&mount);
            let mirror =
                Mirror::pack(&mount.source, name, &tar).and_then(|mirror| tar.rewind().map(|()| mirror));
            let mirror = mirror.context(|| format!("cannot read {}", mount.source.display()))?;
            self.upload(folder, tar).await?;
            self.shell(r#"chown -Rh "$1" "$2""#, &[mount.writer.as_deref().unwrap_or("0"), &mount.target])
                .await?;
            self.loans.push(Loan { mount, mirror });
        }
        Ok(())
    }

    pub(super) async fn take_back(&self) -> Result<()> {
        for Loan { mount, mirror } in &self.loans {
            let doing = || format!("cannot bring the fork's changes to {}", mount.source.display());
            let mut tar = self.site.setting.home.spool()?;
            self.download(&mount.target, tar.try_clone().context(doing)?, u64::MAX).await?;
            let contested = tar.rewind().and_then(|()| mirror.apply(&tar)).context(doing)?;
            for path in contested {
                self.site
                    .setting
                    .ui
                    .warn(format!("{} changed while the fork had it, and was left as it is", path.display()));
            }
        }
        Ok(())
    }
}

/// The guest's folder that a mount's archive is unpacked in, and a lone file's name there.
fn place_of(mount: &Mount) -> (&str, &Path) {
    match mount.target.rsplit_once('/').filter(|_| !mount.source.is_dir()) {
        Some((folder, name)) => (if folder.is_empty() { "/" } else { folder }, Path::new(name)),
        None => (&mount.target, Path::new("")),
    }
}

fn bind(mount: &Mount, target: &str) -> DockerMount {
    DockerMount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.to_string_lossy().into_owned()),
        target: Some(target.to_owned()),
        read_only: Some(!mount.writable),
        ..Default::default()
    }
}
