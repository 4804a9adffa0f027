//! Turns an image into a machine that steps can run in.

use std::fs::File;
use std::io::Seek;

use tmpl_archive::Repack;
use tmpl_backend::{Command, Exit, Io, Machine, Origin};
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::guest::{self, INTERNAL_TIMEOUT};
use tmpl_model::plan::Inherited;
use tmpl_model::project::Source;

use crate::job_log::Log;
use crate::{Run, failure_message};

impl Run<'_> {
    /// Comes with what forks take from an image's configuration.
    pub(super) async fn base_origin(&self, log: &mut Log) -> Result<(Origin<'static>, Option<Inherited>)> {
        let (base, interrupt) = (&self.plan.base, self.workspace.interrupt());
        let root = match (&base.dockerfile, &base.image.source) {
            (Some(dockerfile), _) => self.dockerfile_root(dockerfile, log).await,
            (None, Source::Oci(source)) => interrupt.guard(self.image_root(&source.name)).await,
            (None, _) => return Ok((interrupt.guard(self.ready_made()).await?, None)),
        };
        let (tar, inherited) = root.map_err(|error| error.at(&base.image.place))?;
        Ok((Origin::Rootfs(tar), Some(inherited)))
    }

    async fn ready_made(&self) -> Result<Origin<'static>> {
        let base = &self.plan.base;
        let mut spool = self.workspace.home().spool()?;
        let doing = || "cannot write the base";
        let tar = match (&base.image.source, base.lock.as_ref().and_then(|lock| lock.apt())) {
            (Source::Bootstrap(archive), Some(pin)) => {
                let written = self
                    .workspace
                    .archives()
                    .bootstrap(
                        pin,
                        self.plan.target.arch,
                        &self.workspace.extra_packages(archive),
                        spool.try_clone().context(doing)?,
                    )
                    .await;
                written.and_then(|()| spool.rewind().context(doing)).map(|()| spool)
            }
            (Source::Bootstrap(_), None) => {
                Err(Error::usage("its lock pins no apt archive").hint("run `tmpl lock --update`"))
            }
            (Source::Cloud(cloud), _) => {
                return self.cloud_origin(cloud).await.map_err(|error| error.at(&base.image.place));
            }
            (Source::Provider(_), _) => return Ok(Origin::Provider),
            (Source::Oci(_) | Source::Dockerfile(_), _) => Err(Error::failed("its image has not been read")),
            (Source::Rootfs(path), _) => {
                let copy = || -> std::io::Result<File> {
                    for (_, content) in base.input_set.files() {
                        std::io::copy(&mut self.frozen_inputs.open(content)?, &mut spool)?;
                    }
                    spool.rewind().map(|()| spool)
                };
                self.repacked(copy(), path.as_str(), Repack { strip: 0, keep_owners: true }).await
            }
        };
        tar.map(Origin::Rootfs).map_err(|error| error.at(&base.image.place))
    }

    /// A bare image has no steps, checks or `start`, so it can do without a shell. It is then forked as it is.
    pub(super) async fn goes_without_shell(&self, machine: &dyn Machine) -> Result<bool> {
        if self.workspace.project.image_template.as_ref() != Some(&self.plan.name) {
            return Ok(false);
        }
        let argv = ["/bin/sh", "-c", ":"].map(String::from).into();
        let command = Command { argv, timeout: Some(INTERNAL_TIMEOUT), ..Command::default() };
        let (exit, _) = self.workspace.interrupt().guard(machine.capture(&command)).await?;
        Ok(exit == Exit::Code(127))
    }

    pub(super) async fn finish_base(&self, machine: &dyn Machine, log: &mut Log) -> Result<()> {
        let image = &self.plan.base.image;
        // A base that boots may have been installed on its way to the disk.
        let installed = async || {
            machine.run_internal(["test", "!", "-e", "/tmpl/debs"].map(String::from).into()).await.is_ok()
        };
        if matches!(image.source, Source::Bootstrap(_)) && !(self.boots() && installed().await) {
            let timeout = INTERNAL_TIMEOUT * 6 * machine.slowdown();
            let command =
                Command { timeout: Some(timeout), ..Command::internal(guest::BOOTSTRAP.argv([""; 0])) };
            let exit = machine.exec(&command, Io::output_to(&mut |_, bytes| log.write(bytes))).await?;
            if !exit.passed() {
                let error =
                    Error::failed(format!("installing image `{}` {}", image.name, exit.describe(timeout)));
                return Err(failure_message::with_output(error.at(&image.place), &log.tail()?)
                    .detail(format!("log: {}", log.path.display())));
            }
            if self.boots() {
                machine
                    .run_internal(guest::qemu::MACHINE.argv([""; 0]))
                    .await
                    .map_err(|error| error.at(&image.place))?;
            }
        }
        if matches!(image.source, Source::Cloud(_)) {
            self.settle_cloud(machine, log).await.map_err(|error| error.at(&image.place))?;
        }
        if self.plan.base.provider().is_some() {
            self.pin_provider(machine).await.map_err(|error| error.at(&image.place))?;
        }
        // On any base, this also shows that it has what the steps will need.
        machine.run_internal(guest::TIDY.argv([""])).await.map(drop).map_err(|error| error.at(&image.place))
    }

    /// Adds the `[fork]` of a base that tmpl made to what its configuration gave.
    pub(super) async fn inherit(
        &self,
        machine: &dyn Machine,
        inherited: &mut Option<Inherited>,
    ) -> Result<()> {
        let base = &self.plan.base;
        if !base.can_be_inherited() {
            return Ok(());
        }
        let configured = inherited.take().unwrap_or_default();
        let printed =
            machine.run_internal(guest::INHERIT.argv([configured.cwd.as_deref().unwrap_or("/")])).await;
        let printed = printed.map_err(|error| error.at(&base.image.place))?;
        *inherited = Some(configured.with_baked(&printed, base.has_config()).ok_or_else(|| {
            Error::failed("this image's /etc/tmpl is not as tmpl wrote it")
                .at(&base.image.place)
                .hint("remove that folder from the image, and write what you need of it under [fork]")
        })?);
        Ok(())
    }
}
