//! `[docker]` in `tmpl.toml`. Which daemon to use is the machine's business, and has no key here.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct DockerSettings {
    /// For checks and forks. Without it they use gVisor where the daemon has that.
    pub runtime: Option<String>,
    /// For steps, where the daemon's default is a sandbox.
    pub step_runtime: Option<String>,
    /// Run guests even where the daemon cannot limit their memory or processes.
    pub unlimited: bool,
    /// The Docker network of whatever has the network, instead of the default bridge.
    pub network: Option<String>,
}
