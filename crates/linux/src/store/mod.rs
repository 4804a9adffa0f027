//! Builds on this machine's disk: layers, the receipts that hold them, and machines' working folders.
//! Any number of processes may share a store, and any of them may be killed at any moment.

#[cfg(target_os = "linux")]
mod catalog;
#[cfg(target_os = "linux")]
pub mod forks;
#[cfg(target_os = "linux")]
mod layer_checksum;
#[cfg(target_os = "linux")]
mod layer_folders;
mod layer_locks;
#[cfg(target_os = "linux")]
mod layer_store;
#[cfg(target_os = "linux")]
mod receipts;
pub mod sweep_interval;
mod work_folder;

#[cfg(target_os = "linux")]
pub use catalog::StoreCatalog;
#[cfg(target_os = "linux")]
pub use layer_checksum::{LayerChecksum, checksum_of};
#[cfg(target_os = "linux")]
pub use layer_folders::Layers;
pub use layer_locks::LayerLocks;
#[cfg(target_os = "linux")]
pub use layer_store::{Depth, Garbage, LayerStore, StoreState, damage};
pub use work_folder::WorkFolder;
