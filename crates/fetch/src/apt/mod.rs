//! Pinned apt archives: locking one, making a base from it, and serving it to a guest's apt.
//!
//! Signatures are checked when a lock is made. From then on the lock's hashes vouch for each
//! suite's `InRelease`, that for its indexes, and those for the packages, so no server is trusted.

mod bootstrap;
mod choose_state;
mod deb;
mod dependencies;
mod guest_config;
mod host_mirrors;
mod index;
mod keys;
mod locking;
mod mirrors;
mod named_files;
mod openpgp;
mod package_changes;
mod pinned_files;
mod proxy;
mod release;
mod route;
mod shared_state;
mod snapshots;
mod stanza;
mod version;

pub use guest_config::{GUEST_CONFIG, RecordedIndexes, sources};
pub use mirrors::Mirrors;
pub use package_changes::Change;
pub(crate) use proxy::PinnedArchive;
pub use proxy::Proxy;
pub use shared_state::Archives;
#[cfg(target_os = "linux")]
pub use version::compare as compare_versions;
