//! What only some machines can do.

use std::io::Read;
use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::Reply;
use tmpl_agent::gateway_protocol::{Outbound, Trust};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::project::Cache;
use tmpl_model::reads::{Answer, Question};

use crate::outbound_dialer::{Duplex, Route};

#[derive(Clone, Copy, Default)]
pub struct Abilities<'a> {
    pub ports: Option<&'a dyn Ports>,
    pub host_proxy: Option<&'a dyn HostProxy>,
    pub intercept: Option<&'a dyn Intercept>,
    pub relay: Option<&'a dyn Relay>,
    pub watch: Option<&'a dyn Watch>,
    pub plain_boot: Option<&'a dyn PlainBoot>,
    pub many_steps: Option<&'a dyn ManySteps>,
    pub downloads: Option<&'a dyn Downloads>,
    pub provider: Option<&'a dyn Provider>,
}

#[async_trait(?Send)]
pub trait Ports {
    /// A connection to a port on the guest's loopback, for `-p`.
    async fn connect(&self, port: u16) -> Result<Box<dyn Duplex>>;
}

/// It can reach a proxy on the host, such as the one that serves a pinned apt archive.
#[async_trait(?Send)]
pub trait HostProxy {
    async fn listen(&self) -> Result<ProxyListener>;

    /// How that proxy reaches servers for this guest.
    async fn route(&self) -> Result<Route>;
}

pub struct ProxyListener {
    pub listener: std::net::TcpListener,
    /// The listener's address as the guest sees it.
    pub url: String,
}

/// Its guest's connections can be handed to the gateway. They are if its `Spec` asked.
#[async_trait(?Send)]
pub trait Intercept {
    /// Waits for the guest's next attempt to leave. The stream is that connection, if it is one of TCP.
    async fn next_outbound(&self) -> Result<(Outbound, Box<dyn Duplex>)>;

    /// Has the guest trust an authority, until `distrust`.
    async fn trust(&self, trust: Trust) -> Result<Trusted>;

    async fn distrust(&self, trusted: Trusted) -> Result<()>;
}

pub struct Trusted {
    /// The guest's file of all the authorities that it trusts.
    pub bundle: String,
    pub(crate) stream: Box<dyn Duplex>,
}

/// It is too far away for `Intercept`, and runs a program of the gateway's that serves its guest's connections.
#[async_trait(?Send)]
pub trait Relay {
    /// For a job that has no other network. Returns the guest's bundle, and the connection of `Request::Relay`.
    async fn start_relay(&self, trust: Trust, program: &str) -> Result<(String, Box<dyn Duplex>)>;

    /// Says why, if that connection broke.
    async fn explained(&self, ended: Reply<()>) -> Result<()>;
}

/// It can pause each call that touches a job's project files. It has this if its `Spec` asked.
#[async_trait(?Send)]
pub trait Watch {
    /// For a job whose inputs are at `mount`, with that time in seconds. The inner error is as `WatchEvent::Unfit`'s.
    async fn watch(&self, mount: &str, time: u64) -> Result<Result<Box<dyn Watching>, String>>;
}

#[async_trait(?Send)]
pub trait Watching {
    async fn next(&self) -> Result<WatchEvent>;

    fn reply(&self, answer: &Answer, content: &mut dyn Read) -> Result<()>;

    /// Once the job has ended by itself. A job that is given up is left to its machine's end.
    async fn end(self: Box<Self>) -> Result<()>;
}

pub enum WatchEvent {
    /// The call waits for the reply.
    Question(Question),
    /// What the job does that `WatchMethod::Mount` cannot serve. It must start again, in a machine with `Calls`.
    Unfit(String),
    /// The machine has.
    Ended,
}

/// No init of the guest's starts its forks, so one can be marked as ready with no shell.
#[async_trait(?Send)]
pub trait PlainBoot {
    /// Does what `boot.sh` does for a fork that has no `start` or `ready`.
    async fn boot_plainly(&self) -> Result<()>;
}

/// It runs all of a template's steps, so what each would get from a fresh machine is given between them.
#[async_trait(?Send)]
pub trait ManySteps {
    /// Gives or cuts the network for the commands that follow.
    async fn set_network(&self, wanted: bool) -> Result<()>;

    /// Mounts these caches, and no others.
    async fn set_caches(&self, caches: &[Cache]) -> Result<()>;

    /// After each step, the last too: ends its processes, and clears `/tmp` and the files of `/run`.
    async fn settle(&self) -> Result<()>;
}

/// It can fetch and unpack a `download` by itself.
#[async_trait(?Send)]
pub trait Downloads {
    /// Makes `file` from the address in `FILE.url`. Returns the hash of what came.
    async fn fetch(&self, file: &str, timeout: Duration) -> Result<Digest>;

    /// Unpacks and removes an archive that it has, with the same result as `repack` and `put`.
    async fn extract(&self, archive: &str, strip: usize, folder: &str, timeout: Duration) -> Result<()>;
}

/// It is a service's own machine, and tmpl only adds to it.
#[async_trait(?Send)]
pub trait Provider {
    /// How long this run has waited for the service to be back, which counts against no job.
    fn time_lost(&self) -> Duration;

    /// What brings a fork up.
    fn boot_command(&self) -> Vec<String>;

    /// No proxy reaches it, so this sends its apt to the snapshot archive itself.
    async fn pin_apt(&self, suite: &str, sources: &str) -> Result<()>;

    /// Of the service's own image, which may be newer than when the build was made.
    async fn base_version(&self) -> Result<String>;
}
