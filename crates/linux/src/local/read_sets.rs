//! Keeps with each layer what its step was seen to read.

use std::cell::RefCell;
use std::fs;

use async_trait::async_trait;
use tmpl_backend::CachedLayer;
use tmpl_backend::optional::ReadSets;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result, unless_damaged};
use tmpl_base::fs::if_present;
use tmpl_base::json::{read_versioned, to_json};
use tmpl_model::reads::ReadSet;
use tmpl_model::receipt::SnapshotId;

use super::{Local, watch};
use crate::store::LayerStore;

/// Apart from `layer.json`, which every fork reads.
const READ_SET: &str = "reads.json";

#[async_trait(?Send)]
impl ReadSets for Local {
    fn obstacle(&self) -> Option<&'static str> {
        watch::obstacle()
    }

    fn keep(&self, layer: &SnapshotId, reads: &ReadSet) -> Result<()> {
        let path = self.0.state.layers.path(layer).join(READ_SET);
        let doing = || format!("cannot write {}", path.display());
        fs::write(&path, to_json(reads)?).context(doing)
    }

    async fn lookup(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
        fits: &dyn for<'a> Fn(&'a ReadSet) -> bool,
    ) -> Result<Option<(CachedLayer, ReadSet)>> {
        let found = RefCell::new(None);
        let wanted = |layer: &SnapshotId| {
            found.replace(self.read_set(layer)?.filter(|reads| fits(reads)));
            Ok(found.borrow().is_some())
        };
        Ok(self.0.find_whole_among(parent, key, &wanted).await?.zip(found.take()))
    }
}

impl Local {
    /// A crash may have left a layer without one, and that fits nothing.
    fn read_set(&self, layer: &SnapshotId) -> Result<Option<ReadSet>> {
        let path = self.0.state.layers.path(layer).join(READ_SET);
        let Some(bytes) =
            if_present(fs::read(&path)).context(|| format!("cannot read {}", path.display()))?
        else {
            return Ok(None);
        };
        unless_damaged(read_versioned(&bytes, ReadSet::FORMAT, &path.display().to_string()))
    }
}
