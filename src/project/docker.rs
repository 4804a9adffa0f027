//! `[docker]` in `tmpl.toml`. Which daemon to use is the machine's business, and has no key here.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DockerSettings {
    /// For checks and forks. Without it they use gVisor where the daemon has that.
    pub runtime: Option<String>,
    /// The Docker network of whatever has the network, instead of the default bridge.
    pub network: Option<String>,
}
