//! The guest agent: runs commands and moves files in a guest, on every backend, and needs nothing of the guest's.
//!
//! `local` and `qemu` run it as a part of tmpl's own binary. Docker and boat are sent `agent-program`.

pub mod container;
mod failure;
pub mod files;
#[cfg(target_os = "linux")]
pub mod guest;
pub mod mux;
pub mod protocol;
pub mod spool;

pub use failure::{Cause, Doing, Failure, Reply};
