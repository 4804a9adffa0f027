//! The connection to a daemon, and what that daemon can do.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use bollard::errors::Error as Fault;
use bollard::models::{ContainerInspectResponse, ImageInspect, SystemInfo};
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;
use tokio::sync::OnceCell;
use tokio_util::io::ReaderStream;

use super::endpoint::Endpoint;
use super::errors::{explain, if_found, settled};
use super::tls::Tls;

/// That of Docker Engine 20.10.
const OLDEST_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };
/// For a call that moves no files. A busy daemon can be very slow and still be right.
const CLEANUP_SECONDS: u64 = 600;

pub struct Engine {
    pub api: Docker,
    pub endpoint: Endpoint,
    pub tls: Option<Tls>,
    /// Such as `/v1.41`, once it is agreed.
    prefix: Arc<OnceLock<String>>,
    facts: OnceCell<DaemonInfo>,
}

pub struct DaemonInfo {
    /// Such as `Docker 20.10.24`.
    pub product: String,
    pub podman: bool,
    /// The newest that it has.
    api: ClientVersion,
    pub arch: String,
    pub info: SystemInfo,
    /// A guest with the network could give it orders.
    pub is_open_to_guests: bool,
}

impl Engine {
    /// Sends nothing yet.
    pub fn connect() -> Result<Self> {
        let endpoint = Endpoint::from_env()?;
        let (host, version) = (endpoint.host.as_str(), API_DEFAULT_VERSION);
        let certificates = endpoint.certificates.as_ref().filter(|_| host.starts_with("tcp://"));
        let tls = certificates.map(|folder| Tls::new(host, folder)).transpose()?;
        let api = match (host.split_once("://").unwrap_or_default().0, &tls) {
            ("unix", _) => Docker::connect_with_unix(host, CLEANUP_SECONDS, version),
            ("tcp", None) => Docker::connect_with_http(host, CLEANUP_SECONDS, version),
            (_, Some(tls)) => tls.connect(CLEANUP_SECONDS),
            _ => {
                return Err(Error::usage(format!("tmpl cannot reach Docker at {endpoint}"))
                    .hint("forward its socket with `ssh -L`, and set DOCKER_HOST to unix://PATH"));
            }
        };
        let api = api.map_err(|fault| explain(&endpoint, "connect", &fault))?;

        // bollard leaves the version out of its paths, which asks for the daemon's newest.
        let prefix = Arc::new(OnceLock::<String>::new());
        let agreed = prefix.clone();
        let api = api.with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            if let (Some(prefix), Some(path)) = (agreed.get(), &parts.path_and_query)
                && !path.as_str().starts_with("/v1.")
            {
                parts.path_and_query = format!("{prefix}{path}").parse().ok();
                if let Ok(uri) = parts.try_into() {
                    *request.uri_mut() = uri;
                }
            }
            request
        });
        Ok(Self { api, endpoint, tls, prefix, facts: OnceCell::new() })
    }

    /// Agrees on a version of the API. That takes longer than all of a build with nothing to do, whose
    /// few questions are the same in every version, so it waits until something is to be changed.
    pub async fn facts(&self) -> Result<&DaemonInfo> {
        self.facts.get_or_try_init(|| self.introduce()).await
    }

    async fn introduce(&self) -> Result<DaemonInfo> {
        let both = tokio::try_join!(self.api.version(), self.api.info());
        let (version, info) = both.map_err(self.cannot("describe itself"))?;
        let podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let name = if podman { "Podman" } else { "Docker" };
        let product = format!("{name} {}", version.version.unwrap_or_default());
        let parse = |text: Option<String>| {
            let (major, minor) = text.as_ref()?.split_once('.')?;
            Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
        };
        let Some(newest) = parse(version.api_version).filter(|newest| *newest >= OLDEST_API) else {
            return Err(Error::usage(format!("{product} at {} is too old", self.endpoint))
                .hint("tmpl needs Docker Engine 20.10 or Podman 4"));
        };
        if version.os.as_ref().is_some_and(|os| os != "linux") {
            return Err(Error::usage(format!("{product} at {} runs no Linux containers", self.endpoint))
                .hint("switch it to Linux containers"));
        }
        let bounded = |a: ClientVersion, b| if a < b { a } else { b };
        let ours = parse(version.min_api_version).filter(|oldest| oldest > API_DEFAULT_VERSION);
        self.prefix.get_or_init(|| format!("/v{}", bounded(ours.unwrap_or(*API_DEFAULT_VERSION), newest)));
        let is_open_to_guests = match (self.endpoint.is_on_the_network(), &self.tls) {
            (true, Some(tls)) => !tls.refuses_strangers().await?,
            (is_on_the_network, _) => is_on_the_network,
        };
        Ok(DaemonInfo {
            product,
            podman,
            api: newest,
            arch: version.arch.unwrap_or_default(),
            info,
            is_open_to_guests,
        })
    }

    /// A socket may be forwarded from elsewhere, so the daemon's name for its machine must agree.
    pub async fn is_on_this_host(&self) -> Result<bool> {
        let here = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(self.endpoint.socket().is_some() && self.facts().await?.info.name == Some(here))
    }

    /// The start of a call's path, once `facts` has been asked.
    pub fn prefix(&self) -> &str {
        self.prefix.get().map_or("", String::as_str)
    }

    /// For `map_err`. `what` completes "Docker cannot …".
    pub fn cannot(&self, what: impl AsRef<str>) -> impl Fn(Fault) -> Error {
        move |fault| explain(&self.endpoint, what.as_ref(), &fault)
    }

    pub async fn image(&self, name: &str) -> Result<Option<ImageInspect>> {
        if_found(settled(|| self.api.inspect_image(name)).await)
            .map_err(self.cannot(format!("inspect {name}")))
    }

    pub async fn container(&self, name: &str) -> Result<Option<ContainerInspectResponse>> {
        let found = settled(|| self.api.inspect_container(name, None)).await;
        if_found(found).map_err(self.cannot("inspect a container"))
    }

    /// Writes a download to a file, and stops with `false` once it passes `limit` bytes.
    pub async fn save(
        &self,
        what: &str,
        chunks: impl Stream<Item = Result<Bytes, Fault>>,
        mut file: &File,
        limit: u64,
    ) -> Result<bool> {
        let (mut chunks, mut bytes) = (std::pin::pin!(chunks), 0);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(self.cannot(format!("send {what}")))?;
            bytes += chunk.len() as u64;
            if bytes > limit {
                return Ok(false);
            }
            file.write_all(&chunk).context(|| format!("cannot keep {what}"))?;
        }
        Ok(true)
    }

    /// For calls that answer only once all of their files have moved.
    pub fn patient(&self) -> Docker {
        self.api.clone().with_timeout(std::time::Duration::from_secs(24 * 3600))
    }
}

impl DaemonInfo {
    pub fn runs(&self, arch: Arch) -> bool {
        self.arch == arch.as_str()
    }

    /// Only Docker's own store looks for a layer before it opens the layer's file in an archive that it loads.
    pub fn reuses_layers(&self) -> bool {
        !self.podman && !self.has_containerd_store()
    }

    /// Whether an image of the containerd store comes with the registries that it was pulled from or pushed to.
    pub fn tells_origins(&self) -> bool {
        !self.podman && self.api >= ClientVersion { major_version: 1, minor_version: 53 }
    }

    pub fn has_containerd_store(&self) -> bool {
        self.info.driver_status.iter().flatten().flatten().any(|it| it.contains("containerd"))
    }

    pub fn cores(&self) -> u32 {
        self.info.ncpu.unwrap_or(1).max(1) as u32
    }

    pub fn memory_bytes(&self) -> u64 {
        self.info.mem_total.unwrap_or(0).unsigned_abs()
    }

    pub fn secured_by(&self, name: &str) -> bool {
        let mut options = self.info.security_options.iter().flatten();
        options.any(|option| {
            option.split(',').next() == Some(&format!("name={name}")) && !option.contains("unconfined")
        })
    }
}

/// The rest of a file, as a request's body.
pub fn chunks(file: File) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin + 'static {
    ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18)
}

/// A listing's filter for what has all of these labels, each `NAME` or `NAME=VALUE`.
pub fn labelled(labels: impl Into<Vec<String>>) -> Option<HashMap<String, Vec<String>>> {
    Some([("label".to_owned(), labels.into())].into())
}
