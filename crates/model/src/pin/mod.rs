//! What an image is pinned to. Everything here is plain data: nothing touches the network.

mod bootstrap;
mod distribution;
mod lock;
mod oci;
mod provider;
mod reference;
mod snapshot_url;

pub use bootstrap::{Bootstrap, Source, is_security};
pub use distribution::Distribution;
pub use lock::{AptPin, IndexPin, Lock};
pub use oci::{AptChoice, ImageName, OciPin, OciSource};
pub use provider::Provider;
pub use reference::{HUB, Reference};
