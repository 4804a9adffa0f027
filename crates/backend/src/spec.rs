//! What a machine is asked to be.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_base::target::Size;
use tmpl_model::project::{Cache, Env, Network};
use tmpl_model::receipt::{BuildId, SnapshotId};

pub const GATEWAY_NETWORK: &str = "gateway";
pub const ALLOWLIST_NETWORK: &str = "allowlist";

/// What a machine's disk starts as.
pub enum Origin<'a> {
    Snapshot(&'a SnapshotId),
    /// A plain tar of a whole root, made safe by `archive::repack` and rewound.
    Rootfs(File),
    /// The backend's own machine.
    Provider,
    /// For a backend that boots its machines: a disk of this many bytes.
    Disk(DiskSource, u64),
}

pub enum DiskSource {
    /// As for `Origin::Rootfs`, with a kernel in it.
    Tar(File),
    /// A qcow2 file, which must not be changed.
    Image(PathBuf),
}

/// A backend that cannot give one of these refuses it in words.
#[derive(Clone, Debug)]
pub struct Spec {
    pub template: String,
    pub purpose: Purpose,
    pub size: Size,
    pub sandbox: SandboxOptions,
    pub kvm: bool,
    /// A template's `start` or `ready` will run in it.
    pub has_start: bool,
    /// The guest's init must leave `start` until tmpl has filled `guest::LENT`.
    pub holds_start: bool,
    /// It has no network, and what it sends out is for `Intercept` to hand over.
    pub is_intercepted: bool,
    /// How it is to be watched, if at all. Only for a backend with `ReadSets`.
    pub watch: Option<WatchMethod>,
    /// Only for a backend that `has_compose`.
    pub compose: Option<Services>,
    /// The file to keep its console in, if it has one.
    pub console: Option<PathBuf>,
    /// Present if the machine is to be detached. It is known from the start, since labels may be fixed then.
    pub fork_info: Option<ForkInfo>,
}

impl Spec {
    pub fn new(template: &str, purpose: Purpose, size: Size) -> Self {
        Self {
            template: template.to_owned(),
            purpose,
            size,
            sandbox: SandboxOptions::default(),
            kvm: false,
            has_start: false,
            holds_start: false,
            is_intercepted: false,
            watch: None,
            compose: None,
            console: None,
            fork_info: None,
        }
    }

    pub fn with_network(mut self, network: Network) -> Self {
        (self.sandbox.network, self.is_intercepted) = (network == Network::Open, network == Network::Pinned);
        self
    }

    /// What a receipt calls its network, if the backend calls an open one `open`.
    pub fn network_name(&self, open: &str) -> String {
        if self.sandbox.network {
            open
        } else if self.is_intercepted && self.purpose == Purpose::Fork {
            ALLOWLIST_NETWORK
        } else if self.is_intercepted {
            GATEWAY_NETWORK
        } else {
            "none"
        }
        .into()
    }

    pub fn with_caches(mut self, caches: Vec<Cache>) -> Self {
        self.sandbox.caches = caches;
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WatchMethod {
    /// Pauses every call that names a file. It suits any job.
    Calls,
    /// Makes the project a mount of its own, for one job, where the host can. That is quicker, but may turn out unfit.
    Mount,
}

/// What a guest may reach. The flags of `run` and `fork` arrive at a backend as this one value.
#[derive(Clone, Debug, Default)]
pub struct SandboxOptions {
    pub network: bool,
    pub caches: Vec<Cache>,
    pub mounts: Vec<Mount>,
    /// Nothing but `/tmp`, `/run`, caches and writable mounts can be changed.
    pub read_only: bool,
    /// The user has let commands have and gain privileges.
    pub sudo: bool,
    /// The isolation that the user named, such as `runsc`.
    pub runtime: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Build,
    Check,
    /// For a person or their program.
    Fork,
}

impl Purpose {
    pub fn max_processes(self) -> u32 {
        match self {
            Self::Build | Self::Check => 4096,
            Self::Fork => 512,
        }
    }
}

/// What runs beside a machine.
#[derive(Clone, Debug)]
pub struct Services {
    /// A Compose file.
    pub file: PathBuf,
    /// For them to become healthy, once their images are there.
    pub timeout: Duration,
}

/// A file or folder of the host, which exists.
#[derive(Clone, Debug)]
pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    /// What `writer` writes there then belongs to the user who runs tmpl.
    pub writable: bool,
    /// The guest user that the command runs as.
    pub writer: Option<String>,
}

/// What is known of a fork that outlives the command that made it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForkInfo {
    pub template: String,
    pub build: Option<BuildId>,
    pub size: Size,
    pub created: Timestamp,
    /// The fork ends then, whether or not tmpl runs again, where the backend can see to that.
    pub expires: Timestamp,
    /// How `exec` runs a command unless told otherwise. `env` is the template's, and holds no secret.
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub env: Env,
    pub confined: bool,
    /// The values of `--allow`, if tmpl carries its connections.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
}
