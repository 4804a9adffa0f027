//! A build in a registry. Its receipt changes and its image's digest must not, so the receipt is an
//! annotation of an index that lists just that image. One request reads it, and Docker can pull it.
//!
//! A manifest's size is limited and a blob's is not. So of a large receipt the index has only the `State`, and
//! the rest is read from the image's configuration.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_base::target::Arch;
use tmpl_model::git_history::Commit;
use tmpl_model::pin::Reference;
use tmpl_model::receipt::{self, BuildId, Proof, Receipt, SnapshotId};

use crate::oci::documents::{Descriptor, Manifest};
use crate::oci::{Client, provenance};

const RECEIPT: &str = "tmpl.receipt";
const STATE: &str = "tmpl.state";
const EARLIER: &str = "tmpl.earlier";
/// Earlier releases marked with this a receipt that lacks its manifest.
const ABRIDGED: &str = "tmpl.abridged";
/// The least that a service is known to take is GitLab.com's 256 KB.
pub(super) const MAX_INDEX: usize = 200_000;
const MAX_STATE: u64 = 256 << 20;

#[derive(Clone)]
pub struct Entry {
    /// It has no snapshot.
    pub receipt: Receipt,
    pub image: Descriptor,
    /// The builds that had the name before this one got it and were not rolled back from, the last first.
    pub earlier: Vec<BuildId>,
    /// Its own tag is gone, and it was found by way of the name.
    pub(super) is_untagged: bool,
}

/// What a shared receipt has beyond `Receipt::lasting`.
#[derive(Serialize, Deserialize)]
struct State {
    format: u32,
    proofs: Vec<Proof>,
    rejected: bool,
    published_at: Option<Timestamp>,
    commit: Option<Commit>,
}

impl Entry {
    pub(super) fn new(receipt: &Receipt, image: Descriptor) -> Self {
        let bare = Receipt { commit: receipt.commit.clone(), ..receipt.lasting() };
        Self { receipt: bare, image, earlier: Vec::new(), is_untagged: false }.amended(receipt)
    }

    /// With all that another copy of the receipt has learnt.
    pub(super) fn amended(mut self, receipt: &Receipt) -> Self {
        self.receipt.merge(&Receipt { proofs: Vec::new(), earlier: None, ..receipt.clone() });
        self.with_proofs(receipt)
    }

    pub(super) fn with_proofs(mut self, receipt: &Receipt) -> Self {
        // A check that fails on somebody's branch says nothing of the checks that the others have.
        let matters = |proof: &&Proof| proof.passed || self.receipt.proof(&proof.key, proof.size).is_some();
        let proofs: Vec<_> = receipt.proofs.iter().filter(matters).collect();
        self.receipt.merge_proofs(proofs);
        self
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let earlier: Vec<_> = self.earlier.iter().map(BuildId::as_str).collect();
        let index_with = |name: &str, text: String| {
            let mut annotations = provenance(self.receipt.source.as_deref());
            annotations.extend([(EARLIER.into(), earlier.join(",")), (name.into(), text)]);
            to_json(&Manifest::index(self.image.clone(), annotations))
        };
        let mut index = index_with(RECEIPT, String::from_utf8_lossy(&to_json(&self.receipt)?).into_owned())?;
        if index.len() > MAX_INDEX {
            let mut state = State::of(&self.receipt);
            loop {
                index = index_with(STATE, state.pack()?)?;
                if index.len() <= MAX_INDEX || !state.shrink() {
                    break;
                }
            }
        }
        Ok(index)
    }

    /// `None` if part of the receipt has gone with its image.
    pub(super) async fn decode(
        client: &Client,
        at: &Reference,
        index: Manifest,
        arch: Arch,
    ) -> Result<Option<Self>> {
        let what = format!("the receipt of {at}");
        let said = |name| index.annotations.get(name);
        let (Some(text), [image]) = (said(RECEIPT).or(said(STATE)), &index.manifests[..]) else {
            return Err(Error::failed(format!("{at} has no receipt")).hint("delete that tag in the registry"));
        };
        let read = || read_versioned::<Receipt>(text.as_bytes(), receipt::FORMAT, &what);
        let receipt = if said(RECEIPT).is_some() && said(ABRIDGED).is_none() {
            read()?
        } else {
            let pinned = at.pinned(image.digest.0);
            if !client.has_image(&pinned).await? {
                return Ok(None);
            }
            let lasting = lasting_receipt(client, &pinned, arch).await?;
            match said(RECEIPT) {
                Some(_) => Receipt { manifest: lasting.manifest, ..read()? },
                None => State::unpack(text, &what)?.onto(lasting),
            }
        };
        let receipt = Receipt { snapshot: SnapshotId::default(), ..receipt };
        let earlier = said(EARLIER).into_iter().flat_map(|list| list.split(','));
        let earlier = earlier.filter_map(|id| id.to_owned().try_into().ok()).collect();
        Ok(Some(Self { receipt, image: image.clone(), earlier, is_untagged: false }))
    }
}

/// The receipt in an image's configuration.
pub(super) async fn lasting_receipt(client: &Client, image: &Reference, arch: Arch) -> Result<Receipt> {
    let stored = client.image(image, arch).await?.config.receipt;
    let what = format!("the receipt in {image}");
    Ok(read_versioned::<Receipt>(&to_json(&stored)?, receipt::FORMAT, &what)?.lasting())
}

impl State {
    fn of(receipt: &Receipt) -> Self {
        let Receipt { format, rejected, published_at, .. } = *receipt;
        Self {
            format,
            proofs: receipt.proofs.clone(),
            rejected,
            published_at,
            commit: receipt.commit.clone(),
        }
    }

    fn onto(self, lasting: Receipt) -> Receipt {
        let Self { format: _, proofs, rejected, published_at, commit } = self;
        Receipt { proofs, rejected, published_at, commit, ..lasting }
    }

    /// Gives up what costs least: a proof's manifest only says which check changed, and an old proof only
    /// spares running its checks again. Returns whether there was anything to give up.
    fn shrink(&mut self) -> bool {
        if let Some(proof) = self.proofs.iter_mut().find(|proof| !proof.manifest.is_empty()) {
            proof.manifest.clear();
        } else if self.proofs.len() > 1 {
            self.proofs.remove(0);
        } else {
            return false;
        }
        true
    }

    fn pack(&self) -> Result<String> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        let packed = packed.write_all(&to_json(self)?).and_then(|()| packed.finish());
        Ok(BASE64_STANDARD.encode(packed.context(|| "cannot compress a receipt")?))
    }

    fn unpack(text: &str, what: &str) -> Result<Self> {
        let (doing, mut json) = (|| format!("{what} is damaged"), Vec::new());
        let packed = BASE64_STANDARD.decode(text).context(doing)?;
        GzDecoder::new(&packed[..]).take(MAX_STATE).read_to_end(&mut json).context(doing)?;
        read_versioned(&json, receipt::FORMAT, what)
    }
}
