//! `[qemu]` in `tmpl.toml`.

use std::time::Duration;

use serde::Deserialize;

use super::values::Span;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct QemuSettings {
    boot_timeout: Option<Span>,
    silence_timeout: Option<Span>,
    memory_snapshots: Option<bool>,
}

impl QemuSettings {
    pub fn boot_timeout(&self) -> Duration {
        self.boot_timeout.as_ref().map_or(Duration::from_secs(120), |span| span.0)
    }

    /// How long a guest's agent may not answer before the guest counts as hung.
    pub fn silence_timeout(&self) -> Duration {
        self.silence_timeout.as_ref().map_or(Duration::from_secs(30), |span| span.0)
    }

    pub fn memory_snapshots(&self) -> bool {
        self.memory_snapshots.unwrap_or(true)
    }
}
