//! An archive's signing keys. They may come from anywhere, since only pinned fingerprints are kept.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use jiff::Timestamp;
use tmpl_base::error::{Context, Result};
use tmpl_model::pin::Bootstrap;

use super::deb::Deb;
use super::dependencies::Catalogue;
use super::host_mirrors::files_in;
use super::openpgp::{Certificate, Rejection, SignedMessage};
use super::pinned_files::Pinned;

const HOST_FOLDERS: [&str; 3] = ["/usr/share/keyrings", "/etc/apt/keyrings", "/etc/apt/trusted.gpg.d"];
const MAX_KEYRING: u64 = 1 << 20;

pub struct Keyring {
    pinned: Vec<String>,
    /// Possibly several copies of a key, of different ages.
    keys: Vec<Certificate>,
}

impl Keyring {
    pub fn new(archive: &Bootstrap) -> Self {
        Self { pinned: archive.keys().into_iter().map(str::to_owned).collect(), keys: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn add_from_host(&mut self) {
        for file in HOST_FOLDERS.iter().flat_map(|folder| files_in(Path::new(folder))) {
            if fs::metadata(&file).is_ok_and(|about| about.is_file() && about.len() <= MAX_KEYRING) {
                self.add(&fs::read(file).unwrap_or_default());
            }
        }
    }

    /// Adds the keys in the archive's own keyring package, if it has one.
    pub async fn add_from_package(&mut self, pinned: &Pinned) -> Result<()> {
        let (catalogue, name) = (Catalogue::open(pinned).await?, pinned.pin.archive.keyring_package());
        let Some(package) = catalogue.newest(&name)? else { return Ok(()) };
        let path = catalogue.fetch(&package).await?;
        let deb = Deb::open(&path, pinned.archives.home.spool()?);
        deb.and_then(|deb| self.add_from_deb(&deb)).context(|| format!("cannot read the package {name}"))
    }

    fn add_from_deb(&mut self, deb: &Deb) -> io::Result<()> {
        let tar = deb.data()?;
        for listed in tmpl_archive::list(tar, 0) {
            let mut bytes = Vec::new();
            listed?.0.stored(tar).take(MAX_KEYRING).read_to_end(&mut bytes)?;
            self.add(&bytes);
        }
        Ok(())
    }

    /// Takes the pinned keys in `bytes`, which need not be a keyring at all.
    fn add(&mut self, bytes: &[u8]) {
        for key in Certificate::read_all(bytes) {
            if self.pinned.contains(&key.fingerprint()) && self.keys.iter().all(|it| it.bytes != key.bytes) {
                self.keys.push(key);
            }
        }
    }

    /// Whether a pinned key, or a signing subkey that it vouches for, signed `message`, and had not expired `at` that time.
    pub fn verifies(&self, message: &SignedMessage, at: Timestamp) -> bool {
        self.keys.iter().any(|key| key.verify(message, &self.keys, at).contains(&Ok(())))
    }

    /// Why the signatures of pinned keys do not count, unless they are simply wrong.
    pub fn objections(&self, message: &SignedMessage, at: Timestamp) -> BTreeSet<String> {
        let mut objections = BTreeSet::new();
        for key in &self.keys {
            for verdict in key.verify(message, &self.keys, at) {
                if let Err(Rejection::Unusable(why)) = verdict {
                    objections
                        .insert(format!("the signature by {} does not count: {why}", key.fingerprint()));
                }
            }
        }
        objections
    }

    /// The first copy of each key, as a keyring that apt reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let first = |pinned: &String| self.keys.iter().find(|key| key.fingerprint() == *pinned);
        self.pinned.iter().filter_map(first).flat_map(|key| &key.bytes).copied().collect()
    }
}
