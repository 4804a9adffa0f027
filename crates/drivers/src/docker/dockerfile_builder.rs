//! Docker as the builder of Dockerfiles, for every backend.

mod triggers;

use std::time::Duration;

use async_trait::async_trait;
use bollard::models::ImageInspect;
use serde_json::Value;
use tmpl_backend::BackendContext;
use tmpl_backend::timeout::within;
use tmpl_base::digest::{Digest, OciDigest};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_fetch::oci::daemon_base::{BaseImage, BuildRequest, ImageBuilder, suggest_daemon};
use tmpl_fetch::oci::layer::Flat;
use tmpl_fetch::oci::{self, Bases, RemoteImage};
use tmpl_model::pin::{ImageName, OciPin, Reference};
use tmpl_model::plan::Inherited;
use tmpl_model::project::{DockerSettings, Env};

use super::{Daemon, Docker, buildkit};

const BUILD_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

pub struct DockerfileBuilder(Docker);

impl DockerfileBuilder {
    pub fn new(context: BackendContext, settings: DockerSettings) -> Self {
        Self(Docker::new(context, settings))
    }

    /// Docker's own store has `RepoDigests` only for where an image was pulled from or pushed to. Podman and the
    /// containerd store make one up for each of its tags.
    async fn came_from_registry(
        &self,
        image: &ImageInspect,
        name: &ImageName,
        registries: &Bases<'_>,
    ) -> Result<bool> {
        let reference = &name.reference;
        let mut homes = image.repo_digests.iter().flatten().filter_map(|it| it.parse::<Reference>().ok());
        let Some(digest) = homes.find(|home| home.name() == reference.name()).and_then(|home| home.digest)
        else {
            return Ok(false);
        };
        let facts = self.0.facts().await?;
        if !facts.podman && !facts.has_containerd_store() {
            return Ok(true);
        }
        let was_pulled_or_pushed = image.identity.as_ref().is_some_and(|identity| identity.pull.is_some());
        if (facts.tells_origins() || image.identity.is_some()) && !was_pulled_or_pushed {
            return Ok(false);
        }
        // What `docker import` and `docker load` leave. Such an image need not wait for its name's registry.
        let was_put_here = image.comment.as_ref().is_some_and(|comment| comment.starts_with("Imported from"))
            || image.descriptor.as_ref().is_some_and(|descriptor| descriptor.annotations.is_some());
        match registries.has(&reference.pinned(digest)).await {
            Err(error) if error.kind() == Kind::Failed && was_put_here && !was_pulled_or_pushed => Ok(false),
            answer => answer.map_err(|error| suggest_daemon(error, name)),
        }
    }
}

#[async_trait(?Send)]
impl ImageBuilder for DockerfileBuilder {
    async fn pin(&self, name: &ImageName, registries: &Bases<'_>) -> Result<Option<OciPin>> {
        let (daemon, arch) = (self.0.daemon()?, self.0.context.arch);
        // First, so that the answer is in the agreed version of the API.
        self.0.facts().await?;
        let Some(image) = daemon.while_alive(daemon.engine.image(&name.written)).await? else {
            let absent = Error::failed(format!("Docker has no image {}", name.written));
            return if name.daemon { Err(absent.hint("build or load it first")) } else { Ok(None) };
        };
        let digest = OciDigest::try_from(image.id.clone().unwrap_or_default()).map_err(Error::failed)?;
        if !name.daemon && self.came_from_registry(&image, name, registries).await? {
            return Ok(None);
        }
        if let Some(other) = image.architecture.filter(|its| its != arch.as_str()) {
            return Err(Error::usage(format!(
                "Docker's {} is for linux/{other}, not linux/{arch}",
                name.written
            ))
            .hint("name an image for this architecture"));
        }
        let config = image.config.unwrap_or_default();
        let (env, onbuild) = ([(arch, variables(config.env))].into(), Default::default());
        let mut pin =
            OciPin { reference: name.to_string(), digest, daemon: true, detect_apt: false, env, onbuild };
        pin.set_triggers(
            arch,
            daemon.while_alive(daemon.triggers(&digest.to_string(), config.on_build)).await?,
        );
        Ok(Some(pin))
    }

    async fn root(&self, pin: &OciPin) -> Result<(Flat, Inherited)> {
        let daemon = self.0.daemon()?;
        daemon
            .while_alive(async {
                let image = daemon.engine.image(&pin.digest.to_string()).await?.ok_or_else(|| lost(pin))?;
                let config = image.config.unwrap_or_default();
                let root = oci::flatten(daemon.outgoing(&pin.digest.to_string()).await?).await?;
                Ok((root, Inherited::configured(config.user, config.working_dir)))
            })
            .await
    }

    async fn build(
        &self,
        spec: BuildRequest<'_>,
        log: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<()>,
    ) -> Result<(Flat, Inherited)> {
        let (daemon, interrupt) = (self.0.daemon()?, &self.0.context.interrupt);
        interrupt.guard(self.0.facts()).await?;
        daemon.while_alive(daemon.sweep()).await?;
        let claim = daemon.claim()?;
        let prefix = daemon.scaffolding(&claim.id);
        let build = async {
            for (position, image) in spec.images.iter().enumerate() {
                daemon.provide_base(image, &format!("{prefix}{position}")).await?;
            }
            let result = format!("{prefix}result");
            interrupt.guard(buildkit::build(daemon, &spec, (spec.context)(&prefix)?, &result, log)).await?;
            let config =
                daemon.engine.image(&result).await?.and_then(|image| image.config).unwrap_or_default();
            daemon.confirm_env(variables(config.env), spec.env).await?;
            let root = interrupt.guard(oci::flatten(daemon.outgoing(&result).await?)).await?;
            Ok((root, Inherited::configured(config.user, config.working_dir)))
        };
        let late = |limit| {
            Error::failed(format!("the Dockerfile timed out after {limit}"))
                .hint("move long work into a template's steps, whose `timeout` can be raised")
        };
        let built = within(BUILD_TIMEOUT, daemon.while_alive(build), late).await;
        with_cleanup(built, daemon.while_alive(daemon.clear(claim)).await)
    }
}

impl Daemon {
    /// Gives the pinned image, less its triggers, the name that the builder will look for.
    async fn provide_base(&self, BaseImage { pin, offer }: &BaseImage<'_>, name: &str) -> Result<()> {
        let interrupt = &self.context.interrupt;
        let Some(RemoteImage { config, layers }) = offer else {
            let image = self.engine.image(&pin.digest.to_string()).await?.ok_or_else(|| lost(pin))?;
            let inspected = image.config.and_then(|config| config.on_build);
            let triggers = interrupt.guard(self.triggers(&pin.digest.to_string(), inspected)).await?;
            self.confirm_triggers(pin, &triggers)?;
            return match triggers.is_empty() {
                true => self.alias(pin.digest, image.repo_tags, name).await,
                false => interrupt.guard(self.copy_without_triggers(&pin.digest.to_string(), name)).await,
            };
        };
        let mut edited: Value =
            serde_json::from_slice(config).context(|| format!("cannot read {}", pin.reference))?;
        let triggers = triggers::take(&mut edited);
        self.confirm_triggers(pin, &triggers)?;
        let config = if triggers.is_empty() { config.clone() } else { edited.to_string().into() };
        let id = OciDigest(Digest::of(&config));
        match self.engine.image(&id.to_string()).await? {
            Some(found) => self.alias(id, found.repo_tags, name).await,
            None => interrupt.guard(self.load_layers(name, &config, layers, 0)).await,
        }
    }

    async fn alias(&self, id: OciDigest, tags: Option<Vec<String>>, name: &str) -> Result<()> {
        // An image goes with its last tag, and this one is the user's.
        if tags.is_none_or(|tags| tags.is_empty()) {
            self.tag(&id.to_string(), &self.names.store(), &format!("pinned-{}", id.0.short())).await?;
        }
        let (repository, tag) = name.rsplit_once(':').unwrap_or_default();
        self.tag(&id.to_string(), repository, tag).await
    }

    /// Builders differ in what they make of variables, and a difference could also change what was copied.
    async fn confirm_env(&self, configured: Env, planned: &Env) -> Result<()> {
        let mut built = tmpl_model::guest::plain_env();
        built.extend(configured);
        let Some(name) = built.keys().chain(planned.keys()).find(|it| built.get(*it) != planned.get(*it))
        else {
            return Ok(());
        };
        let shown = |env: &Env| env.get(name).map_or("unset".into(), |value| format!("{value:?}"));
        let product = &self.engine.facts().await?.product;
        Err(Error::usage(format!(
            "the Dockerfile leaves {name} {} under {product}, but {} as tmpl reads it",
            shown(&built),
            shown(planned)
        ))
        .hint(format!("tmpl follows a current Docker: use one, or give {name} a plain value with ENV")))
    }
}

fn variables(pairs: Option<Vec<String>>) -> Env {
    let pairs = pairs.iter().flatten().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

fn lost(pin: &OciPin) -> Error {
    Error::failed(format!("this Docker does not have the pinned {} ({})", pin.reference, pin.digest))
        .hint("load that image, or move the pin with `tmpl lock --update`")
}
