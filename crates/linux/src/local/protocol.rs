//! What tmpl and its helpers say to each other. Comments name the files that go with a message.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_agent::protocol;
use tmpl_backend::secret::Secrets;
use tmpl_backend::{InputFolders, WatchMethod};

use super::emulator::Emulator;
use super::watch::helper::Order;

/// A helper's first message, which says what it is for.
#[derive(Serialize, Deserialize)]
pub enum Role {
    /// A `Layout` follows.
    Init(Network),
    Remove(PathBuf),
    Copy(PathBuf, PathBuf),
    /// Answered with the bytes on disk.
    Measure(PathBuf),
    /// Answered with the checksum of this folder, and if asked, of its files' bytes.
    LayerChecksum(PathBuf, bool),
    /// Answered with the name of a secret and a file that holds it, if there is one.
    Seek(PathBuf, Secrets),
    /// Refused if a link in this layer leads into these folders.
    Links(PathBuf, InputFolders),
    /// With a pipe for the OCI tar of the first of these layers, and whether they have `user_xattr`.
    Pack(Vec<PathBuf>, bool),
    /// With an OCI tar to make this layer of, and whether it is to have `user_xattr`.
    Unpack(PathBuf, bool),
    /// Runs a program until the pipe that comes along is closed. With files for its input and output, and any sockets
    /// on which to relay name look-ups.
    Tether(Vec<String>),
    /// Serves the machine in this folder. With such a pipe, and the socket to listen on.
    Proxy(PathBuf),
    /// With a user namespace. Answered with a `binfmt_misc` table of that namespace, which has the emulator.
    Emulator(Emulator),
    Watch(Order),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Network {
    /// The init makes one.
    New,
    /// An empty message follows the `Layout`, with the namespace.
    Given,
}

/// With the socket to listen on, then files to hold open; the last is the root's tar, if `unpack`.
/// Answered with whether each cgroup was joined, and with the proxy's socket if there is to be one.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// Holds the overlay's `fs` and `work`, and `tmp`.
    pub folder: PathBuf,
    /// Top first.
    pub lowers: Vec<PathBuf>,
    pub unpack: bool,
    pub user_xattr: bool,
    pub has_user_namespace: bool,
    /// For a guest of the other architecture.
    pub emulator: Option<Emulator>,
    pub proxy: bool,
    pub is_intercepted: bool,
    pub resolv_conf: Option<String>,
    pub kvm: bool,
    pub binds: Vec<Bind>,
    pub read_only: bool,
    pub has_start: bool,
    pub watch: Option<WatchMethod>,
    /// A guest user whose commands run with root's ids, which alone can write to an ordinary user's mounts.
    pub stand_in: Option<String>,
    /// Files to write "0" to.
    pub cgroups: Vec<PathBuf>,
    pub hierarchies: Vec<Hierarchy>,
    pub memory_bytes: u64,
    /// The position of the one that limits memory. Unless that is joined, the init sees to the limit.
    pub memory_cgroup: Option<usize>,
    /// How many cores to keep to, if fewer than all.
    pub cores: Option<u32>,
    /// Where no cgroup counts processes.
    pub processes_per_user: Option<u32>,
    /// The same for root, whom no resource limit binds.
    pub process_ids: Option<u32>,
}

/// One that the guest is shown in `/sys/fs/cgroup`.
#[derive(Serialize, Deserialize)]
pub struct Hierarchy {
    /// As in `/proc/self/cgroup`: with commas between them, and none for v2.
    pub controllers: String,
    /// The cgroup that the guest stays in if it joins none of its own.
    pub callers: PathBuf,
    /// The position of its own among the `Layout`'s.
    pub own: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: String,
    pub sharing: Sharing,
}

#[derive(Serialize, Deserialize)]
pub enum Sharing {
    Cache,
    /// `lend_to` is the guest user who appears as the owner, which only root can arrange.
    Mount {
        writable: bool,
        lend_to: Option<String>,
    },
}

/// The first message on a connection to an init.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The rest of the connection is the agent's.
    Agent(Box<protocol::Request>),
    /// Answered with a listening socket on the guest's loopback.
    Listen,
    /// Once it is answered, the connection carries the questions or alarms about a job whose inputs are there, with that time.
    Watch {
        mount: String,
        time: u64,
    },
    /// Answered with a new socket of the guest's network.
    Socket(SocketKind),
    /// Answered with this name's addresses in the guest's /etc/hosts.
    LookUp(String),
    /// Answered with how often the guest has found no route.
    Unrouted,
    /// Before the disk is kept. Answered with whether the guest has changed the resolver that it was lent.
    Finish,
    /// Live on without tmpl, until this time.
    Detach(Timestamp),
    End,
}

#[derive(Serialize, Deserialize)]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Udp4,
    Netlink,
}

#[test]
fn what_a_running_fork_is_asked_keeps_its_form() {
    tmpl_backend::testing::wire_format::assert_pinned::<Request>(&[
        r#"{"Agent":{"Read":"/a"}}"#,
        r#""Unrouted""#,
        r#""End""#,
    ]);
}
