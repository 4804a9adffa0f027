//! Bases that are, or are made of, OCI images: pinning them, and turning them into a root file system.

use std::fs::File;
use std::io::Seek;

use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Kind, Result};
use tmpl_fetch::oci::blob::in_background;
use tmpl_fetch::oci::daemon_base::{BaseImage, BuildRequest, suggest_daemon};
use tmpl_fetch::oci::layer::{APT_LISTS, Flat};
use tmpl_fetch::oci::{Bases, apt_archive};
use tmpl_model::dockerfile::{CONTEXT, DockerfileAnalysis};
use tmpl_model::pin::{AptChoice, Bootstrap, ImageName, Lock, OciPin, OciSource};
use tmpl_model::plan::{DockerfilePlan, Inherited};

use crate::job_log::Log;
use crate::staging_tar::StagingTar;
use crate::{Run, Workspace, failure_message};

impl Workspace {
    /// What `kept` has of an `oci` base stays as it is.
    pub(super) async fn lock_image(&self, source: &OciSource, kept: Option<&Lock>) -> Result<Lock> {
        let pin = self.pin_image(&source.name, kept, self.backend.capabilities.has_daemon_images).await?;
        self.lock_with_apt(vec![pin], Some(&source.name), &source.apt, kept).await
    }

    /// The same for a Dockerfile's images. An image's triggers can name more of them.
    pub(super) async fn lock_dockerfile(
        &self,
        dockerfile: &DockerfilePlan,
        kept: Option<&Lock>,
    ) -> Result<Lock> {
        let (arch, mut pins) = (self.context.arch, Vec::new());
        loop {
            let DockerfileAnalysis { images, root, .. } = dockerfile.read(arch, &pins)?;
            match images.iter().find(|name| !pins.iter().any(|pin| pin.is_of(name, arch))) {
                Some(name) => pins.push(self.pin_image(name, kept, true).await?),
                None => return self.lock_with_apt(pins, root.as_ref(), &dockerfile.source.apt, kept).await,
            }
        }
    }

    /// Adds the apt archive of the `root` among the images.
    async fn lock_with_apt(
        &self,
        mut pins: Vec<OciPin>,
        root: Option<&ImageName>,
        apt: &AptChoice,
        kept: Option<&Lock>,
    ) -> Result<Lock> {
        let (arch, mut archive) = (self.context.arch, None);
        let kept_apt = kept.filter(|lock| lock.fits_apt(root, apt, arch)).map(Lock::apt);
        for pin in &mut pins {
            let detected = root.filter(|root| *apt == AptChoice::Detect && pin.is_of(root, arch));
            pin.detect_apt = detected.is_some();
            if let Some(root) = detected.filter(|_| kept_apt.is_none()) {
                archive = apt_archive(&self.root_of(root, pin).await?.0);
            }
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

    async fn pin_image(&self, name: &ImageName, kept: Option<&Lock>, has_daemon: bool) -> Result<OciPin> {
        if let Some(pin) = kept.and_then(|lock| lock.image(name, self.context.arch)) {
            return Ok(pin.clone());
        }
        let bases = self.bases();
        if (name.daemon || (has_daemon && name.reference.digest.is_none()))
            && let Some(pin) = self.image_builder.pin(name, &bases).await?
        {
            return Ok(pin);
        }
        bases.pin(&name.reference).await.map_err(|error| suggest_daemon(error, name))
    }

    async fn root_of(&self, name: &ImageName, pin: &OciPin) -> Result<(Flat, Inherited)> {
        if pin.daemon {
            return self.image_builder.root(pin).await;
        }
        let (root, config) = self.bases().root(&name.reference.pinned(pin.digest.0)).await?;
        // tmpl 0.1 may have locked another variant in the same index.
        if pin.env.get(&self.context.arch) != Some(&config.env()) {
            return Err(Error::usage(format!("the lock's ENV is not that of {name}"))
                .hint("run `tmpl lock --update`"));
        }
        Ok((root, config.inherited()))
    }

    pub(super) fn bases(&self) -> Bases<'_> {
        Bases::new(self.downloads(), self.home(), self.ui(), self.context.arch)
    }
}

impl Run<'_> {
    pub(super) async fn image_root(&self, name: &ImageName) -> Result<(File, Inherited)> {
        self.written(self.workspace.root_of(name, self.pin_of(name)?).await?).await
    }

    /// Watches for Ctrl-C itself.
    pub(super) async fn dockerfile_root(
        &self,
        dockerfile: &DockerfilePlan,
        log: &mut Log,
    ) -> Result<(File, Inherited)> {
        let (workspace, bases, mut images) = (self.workspace, self.workspace.bases(), Vec::new());
        for name in &dockerfile.reading.images {
            let pin = self.pin_of(name)?;
            let offer = match pin.daemon {
                true => None,
                false => Some(
                    workspace.interrupt().guard(bases.offer(&name.reference.pinned(pin.digest.0))).await?,
                ),
            };
            images.push(BaseImage { pin, offer });
        }
        let context = |prefix: &str| {
            let (mut stage, mut sent) = (
                StagingTar::at(workspace.home().spool()?, workspace.now().as_second().unsigned_abs()),
                self.plan.base.input_set.clone(),
            );
            sent.items.retain(|path, _| dockerfile.sent.contains(path));
            let text = dockerfile.reading.text(prefix);
            let packed = stage
                .file("Dockerfile", 0o644, text.len() as u64, &text[..])
                .and_then(|()| stage.inputs(&sent, &dockerfile.context, CONTEXT, self.frozen_inputs));
            packed.and_then(|()| stage.finish()).context(|| "cannot pack the Dockerfile's files")
        };
        let spec = BuildRequest {
            images,
            args: &dockerfile.source.args,
            target: dockerfile.source.target.as_deref(),
            env: &dockerfile.reading.env,
            cache_scope: self.cache_scope(),
            no_cache: self.options.force,
            context: &context,
        };
        let built = workspace.image_builder.build(spec, &mut |bytes| log.write(bytes)).await;
        match (built, log.tail()?) {
            (Err(error), tail) if error.kind() == Kind::Failed && !tail.is_empty() => {
                Err(failure_message::with_output(error, &tail).detail(format!("log: {}", log.path.display())))
            }
            (built, _) => workspace.interrupt().guard(self.written(built?)).await,
        }
    }

    /// As with a step's layer, what a `RUN` fetched serves only this project, and only until a pin moves.
    fn cache_scope(&self) -> Digest {
        let pins = self.plan.base.lock.iter().flat_map(|lock| lock.fields(self.plan.target.arch));
        Digest::of_fields(pins.flat_map(<[String; 2]>::from).chain([self.workspace.project.name.clone()]))
    }

    fn pin_of(&self, name: &ImageName) -> Result<&OciPin> {
        let pin = self.plan.base.lock.as_ref().and_then(|lock| lock.image(name, self.plan.target.arch));
        pin.ok_or_else(|| Error::usage(format!("its lock does not pin {name}")).hint("run `tmpl lock`"))
    }

    /// A plain tar of the whole root, safe to unpack and rewound.
    async fn written(&self, (mut root, inherited): (Flat, Inherited)) -> Result<(File, Inherited)> {
        // apt would keep lists that are newer than the pin, without a word.
        root.empty(APT_LISTS);
        let mut tar = self.workspace.home().spool()?;
        in_background(move || {
            root.write(&tar)
                .and_then(|()| tar.rewind())
                .map(|()| (tar, inherited))
                .context(|| "cannot write the base")
        })
        .await
    }
}
