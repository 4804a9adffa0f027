//! A `LayerStore` as a backend's snapshots and catalog.

use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::optional::Scrub;
use tmpl_backend::{CachedLayer, Catalog, Change, Freed, Query, Snapshots};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Result, unless_damaged};
use tmpl_base::fs::names_in;
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt, SnapshotId};

use super::layer_store::{Depth, Garbage, LayerStore, StoreState};
use super::receipts::build_ids;

pub struct StoreCatalog(pub Rc<dyn LayerStore>);

impl StoreCatalog {
    async fn release(&self, top: &SnapshotId, build: Option<&BuildId>) -> Result<()> {
        for folder in self.0.state().layers.release(top, build)? {
            self.0.remove_tree(&folder).await?;
        }
        Ok(())
    }

    /// Removes the receipts of builds that have lost a layer, so that they hold the others no longer.
    fn forget_damaged(&self) -> Result<()> {
        let StoreState { layers, records, .. } = self.0.state();
        for template in names_in(&records.folder)? {
            for receipt in records.read(&template)?.builds {
                if unless_damaged(layers.chain(&receipt.snapshot))?.is_none() {
                    records.remove(&receipt)?;
                }
            }
        }
        Ok(())
    }

    async fn dispose(
        &self,
        garbage: impl Iterator<Item = Result<Garbage>>,
        dry_run: bool,
    ) -> Result<Vec<Freed>> {
        let mut freed = Vec::new();
        for found in garbage {
            let Garbage { what, folder, lock: _unused } = found?;
            freed.push(Freed { what, bytes: self.0.measure(&folder).await? });
            if !dry_run {
                self.0.remove_tree(&folder).await?;
            }
        }
        Ok(freed)
    }
}

#[async_trait(?Send)]
impl Snapshots for StoreCatalog {
    async fn lookup(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        self.0.find_whole(parent, key).await
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.release(snapshot, None).await
    }

    /// Writes nothing, so that it works on a full disk.
    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        if !dry_run {
            self.forget_damaged()?;
        }
        let state = self.0.state();
        let layers = state.layers.collect(|| build_ids(&state.builds), dry_run)?;
        let layers = layers
            .into_iter()
            .map(|(id, folder)| Ok(Garbage { what: format!("layer {id}"), folder, lock: None }));
        self.dispose(layers.chain(self.0.spare_caches(false)?), dry_run).await
    }

    async fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.dispose(self.0.spare_caches(true)?, dry_run).await
    }

    async fn usage(&self) -> Result<u64> {
        self.0.measure(&self.0.state().folder).await
    }
}

#[async_trait(?Send)]
impl Catalog for StoreCatalog {
    async fn read(&self, template: &str, _: Query<'_>) -> Result<BuildHistory> {
        self.0.state().layers.whole_builds(self.0.state().records.read(template)?)
    }

    async fn store(&self, receipt: &Receipt, _: Change) -> Result<()> {
        self.0.state().layers.hold(&receipt.snapshot, &receipt.build)?;
        self.0.state().records.write(receipt)
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.store(receipt, Change::Added).await?;
        self.0.state().records.publish(receipt)
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        let records = &self.0.state().records;
        if records.published(&receipt.template)?.as_ref() == Some(&receipt.build) {
            return Ok(());
        }
        records.remove(receipt)?;
        self.release(&receipt.snapshot, Some(&receipt.build)).await
    }
}

#[async_trait(?Send)]
impl Scrub for StoreCatalog {
    async fn scrub(&self, receipt: &Receipt) -> Result<()> {
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await
    }
}
