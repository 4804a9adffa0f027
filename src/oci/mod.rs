//! OCI images: their names, documents and layers, and the registries that hold them. Nothing that
//! comes from a registry is used before its digest has been checked.

mod client;
mod config;
mod documents;
mod reference;

pub use client::Client;
pub use config::{ImageConfig, config_file, image_config};
pub use documents::Sha;
pub use reference::Reference;
