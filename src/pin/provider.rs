//! An image's `provider` key: a service's own machine. That cannot be pinned, so its lock holds only a
//! date for apt, and is made without the network.

use jiff::Timestamp;
use serde::Deserialize;

use super::{AptPin, Bootstrap, Lock};
use crate::target::{Arch, BackendKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Boat,
}

impl Provider {
    pub fn backend(self) -> BackendKind {
        BackendKind::Boat
    }

    /// The date is midnight, so that runners with no committed lock agree, and no clock is ahead of the archive's.
    pub fn lock(self, now: Timestamp) -> Lock {
        let date =
            Timestamp::from_second(now.as_second() - now.as_second().rem_euclid(86_400)).unwrap_or(now);
        let archive = Bootstrap::whole("ubuntu", "noble", &["main", "restricted", "universe", "multiverse"]);
        Lock::of_bootstrap(AptPin { date, architectures: vec![Arch::Amd64], archive, indexes: [].into() })
    }

    pub fn fits(self, lock: &Lock) -> bool {
        lock.apt().is_some_and(|apt| apt.indexes.is_empty())
    }
}
