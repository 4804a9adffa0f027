//! What tmpl asks of a guest beside what the agent does on every backend. The frames are the agent's.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_agent::protocol;
use tmpl_backend::InputFolders;
use tmpl_backend::secret::Secrets;

/// The name of the serial port that carries the streams.
pub const PORT: &str = "org.tmpl.agent";

/// A stream's first message.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Sets the clock and reseeds the kernel's randomness. Answered with the kernel's release.
    Refresh(Timestamp, String),
    /// Mounts the disks. Answered once the guest's init, if that is started, has brought the system up.
    Boot(Boot),
    /// Unless the guest's newest kernel has this stamp, sends it as `DATA` and its modules as `STDERR`, and
    /// answers with its stamp.
    Kernel(String),
    /// Ends every process and writes everything to the disks. Refused if a changed file holds a secret,
    /// or a link leads into these folders.
    /// Answered with whether the guest has changed the resolver that it was lent.
    Finish(Secrets, InputFolders),
    Sync,
    #[serde(untagged)]
    Agent(protocol::Request),
}

#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub partitions: Partitions,
    /// Start systemd, if the guest has it.
    pub init: bool,
    pub network: bool,
    pub is_intercepted: bool,
    pub holds_start: bool,
    /// What the host's `resolv.conf` says beside its servers, such as the domains to search.
    pub resolver_settings: String,
    /// The second disk is for `/tmp`.
    pub work_folder: bool,
    /// Where the third and later disks go.
    pub caches: Vec<String>,
}

/// The numbers of the first disk's partitions. 0 is the whole disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Partitions {
    pub root: u32,
    pub boot: Option<u32>,
}

#[test]
fn what_a_running_fork_is_asked_keeps_its_form() {
    tmpl_backend::testing::wire_format::assert_pinned::<Request>(&[r#"{"Read":"/a"}"#, r#""Sync""#]);
}
