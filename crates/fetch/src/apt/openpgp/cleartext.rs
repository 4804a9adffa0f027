//! The cleartext signature framework: a text, followed by its armored signatures.

use super::Rejection;
use super::armor::{self, trim};
use super::crypto::Hash;
use super::key::PublicKey;
use super::packet::{self, Cursor};
use super::signature::{self, Signature};

/// Each costs a pass over the text.
const MAX_SIGNATURES: usize = 64;
/// gpgv refuses longer lines.
const MAX_LINE: usize = 19_995;

pub struct SignedMessage {
    /// Exactly what the signatures cover: lines end in CR LF, and have no escapes or trailing blanks.
    pub text: String,
    /// Those that the `Hash` headers name.
    hashes: Vec<Hash>,
    pub(super) signatures: Vec<Signature>,
}

impl SignedMessage {
    /// Checks no signature. Refuses unsigned text before or after the message, which another reader might use.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let whole = str::from_utf8(bytes).ok().filter(|it| it.lines().all(|line| line.len() <= MAX_LINE))?;
        let mut lines = whole.lines();
        lines.next().filter(|line| trim(line) == "-----BEGIN PGP SIGNED MESSAGE-----")?;

        let mut hashes = Vec::new();
        for header in lines.by_ref().map(trim).take_while(|line| !line.is_empty()) {
            for name in header.strip_prefix("Hash: ")?.split(',') {
                hashes.push(Hash::named(name.trim_matches(' '))?);
            }
        }

        let mut text = Vec::new();
        loop {
            match lines.next()? {
                line if trim(line) == "-----BEGIN PGP SIGNATURE-----" => break,
                line if line.starts_with("-----") => return None,
                line => text.push(trim(line.strip_prefix("- ").unwrap_or(line))),
            }
        }

        let block = armor::read_block(&mut lines, "-----END PGP SIGNATURE-----")?;
        if block.has_wrong_checksum || lines.any(|line| !line.trim_ascii().is_empty()) {
            return None;
        }
        Some(Self { text: text.join("\r\n"), hashes, signatures: signatures(&block.bytes)? })
    }

    /// The fingerprints of the keys that the signatures claim to be from.
    pub fn signers(&self) -> impl Iterator<Item = String> {
        self.signatures.iter().flat_map(|signature| &signature.issuer_fingerprints).map(hex::encode_upper)
    }

    /// Whether `key` made `signature` over the text, with a hash that cannot be forged.
    pub(super) fn verify(&self, signature: &Signature, key: &PublicKey) -> Result<(), Rejection> {
        let hash = signature.hash;
        if !matches!(signature.kind, signature::BINARY | signature::TEXT) {
            Err(Rejection::unusable("it is not the signature of a document"))
        } else if hash.is_weak() {
            Err(Rejection::Unusable(format!("it is made with {hash}, which can be forged")))
        } else if signature.version < 6 && !self.hashes.contains(&hash) {
            // gpgv hashes the text before it sees the signatures, so the guest's apt would refuse it.
            Err(Rejection::Unusable(format!("it is made with {hash}, which the `Hash` header does not name")))
        } else {
            signature.verify(key, self.text.as_bytes())
        }
    }
}

fn signatures(bytes: &[u8]) -> Option<Vec<Signature>> {
    let (mut input, mut signatures) = (Cursor(bytes), Vec::new());
    while !input.is_empty() && signatures.len() < MAX_SIGNATURES {
        let packet = input.packet().filter(|packet| packet.tag == packet::SIGNATURE)?;
        // An archive may also sign in a way that is newer than tmpl.
        if signature::VERSIONS.contains(packet.body.first()?) {
            signatures.push(Signature::parse(packet.body)?);
        }
    }
    input.is_empty().then_some(signatures)
}
