//! All that comes from the network or goes there: HTTP and its cache, the gateway, apt archives, OCI images and registries.

pub mod allowlist;
pub mod apt;
pub mod gateway;
pub mod net;
pub mod oci;
pub mod registry;
