//! What is special to a base that has to boot: its packages, its disk, and a cloud image's first minute.

use std::fs::File;
use std::io::{Seek, Write};

use tmpl_backend::{Command, DiskSource, Io, Machine, Origin, Purpose, Spec, Stream, Sweep};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_fetch::apt;
use tmpl_model::guest;
use tmpl_model::pin::{Bootstrap, Lock};
use tmpl_model::project::{Cloud, Source};

use crate::job_log::Log;
use crate::{Run, Workspace, failure_message};

const PACK: &str = "tar --create --directory / --numeric-owner --xattrs --xattrs-include=security.capability \
    --pax-option=delete=atime,delete=ctime --anchored --exclude=./proc --exclude=./sys --exclude=./dev \
    --exclude=./run --exclude=./tmp .";

impl Workspace {
    /// What a bootstrapped base has beyond the essential.
    pub(super) fn extra_packages(&self, archive: &Bootstrap) -> Vec<&'static str> {
        if self.backend.disks.is_some() { guest::qemu::packages(archive) } else { Vec::new() }
    }
}

impl Run<'_> {
    pub(super) fn boots(&self) -> bool {
        self.workspace.backend.disks.is_some()
    }

    pub(super) async fn cloud_origin(&self, cloud: &Cloud) -> Result<Origin<'static>> {
        let url = self.workspace.project.settings.mirrors.redirect(&cloud.url);
        let image = self.workspace.downloads().fetch(&url, &cloud.sha256).await?;
        Ok(Origin::Disk(DiskSource::Image(image), self.plan.base.image.disk))
    }

    pub(super) async fn settle_cloud(&self, machine: &dyn Machine, log: &mut Log) -> Result<()> {
        let pin = self.plan.base.lock.as_ref().and_then(Lock::apt);
        let arguments = pin.into_iter().flat_map(|pin| [pin.archive.suite.clone(), apt::sources(pin)]);
        log.write(machine.run_internal(guest::qemu::CLOUD.argv(arguments)).await?.as_bytes())
    }

    /// Gives a root file system a disk, where the backend needs one.
    pub(super) async fn onto_disk(&self, origin: Origin<'static>, log: &mut Log) -> Result<Origin<'static>> {
        let image = &self.plan.base.image;
        let tar = match (origin, &image.source) {
            (Origin::Rootfs(tar), Source::Bootstrap(_)) if self.boots() => {
                self.install_natively(tar, log).await?
            }
            (Origin::Rootfs(tar), _) if self.boots() => tar,
            (other, _) => return Ok(other),
        };
        Ok(Origin::Disk(DiskSource::Tar(tar), image.disk))
    }

    /// Runs the base's dpkg in namespaces, which is many times as fast as in an emulated guest. Where
    /// there are none to be had, it returns the tar as it is, for the guest to install.
    async fn install_natively(&self, tar: File, log: &mut Log) -> Result<File> {
        let workspace = self.workspace;
        let Some(installer) = &workspace.installer else { return Ok(tar) };
        let spec = Spec::new(&self.plan.name, Purpose::Build, self.plan.target.size);
        let origin = Origin::Rootfs(tar.try_clone().context(|| "cannot read the base")?);
        let machine = match async {
            installer.sweep(Sweep::Now).await?;
            installer.start(origin, &spec).await
        }
        .await
        {
            Err(error) if error.kind() != Kind::Interrupted => {
                workspace.ui().note(format!(
                    "installing the base in the guest, since namespaces cannot be used: {error}"
                ));
                return Ok(tar);
            }
            started => started?,
        };
        let work = async {
            self.finish_base(&*machine, log).await?;
            pack(&*machine, workspace.home().spool()?, log).await
        };
        let packed = workspace.interrupt().guard(work).await;
        with_cleanup(packed, machine.discard().await)
    }
}

async fn pack(machine: &dyn Machine, mut tar: File, log: &mut Log) -> Result<File> {
    let doing = || "cannot write the base";
    let argv = PACK.split_whitespace().map(String::from).collect();
    let command = Command { argv, env: guest::plain_env(), split_output: true, ..Command::default() };
    let mut output = |stream, bytes: &[u8]| match stream {
        Stream::Out => tar.write_all(bytes).context(doing),
        Stream::Err => log.write(bytes),
    };
    if !machine.exec(&command, Io::output_to(&mut output)).await?.passed() {
        return Err(failure_message::with_output(
            Error::failed("cannot pack the installed base"),
            &log.tail()?,
        ));
    }
    tar.rewind().context(doing).map(|()| tar)
}
