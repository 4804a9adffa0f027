//! What tmpl says to an agent that is a container's first process.

use serde::{Deserialize, Serialize};

use super::protocol::{self, Program};

/// In the guest: what a step was lent, to tell later whether it changed that.
pub const LENT: &str = "/dev/.tmpl-lent";
/// In a layer: the copies of the files that Docker lends.
pub const COPIES: &str = "etc/tmpl/docker/";
pub const LENT_NAMES: [&str; 3] = ["hosts", "hostname", "resolv.conf"];

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The first. Answered with the kernel's release.
    Prepare(Setup),
    /// Live on without tmpl, until the lease ends.
    Detach,
    #[serde(untagged)]
    Agent(protocol::Request),
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub is_step: bool,
    pub read_only: bool,
    pub has_network: bool,
    pub lease_seconds: u64,
    /// A socket that hands over another, on which to accept connections from the host.
    pub handover: Option<String>,
    /// Runs when the container ends by itself.
    pub last_command: Option<Program>,
}
