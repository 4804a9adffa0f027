//! A signature packet: what it claims, and which bytes it covers.

use super::Rejection;
use super::crypto::{self, Hash};
use super::key::PublicKey;
use super::packet::{Cursor, Subpacket};

pub const VERSIONS: [u8; 3] = [3, 4, 6];

// What a signature is of.
pub const BINARY: u8 = 0x00;
pub const TEXT: u8 = 0x01;
pub const CERTIFICATIONS: [u8; 4] = [0x10, 0x11, 0x12, 0x13];
pub const SUBKEY_BINDING: u8 = 0x18;
pub const PRIMARY_KEY_BINDING: u8 = 0x19;
pub const DIRECT_KEY: u8 = 0x1f;
pub const KEY_REVOCATION: u8 = 0x20;
pub const SUBKEY_REVOCATION: u8 = 0x28;

// Subpackets.
const CREATED: u8 = 2;
const KEY_LIFETIME: u8 = 9;
const ISSUER_ID: u8 = 16;
const KEY_FLAGS: u8 = 27;
const EMBEDDED_SIGNATURE: u8 = 32;
const ISSUER_FINGERPRINT: u8 = 33;
/// Those that may be critical and yet go unread: a signature's own expiry, preferences, and what is for the web of trust.
const IGNORED: [u8; 17] = [3, 4, 5, 6, 7, KEY_LIFETIME, 11, 12, 21, 22, 24, 25, 26, 29, 30, 34, 39];
const MAY_SIGN: u8 = 0x02;

#[derive(Default)]
pub struct Signature {
    pub version: u8,
    pub kind: u8,
    pub hash: Hash,
    pub created: usize,
    /// In seconds from the making of the key. Zero is for ever.
    pub key_lifetime: usize,
    /// What its key flags say, if it has any.
    pub may_sign: Option<bool>,
    /// The packet's body. It is parsed only on demand, so that nesting costs no stack.
    pub embedded: Option<Vec<u8>>,
    pub issuer_fingerprints: Vec<Vec<u8>>,
    issuer_ids: Vec<Vec<u8>>,
    unknown_critical: Option<u8>,
    algorithm: u8,
    /// What is hashed before the subject, and after it.
    salt: Vec<u8>,
    trailer: Vec<u8>,
    digest_start: Vec<u8>,
    material: Vec<u8>,
}

impl Signature {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut input = Cursor(body);
        let mut it = Self { version: input.byte()?, ..Self::default() };
        match it.version {
            3 => {
                it.trailer = input.counted(1).filter(|hashed| hashed.len() == 5)?.into();
                let mut hashed = Cursor(&it.trailer);
                (it.kind, it.created) = (hashed.byte()?, hashed.number(4)?);
                it.issuer_ids.push(input.take(8)?.into());
                (it.algorithm, it.hash) = (input.byte()?, Hash(input.byte()?));
            }
            4 | 6 => {
                (it.kind, it.algorithm, it.hash) = (input.byte()?, input.byte()?, Hash(input.byte()?));
                let width = if it.version == 4 { 2 } else { 4 };
                it.read_subpackets(input.counted(width)?, true)?;
                let hashed = input.read_since(body);
                let length = u32::try_from(hashed.len()).ok()?.to_be_bytes();
                it.trailer = [hashed, &[it.version, 0xff], &length].concat();
                it.read_subpackets(input.counted(width)?, false)?;
            }
            _ => return None,
        }
        it.digest_start = input.take(2)?.into();
        if it.version == 6 {
            it.salt = input.counted(1)?.into();
        }
        it.material = input.0.into();
        crypto::is_well_formed(it.algorithm, &it.material).then_some(it)
    }

    /// Anyone can change the area that is not hashed, so only hints and what proves itself are taken from it.
    fn read_subpackets(&mut self, area: &[u8], is_hashed: bool) -> Option<()> {
        let mut input = Cursor(area);
        while !input.is_empty() {
            let Subpacket { kind, is_critical, body } = input.subpacket()?;
            match kind {
                CREATED if is_hashed => self.created = Cursor(body).number(4)?,
                KEY_LIFETIME if is_hashed => self.key_lifetime = Cursor(body).number(4)?,
                KEY_FLAGS if is_hashed => {
                    self.may_sign.get_or_insert(body.first().is_some_and(|flags| flags & MAY_SIGN != 0));
                }
                EMBEDDED_SIGNATURE => _ = self.embedded.get_or_insert_with(|| body.into()),
                ISSUER_ID => self.issuer_ids.push(body.into()),
                ISSUER_FINGERPRINT => self.issuer_fingerprints.push(body.get(1..)?.into()),
                _ if is_critical && !IGNORED.contains(&kind) => self.unknown_critical = Some(kind),
                _ => {}
            }
        }
        Some(())
    }

    pub fn names(&self, key: &PublicKey) -> bool {
        self.issuer_fingerprints.contains(&key.fingerprint) || self.issuer_ids.iter().any(|id| id == key.id())
    }

    fn is_anonymous(&self) -> bool {
        self.issuer_fingerprints.is_empty() && self.issuer_ids.is_empty()
    }

    /// Whether `key` made it over `subject`. Its kind and the strength of its hash are for the caller to judge.
    pub fn verify(&self, key: &PublicKey, subject: &[u8]) -> Result<(), Rejection> {
        if !(self.names(key) || self.is_anonymous()) || (self.version == 6) != (key.version == 6) {
            return Err(Rejection::Mismatch);
        }
        let signed = [&self.salt, subject, &self.trailer].concat();
        let digest = self.hash.digest(&signed)?;
        if !digest.starts_with(&self.digest_start)
            || (self.version == 6 && self.salt.len() != digest.len() / 2)
        {
            return Err(Rejection::Mismatch);
        }
        crypto::verify(key, self.algorithm, self.hash, &signed, &self.material)?;
        // gpgv finds the key by the first of each, and needs the ID wherever it has to look for the key.
        let needs_id = self.version < 6 && self.kind != PRIMARY_KEY_BINDING;
        if self.issuer_fingerprints.first().is_some_and(|it| *it != key.fingerprint)
            || self.issuer_ids.first().map_or(needs_id, |it| it != key.id())
        {
            return Err(Rejection::unusable("its issuer is missing or ambiguous"));
        }
        match self.unknown_critical {
            Some(kind) => Err(Rejection::unsupported(format!("a critical subpacket of type {kind}"))),
            None => Ok(()),
        }
    }
}
