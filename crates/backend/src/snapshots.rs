//! Keeps the disks that machines have saved, and the caches that they share.

use async_trait::async_trait;
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::receipt::{LayerNotes, SnapshotId};

#[async_trait(?Send)]
pub trait Snapshots {
    /// The newest layer with this key on exactly this parent. It stays usable until this run ends.
    async fn lookup(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>>;

    /// Removes a snapshot that has no receipt. Idempotent.
    async fn delete(&self, snapshot: &SnapshotId) -> Result<()>;

    /// For `gc`: removes the layers and caches that no receipt holds and nothing uses, and lists them.
    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>>;

    /// For `gc --max-size`: removes every cache of the project that is not in use.
    async fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>>;

    /// For `gc --max-size`: the bytes that it takes in the home.
    async fn usage(&self) -> Result<u64>;
}

#[derive(Clone, Debug)]
pub struct CachedLayer {
    pub snapshot: SnapshotId,
    pub notes: LayerNotes,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Freed {
    pub what: String,
    pub bytes: u64,
}
