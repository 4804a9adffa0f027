//! Builds on this machine's disk: layers, the receipts that hold them, and machines' working folders.
//! Any number of processes may share a store, and any of them may be killed at any moment.

#[cfg(target_os = "linux")]
pub mod forks;
mod holds;
#[cfg(target_os = "linux")]
mod layers;
#[cfg(target_os = "linux")]
mod records;
mod scratch;
pub mod sweeps;

pub use holds::Holds;
#[cfg(target_os = "linux")]
pub use layers::Layers;
#[cfg(target_os = "linux")]
pub use records::{Records, build_ids};
pub use scratch::Scratch;
