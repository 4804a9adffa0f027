//! An archive's signing keys. They may come from anywhere, since only pinned fingerprints are kept.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use pgp::armor::Dearmor;
use pgp::composed::{CleartextSignedMessage, Deserializable, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Packet, PacketParser, Signature, SignatureType};
use pgp::ser::Serialize;
use pgp::types::KeyDetails;
use tmpl_base::error::{Context, Result};
use tmpl_model::pin::Bootstrap;

use super::deb::Deb;
use super::dependencies::Catalogue;
use super::host_mirrors::files_in;
use super::pinned_files::Pinned;

const HOST_FOLDERS: [&str; 3] = ["/usr/share/keyrings", "/etc/apt/keyrings", "/etc/apt/trusted.gpg.d"];
const MAX_KEYRING: u64 = 1 << 20;
const MAX_PACKETS: usize = 10_000;

pub struct Keyring {
    pinned: Vec<String>,
    /// Possibly several copies of a key, of different ages.
    keys: Vec<SignedPublicKey>,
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
        for entry in tar::Archive::new(deb.data()?).entries()?.raw(true) {
            let mut bytes = Vec::new();
            entry?.take(MAX_KEYRING).read_to_end(&mut bytes)?;
            self.add(&bytes);
        }
        Ok(())
    }

    /// Takes the pinned keys in `bytes`, which need not be a keyring at all.
    fn add(&mut self, bytes: &[u8]) {
        let mut binary = Vec::new();
        let armored = Dearmor::new(bytes).read_to_end(&mut binary).is_ok();
        // The crate's own readers stop at gpg's trust packets, which Ubuntu's keyring has.
        let packets = PacketParser::new(if armored { &binary } else { bytes }).take(MAX_PACKETS);
        let packets = packets.flatten().filter(|packet| !matches!(packet, Packet::Trust(_)));
        for key in SignedPublicKey::from_packets(packets.map(Ok).peekable()).take(MAX_PACKETS).flatten() {
            if self.pinned.contains(&format!("{:X}", key.fingerprint())) && !self.keys.contains(&key) {
                self.keys.push(key);
            }
        }
    }

    /// Whether a pinned key, or a signing subkey that it vouches for, signed `message`.
    pub fn verifies(&self, message: &CleartextSignedMessage) -> bool {
        let text = message.signed_text();
        let made_by = |signature: &Signature, key: &SignedPublicKey| {
            let by_subkey = |subkey: &SignedPublicSubKey| {
                signature.verify(&subkey.key, text.as_bytes()).is_ok() && self.may_sign(key, subkey)
            };
            (signature.verify(&key.primary_key, text.as_bytes()).is_ok()
                || key.public_subkeys.iter().any(by_subkey))
                && !self.is_revoked(key)
        };
        let mut sound = message.signatures().iter().filter(|signature| is_sound(signature));
        sound.any(|signature| self.keys.iter().any(|key| made_by(signature, key)))
    }

    fn copies(&self, key: &SignedPublicKey) -> impl Iterator<Item = &SignedPublicKey> {
        let fingerprint = key.fingerprint();
        self.keys.iter().filter(move |copy| copy.fingerprint() == fingerprint)
    }

    fn is_revoked(&self, key: &SignedPublicKey) -> bool {
        let mut revocations = self.copies(key).flat_map(|copy| &copy.details.revocation_signatures);
        revocations.any(|revocation| revocation.verify_key(&key.primary_key).is_ok())
    }

    /// A fingerprint covers only the primary key: anyone can append a subkey to a copy of it.
    fn may_sign(&self, key: &SignedPublicKey, subkey: &SignedPublicSubKey) -> bool {
        let copies = self.copies(key).flat_map(|copy| &copy.public_subkeys);
        let mut signatures = copies.filter(|copy| copy.key == subkey.key).flat_map(|copy| &copy.signatures);
        subkey.verify_bindings(&key.primary_key).is_ok()
            && subkey.signatures.iter().any(|binding| binding.key_flags().sign())
            && !signatures.any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation))
    }

    /// The first copy of each key, as a keyring that apt reads.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for pinned in &self.pinned {
            if let Some(key) = self.keys.iter().find(|key| format!("{:X}", key.fingerprint()) == *pinned) {
                key.to_writer(&mut bytes).context(|| format!("cannot write the key {pinned}"))?;
            }
        }
        Ok(bytes)
    }
}

/// A signature of a document, with a hash that cannot be forged.
fn is_sound(signature: &Signature) -> bool {
    use HashAlgorithm::{Md5, Ripemd160, Sha1};
    matches!(signature.typ(), Some(SignatureType::Text | SignatureType::Binary))
        && !matches!(signature.hash_alg(), None | Some(Md5 | Sha1 | Ripemd160))
}

/// Who the signatures claim to be from.
pub fn signers(message: &CleartextSignedMessage) -> Vec<String> {
    let fingerprints = message.signatures().iter().flat_map(Signature::issuer_fingerprint);
    fingerprints.map(|fingerprint| format!("{fingerprint:X}")).collect()
}
