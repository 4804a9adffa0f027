//! A build's layers on their way out of a backend or into one. Each is a plain tar in OCI's form:
//! `.wh.` entries for what it deletes, the guest's own owners, and extended attributes as pax records.

use std::fs::File;
use std::io::Read;

use async_trait::async_trait;

use crate::digest::Digest;
use crate::error::{Error, Result};

#[async_trait(?Send)]
pub trait Outgoing {
    /// The digest of the tar, if that is known without reading it. A push can then skip the layer.
    fn diff_id(&self) -> Option<Digest>;

    /// Told once the tar has been read, for the next `diff_id`.
    fn remember(&self, _diff_id: Digest) -> Result<()> {
        Ok(())
    }

    /// The same bytes every time. They are read on another thread, and a fault must be an error there.
    async fn open(&self) -> Result<Box<dyn Read + Send>>;
}

#[async_trait(?Send)]
pub trait Incoming {
    fn diff_id(&self) -> Digest;

    /// Downloads the layer, so call it only for one that is missing. The tar is rewound, has that
    /// digest, and has no entry that leaves the root.
    async fn fetch(&self) -> Result<File>;
}

pub fn unsupported() -> Error {
    Error::usage("this backend's builds are not made of OCI layers")
        .hint("build the template with `--backend local` or `--backend docker`")
}
