//! A layer's disks and kernel have checksums, as the files of a layer of `local` do.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use async_trait::async_trait;
use tmpl_base::error::Result;
use tmpl_fetch::oci::blob::in_background;
use tmpl_linux::local::shared::{ChecksummedLayers, LayerChecksum, take_of};
use tmpl_linux::store::Layers;

use super::disks::{BASE, OVERLAY};
use super::{Store, kernel};

#[async_trait(?Send)]
impl ChecksummedLayers for Store {
    fn layers(&self) -> &Layers {
        &self.layers
    }

    fn examined(&self) -> &RefCell<BTreeSet<String>> {
        &self.examined
    }

    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum> {
        let counts = |name: &OsStr| [BASE, OVERLAY, kernel::FOLDER].iter().any(|part| name == *part);
        let layer = layer.to_owned();
        self.context.interrupt.guard(in_background(move || take_of(&layer, counts, read))).await
    }
}
