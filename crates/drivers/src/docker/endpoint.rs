//! Finds the daemon that the `docker` command would talk to.

use std::fs;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;

const SYSTEM_SOCKET: &str = "/var/run/docker.sock";

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Such as `unix:///var/run/docker.sock`.
    pub host: String,
    /// What chose it, for messages.
    pub chosen_by: Option<String>,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`, if the daemon is reached over TLS.
    pub certificates: Option<PathBuf>,
}

impl Endpoint {
    pub fn from_env() -> Result<Self> {
        let folder = var("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"));
        if let Some(host) = var("DOCKER_HOST") {
            let certificates =
                var("DOCKER_TLS_VERIFY").map(|_| var("DOCKER_CERT_PATH").map_or(folder, PathBuf::from));
            return Ok(Self { host, chosen_by: Some("DOCKER_HOST".into()), certificates });
        }
        let context = match var("DOCKER_CONTEXT") {
            None => read_json(&folder.join("config.json"))?["currentContext"].as_str().map(String::from),
            named => named,
        };
        match context.filter(|name| !matches!(name.as_str(), "" | "default")) {
            Some(name) => Self::of_context(&folder, &name),
            None => {
                Ok(Self { host: format!("unix://{}", usual_socket()), chosen_by: None, certificates: None })
            }
        }
    }

    fn of_context(folder: &Path, name: &str) -> Result<Self> {
        let id = Digest::of(name);
        let meta = read_json(&folder.join(format!("contexts/meta/{id}/meta.json")))?;
        let host = meta["Endpoints"]["docker"]["Host"].as_str().ok_or_else(|| {
            Error::usage(format!("there is no Docker context `{name}`"))
                .hint("choose one from `docker context ls` with `docker context use`, or set DOCKER_HOST")
        })?;
        Ok(Self {
            host: host.to_owned(),
            chosen_by: Some(format!("the Docker context `{name}`")),
            certificates: Some(folder.join(format!("contexts/tls/{id}/docker"))).filter(|tls| tls.is_dir()),
        })
    }

    /// Whether it is a port that others on the network, and so guests, can reach as well.
    pub fn is_on_the_network(&self) -> bool {
        let Some(address) = self.host.strip_prefix("tcp://") else { return false };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        host != "localhost" && !host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    pub fn socket(&self) -> Option<&str> {
        self.host.strip_prefix("unix://")
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.host)?;
        self.chosen_by.iter().try_for_each(|source| write!(f, " (from {source})"))
    }
}

/// The system's socket, or else that of a rootless Docker or Podman.
fn usual_socket() -> String {
    let rootless = var("XDG_RUNTIME_DIR")
        .into_iter()
        .flat_map(|folder| ["docker.sock", "podman/podman.sock"].map(|name| format!("{folder}/{name}")));
    let mut sockets = [SYSTEM_SOCKET.to_owned()].into_iter().chain(rootless);
    sockets.find(|socket| Path::new(socket).exists()).unwrap_or_else(|| SYSTEM_SOCKET.into())
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_json(path: &Path) -> Result<Value> {
    let doing = || format!("cannot read {}", path.display());
    match if_present(fs::read(path)).context(doing)? {
        Some(bytes) if !bytes.trim_ascii().is_empty() => serde_json::from_slice(&bytes).context(doing),
        _ => Ok(Value::Null),
    }
}
