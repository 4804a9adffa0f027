//! A public key or subkey, and the fingerprint that names it.

use super::crypto::Hash;
use super::packet::Cursor;

pub struct PublicKey {
    pub version: u8,
    pub created: usize,
    pub algorithm: u8,
    /// The algorithm's numbers, which are read only to verify a signature.
    pub material: Vec<u8>,
    pub fingerprint: Vec<u8>,
    /// The form in which fingerprints and signatures cover it.
    pub hashed: Vec<u8>,
}

impl PublicKey {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut input = Cursor(body);
        let (version, created, algorithm) = (input.byte()?, input.number(4)?, input.byte()?);
        let (material, hash, hashed) = match version {
            4 => (
                input.0,
                Hash::SHA1,
                [&[0x99][..], &u16::try_from(body.len()).ok()?.to_be_bytes(), body].concat(),
            ),
            6 => {
                let material = input.counted(4).filter(|_| input.is_empty())?;
                (
                    material,
                    Hash::SHA256,
                    [&[0x9b][..], &u32::try_from(body.len()).ok()?.to_be_bytes(), body].concat(),
                )
            }
            _ => return None,
        };
        let fingerprint = hash.digest(&hashed).ok()?;
        Some(Self { version, created, algorithm, material: material.into(), fingerprint, hashed })
    }

    /// The short name by which older signatures give their issuer.
    pub fn id(&self) -> &[u8] {
        if self.version == 4 { &self.fingerprint[12..] } else { &self.fingerprint[..8] }
    }
}
