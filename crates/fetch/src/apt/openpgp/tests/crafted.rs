//! Certificates and signatures that gpg will not make, put together from their packets.

use ring::signature::{Ed25519KeyPair, KeyPair};
use sha2::{Digest, Sha256};

use super::super::key::PublicKey;
use super::super::packet::{PUBLIC_KEY, PUBLIC_SUBKEY, SIGNATURE, USER_ID};
use super::super::signature::{
    DIRECT_KEY, KEY_REVOCATION, PRIMARY_KEY_BINDING, SUBKEY_BINDING, SUBKEY_REVOCATION, TEXT,
};
use super::{armored, verified};

const SIGNS: &[u8] = &[2, 27, 0x03];
const CERTIFIES: &[u8] = &[2, 27, 0x01];

struct Key {
    pair: Ed25519KeyPair,
    body: Vec<u8>,
    public: PublicKey,
}

impl Key {
    fn new(version: u8, seed: u8) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
        let length: &[u8] = if version == 6 { &[0, 0, 0, 32] } else { &[] };
        let body = [&[version, 0, 0, 0, 1, 27], length, pair.public_key().as_ref()].concat();
        Self { public: PublicKey::parse(&body).unwrap(), pair, body }
    }

    /// The body of a signature packet.
    fn sign(&self, kind: u8, subject: &[u8], subpackets: &[u8], unhashed: &[u8]) -> Vec<u8> {
        let version = self.public.version;
        let counted = |area: &[u8]| {
            [&(area.len() as u32).to_be_bytes()[if version == 6 { 0 } else { 2 }..], area].concat()
        };
        let issuer = match version {
            6 => subpacket(33, &[&[version], &self.public.fingerprint[..]].concat()),
            _ => subpacket(16, self.public.id()),
        };
        let hashed = [&[version, kind, 27, 8], &counted(&[&issuer, subpackets].concat())[..]].concat();
        let (salt_length, salt): (&[u8], &[u8]) = if version == 6 { (&[16], &[7; 16]) } else { (&[], &[]) };
        let digest = Sha256::digest(
            [salt, subject, &hashed, &[version, 0xff], &(hashed.len() as u32).to_be_bytes()].concat(),
        );
        [&hashed, &counted(unhashed), &digest[..2], salt_length, salt, self.pair.sign(&digest).as_ref()]
            .concat()
    }

    fn certification(&self, subpackets: &[u8], unhashed: &[u8]) -> Vec<u8> {
        let subject = [&self.public.hashed[..], b"\xb4\0\0\0\x02me"].concat();
        packet(SIGNATURE, &self.sign(0x13, &subject, subpackets, unhashed))
    }

    fn uncertified(&self) -> Vec<u8> {
        [packet(PUBLIC_KEY, &self.body), packet(USER_ID, b"me")].concat()
    }

    fn certificate(&self) -> Vec<u8> {
        [self.uncertified(), self.certification(SIGNS, &[])].concat()
    }

    /// With a back-signature of that kind by that key.
    fn binding(&self, subkey: &Self, subpackets: &[u8], back: Option<(u8, &Self)>) -> Vec<u8> {
        let both = [&self.public.hashed[..], &subkey.public.hashed].concat();
        let back = back.map(|(kind, key)| subpacket(32, &key.sign(kind, &both, &[], &[])));
        packet(SIGNATURE, &self.sign(SUBKEY_BINDING, &both, subpackets, &back.unwrap_or_default()))
    }

    fn text_signature(&self, kind: u8, subpackets: &[u8]) -> Vec<u8> {
        packet(SIGNATURE, &self.sign(kind, b"text", subpackets, &[]))
    }
}

fn packet(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[0xc0 | tag, 0xff][..], &(body.len() as u32).to_be_bytes(), body].concat()
}

fn subpacket(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[body.len() as u8 + 1, kind], body].concat()
}

fn later(flags: &[u8]) -> Vec<u8> {
    [&subpacket(2, &[0, 0, 0, 9]), flags].concat()
}

fn message(signatures: &[u8]) -> String {
    format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\ntext\n{}", armored("SIGNATURE", signatures))
}

/// "good", or why a text that `key` signed is not.
fn verdict(keyring: &[&[u8]], key: &Key) -> String {
    let signed = message(&key.text_signature(TEXT, &[]));
    verified(&keyring.concat(), signed.as_bytes()).err().unwrap_or("good".into())
}

#[test]
fn a_primary_key_signs_only_if_its_own_signature_lets_it() {
    let key = Key::new(4, 1);
    let bare = key.uncertified();
    assert_eq!(verdict(&[&key.certificate()], &key), "good");
    assert_eq!(verdict(&[&bare, &key.certification(&[], &[])], &key), "good");
    assert_eq!(verdict(&[&bare], &key), "the key has no good self-signature");
    let not_for_signing = "the key is not meant for signing";
    assert_eq!(verdict(&[&bare, &key.certification(CERTIFIES, SIGNS)], &key), not_for_signing);
    let [old, new] = [SIGNS, &later(CERTIFIES)].map(|flags| key.certification(flags, &[]));
    assert_eq!(verdict(&[&bare, &new, &old], &key), not_for_signing);
}

#[test]
fn a_subkey_signs_only_if_both_keys_agree() {
    for version in [4, 6] {
        let [key, subkey, stranger] = [1, 2, 3].map(|seed| Key::new(version, seed));
        let certificate = match version {
            4 => key.certificate(),
            _ => [
                packet(PUBLIC_KEY, &key.body),
                packet(SIGNATURE, &key.sign(DIRECT_KEY, &key.public.hashed, &[], &[])),
            ]
            .concat(),
        };
        let with = |bindings: &[u8]| {
            verdict(&[&certificate, &packet(PUBLIC_SUBKEY, &subkey.body), bindings], &subkey)
        };
        let back = Some((PRIMARY_KEY_BINDING, &subkey));
        let good = key.binding(&subkey, SIGNS, back);
        assert_eq!(with(&good), "good");
        for wrong in [
            Vec::new(),
            key.binding(&subkey, SIGNS, None),
            key.binding(&subkey, SIGNS, Some((PRIMARY_KEY_BINDING, &stranger))),
            key.binding(&subkey, SIGNS, Some((SUBKEY_BINDING, &subkey))),
            key.binding(&stranger, SIGNS, back),
            stranger.binding(&subkey, SIGNS, back),
        ] {
            assert_eq!(with(&wrong), "the subkey is not bound to the key");
        }
        for flagless in
            [key.binding(&subkey, &[], back), [key.binding(&subkey, &later(CERTIFIES), None), good].concat()]
        {
            assert_eq!(with(&flagless), "the key is not meant for signing");
        }
    }
}

#[test]
fn a_revocation_in_any_copy_counts_even_if_it_cannot_be_verified() {
    let [key, subkey, stranger] = [1, 2, 3].map(|seed| Key::new(4, seed));
    let binding = key.binding(&subkey, SIGNS, Some((PRIMARY_KEY_BINDING, &subkey)));
    let whole = [key.certificate(), packet(PUBLIC_SUBKEY, &subkey.body), binding].concat();
    let with = |signature: &[u8], signer| verdict(&[&whole, &whole, &packet(SIGNATURE, signature)], signer);

    let mut revocation = key.sign(KEY_REVOCATION, &key.public.hashed, &[], &[]);
    assert_eq!(with(&revocation, &subkey), "the key is revoked".repeat(2));
    revocation[3] = 11; // SHA-224
    assert_eq!(with(&revocation, &key), "the key is revoked".repeat(2));
    assert_eq!(with(&stranger.sign(KEY_REVOCATION, &key.public.hashed, &[], &[]), &key), "good");

    let revocation =
        key.sign(SUBKEY_REVOCATION, &[&key.public.hashed[..], &subkey.public.hashed].concat(), &[], &[]);
    assert_eq!(with(&revocation, &subkey), "the subkey is revoked".repeat(2));
    assert_eq!(with(&revocation, &key), "good");
}

#[test]
fn a_signature_must_be_of_a_document_and_wholly_understood() {
    let key = Key::new(4, 1);
    let check = |signatures: &[u8]| verified(&key.certificate(), message(signatures).as_bytes());
    assert_eq!(check(&key.text_signature(TEXT, &subpacket(100, b"x"))).unwrap(), "text");
    let critical = check(&key.text_signature(TEXT, &subpacket(0x80 | 100, b"x")));
    assert_eq!(critical.unwrap_err(), "tmpl cannot verify a critical subpacket of type 100");
    assert_eq!(
        check(&key.text_signature(DIRECT_KEY, &[])).unwrap_err(),
        "it is not the signature of a document"
    );

    let good = key.text_signature(TEXT, &[]);
    assert!(check(&[&packet(SIGNATURE, &[99])[..], &good].concat()).is_ok());
    assert!(check(&good.repeat(64)).is_ok());
    assert_eq!(check(&good.repeat(65)).unwrap_err(), "malformed");
    assert_eq!(check(&[good, packet(11, b"b\0\0\0\0\0other text")].concat()).unwrap_err(), "malformed");
}

#[test]
fn nothing_unsigned_may_stand_around_the_text() {
    let key = Key::new(4, 1);
    let signed = message(&key.text_signature(TEXT, &[]));
    let check = |signed: &str| verified(&key.certificate(), signed.as_bytes());
    assert!(check(&format!("{signed} \n\n")).is_ok());
    for wrong in [
        format!("Suite: other\n{signed}"),
        format!("{signed}Suite: other\n"),
        signed.repeat(2),
        signed.replace("SHA256\n", "SHA256\nSuite: other\n"),
        signed.replace("SHA256\n", "SHA256, other\n"),
        signed.replace("text\n", &format!("text{}\n", " ".repeat(20_000))),
    ] {
        assert_eq!(check(&wrong).unwrap_err(), "malformed", "{wrong}");
    }
    assert!(check(&signed.replace("SHA256", "SHA512")).unwrap_err().contains("header does not name"));
}

#[test]
fn whatever_is_cut_short_is_refused() {
    let key = Key::new(4, 1);
    let (certificate, signature) = (key.certificate(), key.sign(TEXT, b"text", &[], &[]));
    for length in 0..certificate.len() {
        assert_ne!(verdict(&[&certificate[..length]], &key), "good");
    }
    for length in 0..signature.len() {
        assert!(
            verified(&certificate, message(&packet(SIGNATURE, &signature[..length])).as_bytes()).is_err()
        );
    }
}
