//! Pinned apt archives: locking one, making a base from it, and serving it to a guest's apt.
//!
//! Signatures are checked when a lock is made. From then on the lock's hashes vouch for each
//! suite's `InRelease`, that for its indexes, and those for the packages, so no server is trusted.

mod archives;
mod base;
mod changes;
mod closure;
mod deb;
mod guest;
mod host;
mod index;
mod keys;
mod locking;
mod mirrors;
mod offers;
mod pinned;
mod proxy;
mod release;
mod route;
mod snapshots;
mod stanza;
mod version;

pub use archives::Archives;
pub use changes::Change;
pub use guest::{GUEST_CONFIG, sources};
pub use mirrors::Mirrors;
pub use proxy::Proxy;
#[cfg(target_os = "linux")]
pub use version::compare as compare_versions;
