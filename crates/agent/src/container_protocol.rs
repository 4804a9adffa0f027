//! What tmpl says to an agent that is a container's first process.

use serde::{Deserialize, Serialize};

use crate::files::Entry;
use crate::protocol::{self, Program};

/// In place of `init`, the argument of a first process whose container has the gateway as its only way out.
pub const INIT_INTERCEPTED: &str = "init-intercepted";
/// The argument of a process that joins its stdin and stdout to such a first process, for `Request::Intercepted`.
pub const RELAY: &str = "relay";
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
    /// Listens on the guest's loopback, in place of any earlier listener. Answered with the port.
    Listen,
    /// Answered once a connection comes to that port, and then it is that connection.
    Accept,
    /// After the answer, the connection is one to this server, as the guest would reach it.
    Dial {
        host: String,
        port: u16,
    },
    /// Answered with the `Mounts`, of which these are targets.
    Locate(Vec<String>),
    MoveAccount(Move),
    /// Opens a new cache to all users, once it is a copy of the folder `fallback`.
    FillCache {
        path: String,
        fallback: Option<String>,
    },
    /// Ends a step: kills its processes, empties `/run`, and copies the lent files that it changed. Answered with
    /// whether it changed the network's resolver.
    Finish {
        has_network: bool,
    },
    /// Answered with each `Change` since these seconds and nanoseconds, and then with `None`.
    Survey((i64, u32)),
    /// Gives the files of these names another time.
    Touch(Vec<Vec<u8>>),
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

#[derive(Serialize, Deserialize)]
pub struct Mounts {
    pub targets: Vec<Target>,
    /// The guest's `/proc/self/mountinfo`.
    pub table: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    /// With no link in it.
    pub path: Vec<u8>,
    pub owner: u32,
}

/// Gives other `ids` what the user `uid` has in its home, and its folders elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub uid: u32,
    pub home: Option<String>,
    pub ids: (u32, u32),
    /// The files keep their owner, and the new group gets the owner's rights.
    pub by_group: bool,
    /// A new `/etc/passwd`, and a line to add to `/etc/group`.
    pub passwd: Option<String>,
    pub group: Option<String>,
    /// What to leave alone.
    pub mounted: Vec<Vec<u8>>,
}

/// Each folder comes before what is in it, and the root is left out.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub entry: Entry,
    /// How many bytes it takes on the disk.
    pub allocated: u64,
    pub ctime: (i64, u32),
}
