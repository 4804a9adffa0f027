//! A pinned step's only way out. It serves HTTP and HTTPS, holds each answer to the lock, and records those that are new.
//!
//! `connection` turns a guest's connections into requests, `request` names each as a lock does, `session` decides where
//! its answer comes from, and `upstream` asks the real server. For a remote guest, `relay` takes the place of `connection`.

mod authority;
mod connection;
mod git;
mod indexes;
mod redaction;
mod refusals;
mod relay;
mod request;
mod response;
mod session;
mod upstream;

use std::collections::BTreeSet;
use std::sync::Arc;

use tmpl_agent::gateway_protocol::Outbound;
use tmpl_backend::outbound_dialer::Duplex;
use tmpl_backend::secret::Secrets;
use tmpl_base::error::{Error, Result};
use tmpl_model::fetches::{FetchKey, Fetches};
use tmpl_model::project::{HostPattern, Mirrors};
use tokio_util::sync::DropGuard;

use crate::apt::Proxy;
use crate::net::Downloads;
use connection::Server;
use session::Session;

pub use authority::Authority;
pub use connection::apt_proxy_url;
pub use relay::{PROGRAM as RELAY_PROGRAM, RelaySettings, Relaying};

/// For one run of one step.
pub struct Settings {
    /// As in "step `setup` of app".
    pub step: String,
    pub template: String,
    pub locked: Fetches,
    /// Answers for new requests, in place of upstream's.
    pub inheritable: Fetches,
    /// What a vendor folder has in place of indexes that were gone when it was written. Offline, that is upstream.
    pub substitutes: Fetches,
    pub may_record: bool,
    pub is_offline: bool,
    pub hosts: Option<BTreeSet<HostPattern>>,
    /// Why the step may fetch nothing at all.
    pub ban: Option<Error>,
    pub mirrors: Mirrors,
    pub secrets: Secrets,
    /// The step's own scripts and values, which whoever reads the lock can read too.
    pub committed_text: Vec<Arc<[u8]>>,
    /// In PEM: those that vouch for servers, beside the host's.
    pub authorities: Option<String>,
}

/// What a step that has ended well has fetched.
#[derive(Default)]
pub struct Report {
    pub fetches: Fetches,
    /// Those that upstream has answered for the first time.
    pub recorded: Vec<FetchKey>,
    pub hosts: BTreeSet<String>,
    /// The indexes that it was given as they are today, and not as they were recorded.
    pub changed_indexes: BTreeSet<String>,
    /// What it went on without.
    pub refusals: Vec<Error>,
}

/// Stops, with all its connections and downloads, when it is dropped.
pub struct Gateway {
    server: Arc<Server>,
    _stop: DropGuard,
}

impl Gateway {
    /// It does no work until the guest asks for something.
    pub fn new(
        downloads: &Downloads,
        authority: Arc<Authority>,
        apt: Option<&Proxy>,
        settings: Settings,
    ) -> Self {
        let session = Arc::new(Session::new(downloads.clone(), settings));
        let stop = session.stop.clone().drop_guard();
        Self { server: Arc::new(Server { session, authority, apt: apt.map(Proxy::archive) }), _stop: stop }
    }

    /// Before the step: gets the large bodies ready, since a program would not wait for those to be checked.
    pub async fn prepare(&self) {
        self.server.session.prepare().await;
    }

    pub fn serve(&self, outbound: Outbound, stream: Box<dyn Duplex>) {
        self.server.session.spawn(self.server.clone().accept(outbound, stream));
    }

    /// Returns once the step has been denied something that a build from its lock must have. Whatever the step then
    /// makes of that, it has failed.
    pub async fn breach(&self) -> Error {
        self.server.session.breach().await
    }

    /// Waits for the downloads that the step has hung up on, since it may have read their start.
    pub async fn finish(&self) -> Result<Report> {
        self.server.session.finish().await
    }

    /// Whether some program has hung up on seeing the gateway's certificate.
    pub fn was_distrusted(&self) -> bool {
        self.server.session.was_distrusted()
    }

    /// Adds what the gateway knows to a step's failure.
    pub fn explain(&self, error: Error) -> Error {
        self.server.session.explain(error)
    }
}
