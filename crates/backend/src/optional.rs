//! What only some backends can do.

use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_base::target::Size;
use tmpl_model::reads::ReadSet;
use tmpl_model::receipt::{BuildHistory, Receipt, SnapshotId};

use crate::{CachedLayer, Finding, IncomingLayer, OutgoingLayer};

/// Its builds can leave and arrive as layers, and so be shared through a registry.
#[async_trait(?Send)]
pub trait Layers {
    /// Whether they make a root file system, one for each step. If not, only this backend can use them.
    fn are_an_image(&self) -> bool;

    /// A build's layers, lowest first. They stay readable for as long as they are held.
    async fn export(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>>;

    /// Makes a snapshot of a build that was made elsewhere, from its layers, lowest first. Its receipt is stored next.
    async fn import(&self, receipt: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId>;
}

/// Its machines can have a `Watch`, and its layers keep what their steps were seen to read.
#[async_trait(?Send)]
pub trait ReadSets {
    /// Why no machine can be watched on this host.
    fn obstacle(&self) -> Option<&'static str>;

    /// For a layer that this run has just saved.
    fn keep(&self, layer: &SnapshotId, reads: &ReadSet) -> Result<()>;

    /// As `Snapshots::lookup`, among the layers whose read set `fits`.
    async fn lookup(
        &self,
        parent: Option<&SnapshotId>,
        key: &Digest,
        fits: &dyn for<'a> Fn(&'a ReadSet) -> bool,
    ) -> Result<Option<(CachedLayer, ReadSet)>>;
}

/// Its machines boot a kernel of their own, so a base must be an `Origin::Disk`.
#[async_trait(?Send)]
pub trait Disks {
    /// Writes a build as a qcow2 disk that boots by itself. It watches for Ctrl-C, and is never dropped half way.
    async fn export(&self, receipt: &Receipt, out: &File) -> Result<()>;
}

/// It can tell that a build's files have changed since they were stored.
#[async_trait(?Send)]
pub trait Scrub {
    /// Reads all of a build, and drops it if it is damaged.
    async fn scrub(&self, receipt: &Receipt) -> Result<()>;
}

/// Its starts are counted or paid for.
#[async_trait(?Send)]
pub trait Quota {
    /// Before the first start: refuses work that cannot be finished. Returns what `--dry-run` says of its cost.
    async fn admit(&self, work: &[PlannedWork]) -> Result<Vec<String>>;
}

/// What a build is about to do to one template.
#[derive(Clone, Debug)]
pub struct PlannedWork {
    pub template: String,
    pub size: Size,
    pub build: bool,
    pub verify: bool,
    /// Some of its checks have the network, and so a fork of their own.
    pub network_checks: bool,
    pub renew: bool,
}

/// It erases builds by itself after a time.
#[async_trait(?Send)]
pub trait Expiry {
    /// For a build that the catalog has listed in this run.
    fn expires(&self, receipt: &Receipt) -> Option<Timestamp>;

    async fn renew(&self, receipt: &Receipt, timeout: Duration) -> Result<()>;
}

#[async_trait(?Send)]
pub trait Resize {
    /// Returns the size that the fork then has.
    async fn resize(&self, id: &str, size: Size) -> Result<Size>;
}

/// Keeping a build costs so much that two runners who made the same at once should keep one.
#[async_trait(?Send)]
pub trait Deduplicate {
    /// For a new build that is proved. If another runner has made the same since `before`, and that one is to stay,
    /// this returns it, and `ours` is gone.
    async fn deduplicate(&self, ours: &Receipt, before: &BuildHistory) -> Result<Option<Receipt>>;
}

/// It is somebody's service, which may not behave as tmpl assumes.
#[async_trait(?Send)]
pub trait Rehearse {
    async fn rehearsal(&self, size: Option<Size>) -> Result<Rehearsal<'_>>;
}

/// A trial of what tmpl assumes of a service. It costs or writes something on the user's account.
pub struct Rehearsal<'a> {
    /// A sentence without its full stop, such as "It uses 2 starts".
    pub cost: String,
    /// Does nothing until it is awaited. After Ctrl-C it still cleans up.
    pub run: LocalBoxFuture<'a, Vec<Finding>>,
}
