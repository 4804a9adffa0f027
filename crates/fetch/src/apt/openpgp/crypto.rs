//! OpenPGP's hashes and signature algorithms. One that tmpl lacks is refused by name.

use std::fmt;

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use ring::signature::{self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey};
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::Rejection::{self, Mismatch};
use super::key::PublicKey;
use super::packet::Cursor;

const RSA: u8 = 1;
const RSA_SIGN_ONLY: u8 = 3;
const DSA: u8 = 17;
const ECDSA: u8 = 19;
const EDDSA_LEGACY: u8 = 22;
const ED25519: u8 = 27;
const ED448: u8 = 28;

// The object identifiers of curves.
const P256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
const P384: &[u8] = &[0x2b, 0x81, 0x04, 0x00, 0x22];
const P521: &[u8] = &[0x2b, 0x81, 0x04, 0x00, 0x23];
const ED25519_LEGACY: &[u8] = &[0x2b, 0x06, 0x01, 0x04, 0x01, 0xda, 0x47, 0x0f, 0x01];

/// The first byte of a point on a NIST curve, in the only form that OpenPGP has.
const UNCOMPRESSED: u8 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Hash(pub u8);

impl Hash {
    pub const MD5: Self = Self(1);
    pub const SHA1: Self = Self(2);
    pub const RIPEMD160: Self = Self(3);
    pub const SHA256: Self = Self(8);
    pub const SHA384: Self = Self(9);
    pub const SHA512: Self = Self(10);
    const NAMES: [(Self, &str); 9] = [
        (Self::MD5, "MD5"),
        (Self::SHA1, "SHA1"),
        (Self::RIPEMD160, "RIPEMD160"),
        (Self::SHA256, "SHA256"),
        (Self::SHA384, "SHA384"),
        (Self::SHA512, "SHA512"),
        (Self(11), "SHA224"),
        (Self(12), "SHA3-256"),
        (Self(14), "SHA3-512"),
    ];

    /// As in a `Hash` header.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|(_, known)| *known == name).map(|(hash, _)| hash)
    }

    pub fn is_weak(self) -> bool {
        matches!(self, Self::MD5 | Self::SHA1 | Self::RIPEMD160)
    }

    pub fn digest(self, bytes: &[u8]) -> Result<Vec<u8>, Rejection> {
        match self {
            // For fingerprints and old self-signatures, such as that of Ubuntu's key of 2012.
            Self::SHA1 => match sha1_checked::Sha1::try_digest(bytes) {
                result if result.has_collision() => {
                    Err(Rejection::unusable("it is half of a SHA1 collision"))
                }
                result => Ok(result.hash().to_vec()),
            },
            Self::SHA256 => Ok(Sha256::digest(bytes).to_vec()),
            Self::SHA384 => Ok(Sha384::digest(bytes).to_vec()),
            Self::SHA512 => Ok(Sha512::digest(bytes).to_vec()),
            _ => Err(Rejection::unsupported(self)),
        }
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(hash, _)| hash == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "the hash number {}", self.0),
        }
    }
}

/// Whether a signature has the numbers that its algorithm calls for. gpgv reads no keyring with one that does not.
pub fn is_well_formed(algorithm: u8, signature: &[u8]) -> bool {
    match algorithm {
        RSA | RSA_SIGN_ONLY => numbers::<1>(signature).is_ok(),
        DSA | ECDSA | EDDSA_LEGACY => numbers::<2>(signature).is_ok(),
        _ => true,
    }
}

/// Whether `signature`, which holds the numbers of `algorithm`, is that of `key` over `signed`.
pub fn verify(
    key: &PublicKey,
    algorithm: u8,
    hash: Hash,
    signed: &[u8],
    signature: &[u8],
) -> Result<(), Rejection> {
    let material = &key.material;
    match (key.algorithm, algorithm) {
        (RSA | RSA_SIGN_ONLY, RSA | RSA_SIGN_ONLY) => rsa(material, hash, signed, signature),
        (own, _) if own != algorithm => Err(Mismatch),
        (ECDSA, _) => ecdsa(material, hash, signed, signature),
        (EDDSA_LEGACY, _) if key.version == 4 => legacy_eddsa(material, hash, signed, signature),
        (ED25519, _) => ed25519(material, hash, signed, signature),
        (DSA, _) => Err(Rejection::unsupported("DSA")),
        (ED448, _) => Err(Rejection::unsupported("Ed448")),
        _ => Err(Rejection::unsupported(format!("the algorithm number {algorithm}"))),
    }
}

fn rsa(key: &[u8], hash: Hash, signed: &[u8], signature: &[u8]) -> Result<(), Rejection> {
    let ([n, e], [signature]) = (numbers(key)?, numbers(signature)?);
    let bits = n.len() * 8;
    let parameters = match (hash, bits) {
        (Hash::SHA1, 1024..=8192) => &algorithms::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY,
        (Hash::SHA256, 1024..=8192) => &algorithms::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
        (Hash::SHA384, 2048..=8192) => &algorithms::RSA_PKCS1_2048_8192_SHA384,
        (Hash::SHA512, 1024..=8192) => &algorithms::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
        _ => return Err(Rejection::unsupported(format!("RSA of {bits} bits with {hash}"))),
    };
    RsaPublicKeyComponents { n, e }.verify(parameters, signed, &padded(signature, n.len())?).or(Err(Mismatch))
}

/// ring has too few pairs of a curve and a hash.
fn ecdsa(key: &[u8], hash: Hash, signed: &[u8], signature: &[u8]) -> Result<(), Rejection> {
    let ((curve, point), [r, s]) = (curve_and_point(key)?, numbers(signature)?);
    let digest = hash.digest(signed)?;
    macro_rules! verify_on {
        ($curve:ident, $bytes:literal) => {{
            use $curve::ecdsa::{Signature, VerifyingKey};
            // As in gpgv, the hash must be as long as the curve, or the longest that there is.
            if digest.len() < $bytes.min(64) {
                return Err(Rejection::Unusable(format!("{hash} is too short for its key's curve")));
            }
            let signature = Signature::from_slice(&[padded(r, $bytes)?, padded(s, $bytes)?].concat());
            let key = VerifyingKey::from_sec1_bytes(point).or(Err(Mismatch))?;
            key.verify_prehash(&digest, &signature.or(Err(Mismatch))?).or(Err(Mismatch))
        }};
    }
    match curve {
        _ if !point.starts_with(&[UNCOMPRESSED]) => Err(Mismatch),
        P256 => verify_on!(p256, 32),
        P384 => verify_on!(p384, 48),
        P521 => verify_on!(p521, 66),
        _ => Err(Rejection::unsupported("ECDSA on other curves than P-256, P-384 and P-521")),
    }
}

/// Ed25519 as gpg writes it, with its strings of bytes dressed as numbers.
fn legacy_eddsa(key: &[u8], hash: Hash, signed: &[u8], signature: &[u8]) -> Result<(), Rejection> {
    let (ED25519_LEGACY, [0x40, point @ ..]) = curve_and_point(key)? else {
        return Err(Rejection::unsupported("EdDSA on another curve than Ed25519"));
    };
    let [r, s] = numbers(signature)?;
    ed25519(point, hash, signed, &[padded(r, 32)?, padded(s, 32)?].concat())
}

fn ed25519(key: &[u8], hash: Hash, signed: &[u8], signature: &[u8]) -> Result<(), Rejection> {
    if hash.is_weak() {
        return Err(Rejection::Unusable(format!("{hash} is too short for Ed25519")));
    }
    UnparsedPublicKey::new(&algorithms::ED25519, key)
        .verify(&hash.digest(signed)?, signature)
        .or(Err(Mismatch))
}

fn curve_and_point(key: &[u8]) -> Result<(&[u8], &[u8]), Rejection> {
    let mut input = Cursor(key);
    let curve = input.counted(1).ok_or(Mismatch)?;
    numbers(input.0).map(|[point]| (curve, point))
}

/// Exactly that many, with nothing after them.
fn numbers<const COUNT: usize>(bytes: &[u8]) -> Result<[&[u8]; COUNT], Rejection> {
    let (mut input, mut numbers) = (Cursor(bytes), [&[][..]; COUNT]);
    for number in &mut numbers {
        *number = input.mpi().ok_or(Mismatch)?;
    }
    if input.is_empty() { Ok(numbers) } else { Err(Mismatch) }
}

/// With the leading zeros that OpenPGP leaves out.
fn padded(number: &[u8], length: usize) -> Result<Vec<u8>, Rejection> {
    let zeros = length.checked_sub(number.len()).ok_or(Mismatch)?;
    Ok([&vec![0; zeros], number].concat())
}
