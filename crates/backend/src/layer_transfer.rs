//! A build's layers on their way out of a backend or into one. Each is a plain tar in OCI's form:
//! `.wh.` entries for what it deletes, the guest's own owners, and extended attributes as pax records.

use std::fs::File;

use async_trait::async_trait;
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;

#[async_trait(?Send)]
pub trait OutgoingLayer {
    /// The digest of the tar, if that is known without hashing it.
    fn diff_id(&self) -> Option<Digest>;

    /// Told once the tar has been hashed, for the next `diff_id`.
    fn remember(&self, diff_id: Digest) -> Result<()>;

    /// The same bytes every time, in a nameless file. It has the files that the layers above remove too,
    /// so it must not leave the machine as it is: see `oci::pruned_layers`.
    async fn open(&self) -> Result<File>;
}

#[async_trait(?Send)]
pub trait IncomingLayer {
    fn diff_id(&self) -> Digest;

    /// Whether a layer that is here already, with this `OutgoingLayer::diff_id`, serves in its place.
    fn is_served_by(&self, stored: Digest) -> bool {
        stored == self.diff_id()
    }

    /// Downloads the layer, so call it only for one that is missing. The tar is rewound, has that
    /// digest, and has no entry that leaves the root.
    async fn fetch(&self) -> Result<File>;
}
