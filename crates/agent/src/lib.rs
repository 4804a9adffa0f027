//! The guest agent: runs commands and moves files in a guest, on every backend, and needs nothing of the guest's.
//!
//! `local` and `qemu` run it as a part of tmpl's own binary. Docker and boat are sent `agent-program`.

pub mod container_protocol;
mod failure;
pub mod file_transport;
pub mod files;
pub mod gateway_protocol;
#[cfg(target_os = "linux")]
pub mod guest;
pub mod mux;
pub mod protocol;

pub use failure::{Cause, Failure, FailureContext, Reply};
