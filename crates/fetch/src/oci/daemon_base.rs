//! Bases that need a container daemon: an image that only it has, and a Dockerfile's. Each comes out as a file
//! system, so any backend can build on it, and no `VOLUME` or `ONBUILD` reaches a step.

use std::fs::File;

use async_trait::async_trait;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Kind, Result};
use tmpl_model::pin::{ImageName, OciPin};
use tmpl_model::plan::Inherited;
use tmpl_model::project::Env;

use super::layer::Flat;
use super::{Bases, RemoteImage};

#[async_trait(?Send)]
pub trait ImageBuilder {
    /// `None` for an image that a registry should be asked for: the daemon lacks it, or has it from there.
    async fn pin(&self, name: &ImageName, registries: &Bases<'_>) -> Result<Option<OciPin>>;

    /// The file system of an image that only the daemon has.
    async fn root(&self, pin: &OciPin) -> Result<(Flat, Inherited)>;

    /// Watches for Ctrl-C itself, and leaves nothing but the builder's own cache.
    async fn build(
        &self,
        request: BuildRequest<'_>,
        log: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<()>,
    ) -> Result<(Flat, Inherited)>;
}

/// Where a Dockerfile's image comes from. The daemon itself never pulls.
pub struct BaseImage<'a> {
    pub pin: &'a OciPin,
    /// Absent if only the daemon has it.
    pub offer: Option<RemoteImage<'a>>,
}

pub struct BuildRequest<'a> {
    pub images: Vec<BaseImage<'a>>,
    pub args: &'a Env,
    pub target: Option<&'a str>,
    /// The result's `ENV`, as the steps were planned with it.
    pub env: &'a Env,
    /// The daemon's cache gives a `RUN` only what a request with the same scope made.
    pub cache_scope: Digest,
    pub no_cache: bool,
    /// Makes the tar for the builder, given how the images' names begin. Each ends in its position.
    pub context: &'a dyn Fn(&str) -> Result<File>,
}

/// For a registry's failure to give the image `name`.
pub fn suggest_daemon(error: Error, name: &ImageName) -> Error {
    match error.kind() {
        Kind::Failed => error.hint(format!("if only Docker has it, write `docker-daemon:{}`", name.written)),
        _ => error,
    }
}
