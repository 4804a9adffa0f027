//! The `local` backend, a sandbox of Linux namespaces, and the layer store that `qemu` shares with it.
//! Elsewhere only what the Docker and boat drivers need is compiled.

pub mod agent_binary;
pub mod agent_in_old_forks;
#[cfg(target_os = "linux")]
pub mod kvm;
#[cfg(target_os = "linux")]
pub mod local;
pub mod socket;
pub mod store;
