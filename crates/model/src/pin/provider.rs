//! An image's `provider` key: a service's own machine. That cannot be pinned, so its lock holds only a
//! date for apt, and is made without the network.

use jiff::Timestamp;
use serde::Deserialize;
use tmpl_base::target::{Arch, BackendKind};

use super::{AptPin, Bootstrap, Lock};

const SETTLING_SECONDS: i64 = 6 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Boat,
}

impl Provider {
    pub fn backend(self) -> BackendKind {
        BackendKind::Boat
    }

    /// The date is a midnight, so that runners with no committed lock agree. It is the pin itself, so it lies far
    /// enough back for the snapshot archive to have reached it: a later moment's content would still change.
    pub fn lock(self, now: Timestamp) -> Lock {
        let settled = now.as_second() - SETTLING_SECONDS;
        let date = Timestamp::from_second(settled - settled.rem_euclid(86_400)).unwrap_or(now);
        let archive = Bootstrap::whole("ubuntu", "noble", &["main", "restricted", "universe", "multiverse"]);
        Lock::of_bootstrap(AptPin { date, architectures: vec![Arch::Amd64], archive, indexes: [].into() })
    }

    pub fn fits(self, lock: &Lock) -> bool {
        lock.apt().is_some_and(|apt| apt.indexes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_lock_names_a_midnight_that_is_hours_past() {
        for (now, date) in
            [("03-02T00:00:01", "03-01"), ("03-02T05:59:59", "03-01"), ("03-02T06:00:00", "03-02")]
        {
            let lock = super::Provider::Boat.lock(format!("2025-{now}Z").parse().unwrap());
            assert_eq!(lock.apt().unwrap().date.to_string(), format!("2025-{date}T00:00:00Z"));
        }
    }
}
