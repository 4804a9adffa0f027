//! All that comes from the network or goes there: HTTP and its cache, apt archives, OCI images and registries.

pub mod apt;
pub mod net;
pub mod oci;
pub mod registry;
