//! Bases that need a daemon: an image that only it has, and a Dockerfile's. Each comes out as a file
//! system, so any backend can build on it, and no `VOLUME` or `ONBUILD` reaches a step.

use std::fs::File;
use std::time::Duration;

use super::{Docker, Site, builder};
use crate::backend::Setting;
use crate::digest::Digest;
use crate::error::{Error, Result, with_cleanup};
use crate::interrupt::wait::within;
use crate::oci::layer::Flat;
use crate::oci::{self, Offer, Reference, Sha};
use crate::pin::{ImageName, OciPin};
use crate::project::{DockerSettings, Env};

const BUILD_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

pub struct Workshop(Docker);

/// Where a Dockerfile's image comes from. The daemon itself never pulls.
pub enum Supply<'a> {
    Daemon(&'a OciPin),
    Registry(Offer<'a>),
}

pub struct Order<'a> {
    pub images: Vec<Supply<'a>>,
    pub args: &'a Env,
    pub target: &'a str,
    /// Makes the tar for the builder, given how the images' names begin. Each ends in its position.
    pub context: &'a dyn Fn(&str) -> Result<File>,
}

impl Workshop {
    pub fn new(setting: Setting, settings: DockerSettings) -> Self {
        Self(Docker::new(setting, settings))
    }

    /// `None` for an image that a registry should be asked for: the daemon lacks it, or has it from there.
    pub async fn pin(&self, name: &ImageName) -> Result<Option<OciPin>> {
        let (site, arch) = (self.0.site()?, self.0.setting.arch);
        let Some(image) = site.while_alive(site.engine.image(&name.written)).await? else {
            let absent = Error::failed(format!("Docker has no image {}", name.written));
            return if name.daemon { Err(absent.hint("build or load it first")) } else { Ok(None) };
        };
        let mut homes = image.repo_digests.iter().flatten().filter_map(|it| it.parse::<Reference>().ok());
        if !name.daemon && homes.any(|home| home.name() == name.reference.name()) {
            return Ok(None);
        }
        if let Some(other) = image.architecture.filter(|its| its != arch.as_str()) {
            return Err(Error::usage(format!(
                "Docker's {} is for linux/{other}, not linux/{arch}",
                name.written
            ))
            .hint("name an image for this architecture"));
        }
        let pairs = image.config.and_then(|config| config.env).unwrap_or_default();
        let env = pairs
            .iter()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        let digest = Sha::try_from(image.id.unwrap_or_default()).map_err(Error::failed)?;
        let env = [(arch, env.collect())].into();
        Ok(Some(OciPin { reference: name.to_string(), digest, daemon: true, detect_apt: false, env }))
    }

    pub async fn root(&self, pin: &OciPin) -> Result<Flat> {
        let site = self.0.site()?;
        site.while_alive(async {
            site.engine.image(&pin.digest.to_string()).await?.ok_or_else(|| lost(pin))?;
            oci::flatten(site.outgoing(&pin.digest.to_string()).await?).await
        })
        .await
    }

    /// Watches for Ctrl-C itself, and leaves nothing but BuildKit's own cache.
    pub async fn build(&self, order: Order<'_>, log: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Flat> {
        let (site, interrupt) = (self.0.site()?, &self.0.setting.interrupt);
        interrupt.guard(self.0.facts()).await?;
        site.while_alive(site.sweep()).await?;
        let claim = site.claim()?;
        let prefix = site.scaffolding(&claim.id);
        let build = async {
            for (position, image) in order.images.iter().enumerate() {
                site.supply(image, &format!("{prefix}{position}")).await?;
            }
            let result = format!("{prefix}result");
            interrupt.guard(builder::build(site, &order, (order.context)(&prefix)?, &result, log)).await?;
            interrupt.guard(oci::flatten(site.outgoing(&result).await?)).await
        };
        let late = |limit| {
            Error::failed(format!("the Dockerfile timed out after {limit}"))
                .hint("move long work into a template's steps, whose `timeout` can be raised")
        };
        let built = within(BUILD_TIMEOUT, site.while_alive(build), late).await;
        with_cleanup(built, site.while_alive(site.clear(claim)).await)
    }
}

impl Site {
    async fn supply(&self, image: &Supply<'_>, name: &str) -> Result<()> {
        let id = match image {
            Supply::Daemon(pin) => pin.digest,
            Supply::Registry(offer) => Sha(Digest::of(&offer.config)),
        };
        match (self.engine.image(&id.to_string()).await?, image) {
            (None, Supply::Daemon(pin)) => Err(lost(pin)),
            (None, Supply::Registry(Offer { config, layers })) => {
                self.setting.interrupt.guard(self.load_layers(name, config, layers, 0)).await
            }
            (Some(found), _) => {
                // An image goes with its last tag, and this one is the user's.
                if found.repo_tags.is_none_or(|tags| tags.is_empty()) {
                    self.tag(&id.to_string(), &self.names.store(), &format!("pinned-{}", id.0.short()))
                        .await?;
                }
                let (repository, tag) = name.rsplit_once(':').unwrap_or_default();
                self.tag(&id.to_string(), repository, tag).await
            }
        }
    }
}

fn lost(pin: &OciPin) -> Error {
    Error::failed(format!("this Docker does not have the pinned {} ({})", pin.reference, pin.digest))
        .hint("load that image, or move the pin with `tmpl lock --update`")
}
