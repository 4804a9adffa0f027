//! Bases that are, or are made of, OCI images: pinning them, and turning them into a root file system.

use std::fs::File;
use std::io::Seek;

use super::log::Log;
use super::stage::Stage;
use super::{Run, Workspace, failure};
use crate::backend::docker::{Order, Supply, Workshop};
use crate::dockerfile::CONTEXT;
use crate::error::{Context, Error, Kind, Result};
use crate::oci::blob::in_background;
use crate::oci::layer::{APT_LISTS, Flat};
use crate::oci::{Bases, apt_archive};
use crate::pin::{AptChoice, Bootstrap, ImageName, Lock, OciPin};
use crate::plan::Recipe;
use crate::target::BackendKind;

impl Workspace {
    /// Pins `names`, and the apt archive of the `root` among them. What `kept` has of these stays as it is.
    pub(super) async fn lock_images(
        &self,
        names: &[ImageName],
        root: Option<&ImageName>,
        apt: &AptChoice,
        kept: Option<&Lock>,
        in_dockerfile: bool,
    ) -> Result<Lock> {
        let arch = self.setting.arch;
        let (mut pins, mut archive) = (Vec::new(), None);
        let kept_apt = kept.filter(|lock| lock.fits_apt(root, apt, arch)).map(Lock::apt);
        for name in names {
            let mut pin = match kept.and_then(|lock| lock.image(name, arch)) {
                Some(pin) => pin.clone(),
                None => self.pin_image(name, in_dockerfile || self.kind == BackendKind::Docker).await?,
            };
            pin.detect_apt =
                *apt == AptChoice::Detect && root.is_some_and(|it| it.to_string() == pin.reference);
            if pin.detect_apt && kept_apt.is_none() {
                archive = apt_archive(&self.root_of(name, &pin).await?);
            }
            pins.push(pin);
        }
        if let AptChoice::Given(given) = apt {
            archive = Some(Bootstrap::clone(given));
        }
        let Some(archive) = archive.filter(|_| kept_apt.is_none()) else {
            return Ok(Lock::of_images(pins, kept_apt.flatten().cloned()));
        };
        let locked = self.archives().lock(&archive, arch).await.map_err(|error| {
            error.hint("to use the image with its own apt sources, unpinned, give it `apt = false`")
        })?;
        Ok(Lock::of_images(pins, locked.apt().cloned()))
    }

    async fn pin_image(&self, name: &ImageName, has_daemon: bool) -> Result<OciPin> {
        if (name.daemon || (has_daemon && name.reference.digest.is_none()))
            && let Some(pin) = self.workshop().pin(name).await?
        {
            return Ok(pin);
        }
        self.bases().pin(&name.reference).await.map_err(|error| match error.kind() {
            Kind::Failed => {
                error.hint(format!("if only Docker has it, write `docker-daemon:{}`", name.written))
            }
            _ => error,
        })
    }

    async fn root_of(&self, name: &ImageName, pin: &OciPin) -> Result<Flat> {
        match pin.daemon {
            true => self.workshop().root(pin).await,
            false => self.bases().root(&name.reference.pinned(pin.digest.0)).await,
        }
    }

    fn bases(&self) -> Bases<'_> {
        Bases::new(self.downloads(), self.home(), self.ui(), self.setting.arch)
    }

    fn workshop(&self) -> Workshop {
        Workshop::new(self.setting.clone(), self.project.settings.docker.clone())
    }
}

impl Run<'_> {
    pub(super) async fn image_root(&self, name: &ImageName) -> Result<File> {
        self.written(self.site.root_of(name, self.pin_of(name)?).await?).await
    }

    /// Watches for Ctrl-C itself.
    pub(super) async fn dockerfile_root(&self, recipe: &Recipe, log: &mut Log) -> Result<File> {
        let (site, bases, mut images) = (self.site, self.site.bases(), Vec::new());
        for name in &recipe.reading.images {
            let pin = self.pin_of(name)?;
            images.push(match pin.daemon {
                true => Supply::Daemon(pin),
                false => Supply::Registry(
                    site.interrupt().guard(bases.offer(&name.reference.pinned(pin.digest.0))).await?,
                ),
            });
        }
        let context = |prefix: &str| {
            let (mut stage, mut sent) = (Stage::new(site.home().spool()?), self.plan.base.shipment.clone());
            sent.items.retain(|path, _| recipe.sent.contains(path));
            let packed = stage
                .text("Dockerfile", 0o644, &recipe.reading.text(prefix))
                .and_then(|()| stage.inputs(&sent, &recipe.context, CONTEXT, self.stash));
            packed.and_then(|()| stage.finish()).context(|| "cannot pack the Dockerfile's files")
        };
        let order =
            Order { images, args: &recipe.source.args, target: &recipe.reading.target, context: &context };
        let built = site.workshop().build(order, &mut |bytes| log.write(bytes)).await;
        match (built, log.tail()?) {
            (Err(error), tail) if error.kind() == Kind::Failed && !tail.is_empty() => {
                Err(failure::with_output(error, &tail).detail(format!("log: {}", log.path.display())))
            }
            (built, _) => site.interrupt().guard(self.written(built?)).await,
        }
    }

    fn pin_of(&self, name: &ImageName) -> Result<&OciPin> {
        let pin = self.plan.base.lock.as_ref().and_then(|lock| lock.image(name, self.plan.target.arch));
        pin.ok_or_else(|| Error::usage(format!("its lock does not pin {name}")).hint("run `tmpl lock`"))
    }

    /// A plain tar of the whole root, safe to unpack and rewound.
    async fn written(&self, mut root: Flat) -> Result<File> {
        // apt would keep lists that are newer than the pin, without a word.
        root.empty(APT_LISTS);
        let mut tar = self.site.home().spool()?;
        in_background(move || {
            root.write(&tar).and_then(|()| tar.rewind()).map(|()| tar).context(|| "cannot write the base")
        })
        .await
    }
}
