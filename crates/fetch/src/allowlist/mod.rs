//! A fork's way out to the hosts that its user has allowed, and to no other.
//!
//! The guest has no network. Its agent hands over each connection with a name, and nothing that it says is believed:
//! the name is checked, judged and resolved here. TLS is not opened, and nothing is recorded.

mod connection;
mod opening;
mod refusals;
mod rule;

use std::fs::File;
use std::sync::Arc;

use tmpl_backend::machine_abilities::Intercept;
use tmpl_base::error::Error;
use tmpl_base::target::Arch;
use tmpl_model::pin::AptPin;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::apt::Archives;
use crate::net::egress::{Egress, ExternalOnlyDialer};
use connection::Filter;
use refusals::Log;

pub use refusals::{Refusal, read_refusals};
pub use rule::Rule;

/// Each takes a few descriptors of the host's, and threads of the guest's. Further ones wait their turn.
const MAX_CONNECTIONS: usize = 100;

/// Its connections end when it is dropped.
pub struct Allowlist {
    filter: Arc<Filter>,
    slots: Arc<Semaphore>,
    _stop: DropGuard,
}

/// The archive that the guest's apt is served.
pub struct PinnedApt {
    pub archives: Archives,
    pub pin: AptPin,
    pub arch: Arch,
}

impl Allowlist {
    /// What it refuses is added to `log`.
    pub fn new(rules: Vec<Rule>, apt: Option<PinnedApt>, log: File) -> Self {
        let (egress, stop) = (Egress::new(ExternalOnlyDialer), CancellationToken::new());
        Self {
            _stop: stop.clone().drop_guard(),
            slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            filter: Arc::new(Filter { rules, apt, log: Log::new(log), egress, stop }),
        }
    }

    /// Takes the guest's connections until its agent fails to give one, which may pass.
    pub async fn serve(&self, guest: &dyn Intercept) -> Error {
        loop {
            let slot = self.slots.clone().acquire_owned().await;
            let (outbound, stream) = match guest.next_outbound().await {
                Ok(next) => next,
                Err(error) => return error,
            };
            let filter = self.filter.clone();
            tokio::spawn(self.filter.stop.clone().run_until_cancelled_owned(async move {
                filter.accept(outbound, stream).await;
                drop(slot);
            }));
        }
    }
}
