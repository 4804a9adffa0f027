//! OCI images: their names, documents and layers, and the registries that hold them. Nothing that
//! comes from a registry is used before its digest has been checked.

mod base_image;
pub mod blob;
mod client;
mod config;
pub mod daemon_base;
pub mod documents;
mod export;
mod gzip;
pub mod layer;
mod package_url;
mod pruned_layers;
mod sbom;

pub use base_image::{Bases, RemoteImage, apt_archive};
pub use client::{Client, Fetched, Lookup};
pub use config::{BuildLabels, Documents, ImageConfig, config_file, image_config, provenance};
pub use export::{Packing, flatten, write_archive, write_rootfs};
pub use pruned_layers::{Pruned, pruned_layers};
pub use sbom::sbom;
