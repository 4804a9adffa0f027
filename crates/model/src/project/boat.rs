//! `[boat]` in `tmpl.toml`.

use std::time::Duration;

use serde::Deserialize;

use super::values::{Span, duration};

/// What boat's trial allows.
const LONGEST_LEASE: Duration = Duration::from_secs(7200);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BoatSettings {
    capacity_wait: Option<Wait>,
    restore_timeout: Option<Span>,
    lease: Option<Lease>,
    saved_snapshots: Option<bool>,
}

/// A duration that may be zero.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Wait(Duration);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Lease(Duration);

impl BoatSettings {
    /// How long a start waits for boat to have room.
    pub fn capacity_wait(&self) -> Duration {
        self.capacity_wait.map_or(Duration::from_secs(120), |wait| wait.0)
    }

    /// How long a restore may make no progress.
    pub fn restore_timeout(&self) -> Duration {
        self.restore_timeout.as_ref().map_or(Duration::from_secs(600), |span| span.0)
    }

    /// How long a sandbox outlives a run that was killed.
    pub fn lease(&self) -> Duration {
        self.lease.map_or(Duration::from_secs(900), |lease| lease.0)
    }

    /// How far the lease may grow to cover a step. One that the user has set does not.
    pub fn longest_lease(&self) -> Duration {
        self.lease.map_or(LONGEST_LEASE, |lease| lease.0)
    }

    pub fn saved_snapshots(&self) -> bool {
        self.saved_snapshots.unwrap_or(true)
    }
}

impl TryFrom<String> for Wait {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(text.trim()) {
            Ok(Duration::ZERO) => Ok(Self(Duration::ZERO)),
            _ => duration(&text).map(Self),
        }
    }
}

impl TryFrom<String> for Lease {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match duration(&text)? {
            span if (1..=LONGEST_LEASE.as_secs()).contains(&span.as_secs()) => Ok(Self(span)),
            _ => Err(format!("a lease of `{text}` is outside what every plan allows; give 1s to 2h")),
        }
    }
}
