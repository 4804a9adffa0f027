//! Keeps receipts, and the name that each template gives to one of its builds.

use std::fs::File;

use async_trait::async_trait;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt, SnapshotId};

/// Each backend has one, and a registry is one too.
#[async_trait(?Send)]
pub trait Catalog {
    /// A template's builds and the one that has its name, read without starting a machine.
    async fn read(&self, template: &str, query: Query<'_>) -> Result<BuildHistory>;

    /// Stores a receipt. Its snapshot is then durable.
    async fn store(&self, receipt: &Receipt, change: Change) -> Result<()>;

    /// Stores the receipt of a proved build, and then moves the template's name to it, atomically.
    async fn publish(&self, receipt: &Receipt) -> Result<()>;

    /// Removes a receipt, and as much of its build as nothing else uses. Idempotent. It spares the build that has
    /// the name, which another run may have given it just now.
    async fn forget(&self, receipt: &Receipt) -> Result<()>;
}

/// A backend lists all of a template's builds. A registry may hold any number, so it lists the published one,
/// the one before, and these.
#[derive(Clone, Copy, Default)]
pub struct Query<'a> {
    pub fingerprint: Option<Digest>,
    /// An id, or its start.
    pub build: Option<&'a str>,
    /// Builds that the caller has, which somebody may have rolled back from.
    pub known: &'a [BuildId],
}

impl<'a> Query<'a> {
    pub fn fingerprint(fingerprint: Digest) -> Self {
        Self { fingerprint: Some(fingerprint), ..Self::default() }
    }

    pub fn build(start: &'a str) -> Self {
        Self { build: Some(start), ..Self::default() }
    }
}

/// What is new in a receipt. A registry cannot compare and swap, so it writes no more than that. It takes the last
/// two only for a build that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The build itself, if the catalog lacks it, and otherwise its proofs.
    Added,
    Checked,
    RolledBack,
}

/// A file that a step fetched.
#[derive(Clone, Copy, Debug)]
pub struct Body {
    pub sha256: Digest,
    pub size: u64,
}

/// A catalog through which runners share proved builds. Its receipts have no snapshot. Each call watches for Ctrl-C.
#[async_trait(?Send)]
pub trait Remote: Catalog {
    /// Before any work for them: refuses the templates whose first push would be refused.
    async fn admit(&self, templates: &[&str]) -> Result<()>;

    /// Refuses a template whose place there is another project's.
    async fn refuse_foreign(&self, template: &str) -> Result<()>;

    /// Makes a snapshot, on the backend, of a build that it has.
    async fn pull(&self, receipt: &Receipt) -> Result<SnapshotId>;

    /// Keeps these beside a template's builds, from the cache of downloads. Returns those that neither side has.
    async fn store_bodies(&self, template: &str, bodies: &[Body]) -> Result<Vec<Digest>>;

    /// A nameless file, rewound, that has that hash. `None` if it has none.
    async fn fetch_body(&self, template: &str, sha256: Digest, size: Option<u64>) -> Result<Option<File>>;

    /// The handle by which others fork a build that this run has read there or stored there.
    fn reference(&self, build: &BuildId) -> Option<String>;

    /// Whether the reads from here on are of a build that this machine can use without them.
    fn set_hurry(&self, hurry: bool);

    /// Why a template was read as having no builds, if that is since its repository was denied.
    fn denial(&self, template: &str) -> Option<Error>;
}
