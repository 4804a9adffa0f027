//! The backends that another program or a service runs: Docker, QEMU and boat.dev.

pub mod boat;
pub mod docker;
#[cfg(target_os = "linux")]
pub mod qemu;
