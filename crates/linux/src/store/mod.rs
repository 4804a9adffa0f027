//! Builds on this machine's disk: layers, the receipts that hold them, and machines' working folders.
//! Any number of processes may share a store, and any of them may be killed at any moment.

#[cfg(target_os = "linux")]
pub mod forks;
mod layer_locks;
#[cfg(target_os = "linux")]
mod layers;
#[cfg(target_os = "linux")]
mod receipts;
pub mod sweep_interval;
mod work_folder;

pub use layer_locks::LayerLocks;
#[cfg(target_os = "linux")]
pub use layers::Layers;
#[cfg(target_os = "linux")]
pub use receipts::{Records, build_ids};
pub use work_folder::WorkFolder;
