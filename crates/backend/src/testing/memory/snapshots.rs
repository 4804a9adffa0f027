//! Snapshots in memory. Each goes as soon as the contract lets it, so the engine cannot rely on one by luck.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::receipt::{Receipt, SnapshotId};

use super::{Handle, State};
use crate::optional::Expiry;
use crate::{CachedLayer, Checkpoints, Freed, Snapshots};

impl State {
    fn is_needed(&self, id: &str) -> bool {
        let is_it = |other: &SnapshotId| other.0 == id;
        self.receipts().any(|receipt| is_it(&receipt.snapshot))
            || self.snapshots.values().any(|other| other.parent.as_ref().is_some_and(is_it))
            || self.machines.values().any(|machine| machine.origin.as_ref().is_some_and(is_it))
            || !self.snapshots[id].held_by.is_disjoint(&self.runs)
    }

    /// Removes a snapshot and those beneath it, as far as nothing needs them.
    pub(super) fn release(&mut self, top: &SnapshotId) {
        let mut next = Some(top.clone());
        while let Some(id) = next.filter(|id| self.snapshots.contains_key(&id.0) && !self.is_needed(&id.0)) {
            next = self.snapshots.remove(&id.0).and_then(|removed| removed.parent);
        }
    }
}

#[async_trait(?Send)]
impl Snapshots for Handle {
    async fn lookup(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        let keeps_layers = self.0.memory.capabilities.checkpoints == Checkpoints::EveryStep;
        self.call("lookup", |state| {
            let mut newest_first = state.snapshots.iter_mut().rev().filter(|_| keeps_layers);
            let found = newest_first.find(|(_, it)| it.parent.as_ref() == parent && it.key == Some(*key));
            Ok(found.map(|(id, snapshot)| {
                snapshot.held_by.insert(self.0.id);
                CachedLayer { snapshot: SnapshotId(id.clone()), notes: snapshot.notes.clone() }
            }))
        })
        .await
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.call("delete", |state| {
            let is_build = state.receipts().any(|receipt| receipt.snapshot == *snapshot);
            self.calls().require(!is_build, || format!("{snapshot} was deleted, and is a build's"));
            state.snapshot(snapshot).map(|it| it.held_by.remove(&self.0.id)).ok();
            state.release(snapshot);
            Ok(())
        })
        .await
    }

    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.call("collect", |state| {
            let loose: Vec<_> = state.snapshots.keys().filter(|id| !state.is_needed(id)).cloned().collect();
            loose.iter().filter(|_| !dry_run).for_each(|id| state.release(&SnapshotId(id.clone())));
            Ok(loose.into_iter().map(|what| Freed { what, bytes: 0 }).collect())
        })
        .await
    }

    async fn drop_caches(&self, _dry_run: bool) -> Result<Vec<Freed>> {
        Ok(Vec::new())
    }

    async fn usage(&self) -> Result<u64> {
        self.call("usage", |state| Ok(state.snapshots.len() as u64)).await
    }
}

#[async_trait(?Send)]
impl Expiry for Handle {
    fn expires(&self, receipt: &Receipt) -> Option<Timestamp> {
        self.0.memory.state.borrow().snapshots.get(&receipt.snapshot.0)?.expires
    }

    async fn renew(&self, receipt: &Receipt, _: Duration) -> Result<()> {
        self.call("renew", |state| {
            state.snapshot(&receipt.snapshot).map(|it| it.expires = self.next_expiry())
        })
        .await
    }
}
