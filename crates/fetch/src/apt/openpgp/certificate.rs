//! A certificate is a primary key with its user IDs and subkeys. This decides which of its keys may sign.
//!
//! A fingerprint covers only the primary key. Anyone can add packets to a copy of a certificate, so nothing else
//! counts without the primary key's signature.

use jiff::Timestamp;

use super::key::PublicKey;
use super::packet::{self, Cursor, Packet};
use super::signature::{self, Signature};
use super::{Rejection, SignedMessage, armor};

/// In one file, or one armored block.
const MAX_PACKETS: usize = 10_000;

pub struct Certificate {
    /// Its packets, as a keyring that apt reads.
    pub bytes: Vec<u8>,
    primary: PublicKey,
    /// In their order. The first is the primary key's own.
    components: Vec<Component>,
}

/// A packet, and the signatures that follow it.
struct Component {
    subject: Subject,
    signatures: Vec<Signature>,
}

enum Subject {
    PrimaryKey,
    UserId(Vec<u8>),
    Subkey(PublicKey),
    /// A photo, or a subkey of an unknown version.
    Other,
}

impl Certificate {
    /// Those in a keyring, armored or not, up to any damage. `bytes` need not be a keyring at all.
    pub fn read_all(bytes: &[u8]) -> Vec<Self> {
        match &armor::key_blocks(&String::from_utf8_lossy(bytes))[..] {
            [] => Self::read_binary(bytes),
            blocks => blocks.iter().flat_map(|block| Self::read_binary(block)).collect(),
        }
    }

    fn read_binary(bytes: &[u8]) -> Vec<Self> {
        let (mut input, mut all, mut current) = (Cursor(bytes), Vec::new(), None::<Self>);
        for packet in std::iter::from_fn(|| input.packet()).take(MAX_PACKETS) {
            match packet.tag {
                // Ubuntu's keyring has gpg's own trust packets.
                packet::TRUST | packet::MARKER | packet::PADDING => {}
                packet::SIGNATURE | packet::USER_ID | packet::USER_ATTRIBUTE | packet::PUBLIC_SUBKEY => {
                    current.iter_mut().for_each(|certificate| certificate.add(&packet));
                }
                _ => all.extend(std::mem::replace(&mut current, Self::start(&packet))),
            }
        }
        all.extend(current);
        all
    }

    fn start(packet: &Packet) -> Option<Self> {
        let primary = (packet.tag == packet::PUBLIC_KEY).then(|| PublicKey::parse(packet.body))??;
        let components = vec![Component { subject: Subject::PrimaryKey, signatures: Vec::new() }];
        Some(Self { bytes: packet.whole.into(), primary, components })
    }

    fn add(&mut self, packet: &Packet) {
        if packet.tag == packet::SIGNATURE {
            let Some((last, signature)) = self.components.last_mut().zip(Signature::parse(packet.body))
            else {
                return;
            };
            last.signatures.push(signature);
        } else {
            let subject = match packet.tag {
                packet::USER_ID => Subject::UserId(packet.body.into()),
                packet::PUBLIC_SUBKEY => {
                    PublicKey::parse(packet.body).map_or(Subject::Other, Subject::Subkey)
                }
                _ => Subject::Other,
            };
            self.components.push(Component { subject, signatures: Vec::new() });
        }
        self.bytes.extend(packet.whole);
    }

    /// In capital hex digits.
    pub fn fingerprint(&self) -> String {
        hex::encode_upper(&self.primary.fingerprint)
    }

    /// A verdict for each signature of `message` that names one of its keys. A revocation counts in any of the
    /// copies of it that `keyring` has, since an old copy lacks it. A key must not have expired `at` that time.
    pub fn verify(
        &self,
        message: &SignedMessage,
        keyring: &[Self],
        at: Timestamp,
    ) -> Vec<Result<(), Rejection>> {
        let copies: Vec<_> = keyring.iter().filter(|it| it.primary.hashed == self.primary.hashed).collect();
        let mut verdicts = Vec::new();
        for component in &self.components {
            let key = match &component.subject {
                Subject::PrimaryKey => &self.primary,
                Subject::Subkey(subkey) => subkey,
                _ => continue,
            };
            for signature in message.signatures.iter().filter(|signature| signature.names(key)) {
                verdicts.push(
                    message.verify(signature, key).and_then(|()| self.may_sign(component, &copies, at)),
                );
            }
        }
        verdicts
    }

    fn may_sign(&self, component: &Component, copies: &[&Self], at: Timestamp) -> Result<(), Rejection> {
        if copies.iter().any(|copy| copy.is_revoked()) {
            return Err(Rejection::unusable("the key is revoked"));
        }
        let self_signatures = self.self_signatures()?;
        let is_direct = self.primary.version == 6;
        let own = self_signatures.iter().filter(|it| (it.kind == signature::DIRECT_KEY) == is_direct);
        refuse_expired("key", &self.primary, newest(own.copied()), at)?;
        let may_sign = match &component.subject {
            Subject::Subkey(subkey) if copies.iter().any(|copy| copy.revokes(subkey)) => {
                return Err(Rejection::unusable("the subkey is revoked"));
            }
            Subject::Subkey(subkey) => {
                let binding = newest(self.bindings(subkey, &component.signatures)?);
                refuse_expired("subkey", subkey, binding, at)?;
                binding.is_some_and(|it| it.may_sign == Some(true))
            }
            // Keys from before there were flags may do anything.
            _ => newest(self_signatures.into_iter().filter(|it| it.may_sign.is_some()))
                .is_none_or(|it| it.may_sign == Some(true)),
        };
        if may_sign { Ok(()) } else { Err(Rejection::unusable("the key is not meant for signing")) }
    }

    /// A revocation that tmpl cannot verify counts too.
    fn is_revoked(&self) -> bool {
        let signatures = self.components.iter().flat_map(|component| &component.signatures);
        signatures.filter(|signature| signature.kind == signature::KEY_REVOCATION).any(|signature| {
            signature.verify(&self.primary, &self.primary.hashed) != Err(Rejection::Mismatch)
        })
    }

    /// Any revocation counts, whoever made it.
    fn revokes(&self, subkey: &PublicKey) -> bool {
        self.components.iter().any(|Component { subject, signatures }| {
            matches!(subject, Subject::Subkey(it) if it.hashed == subkey.hashed)
                && signatures.iter().any(|signature| signature.kind == signature::SUBKEY_REVOCATION)
        })
    }

    /// The good ones. As in gpgv, a key of version 4 needs one over a user ID, and a newer key one over itself.
    fn self_signatures(&self) -> Result<Vec<&Signature>, Rejection> {
        let (primary, mut good) = (&self.primary, Vec::new());
        let mut rejection = Rejection::unusable("the key has no good self-signature");
        for Component { subject, signatures } in &self.components {
            for signature in signatures.iter().filter(|signature| signature.names(primary)) {
                let subject = match subject {
                    Subject::PrimaryKey if signature.kind == signature::DIRECT_KEY => primary.hashed.clone(),
                    Subject::UserId(name) if signature::CERTIFICATIONS.contains(&signature.kind) => {
                        let header = [&[0xb4][..], &(name.len() as u32).to_be_bytes()].concat();
                        [&primary.hashed[..], if signature.version > 3 { &header } else { &[] }, name]
                            .concat()
                    }
                    _ => continue,
                };
                match signature.verify(primary, &subject) {
                    Ok(()) => good.push(signature),
                    Err(Rejection::Mismatch) => {}
                    Err(Rejection::Unusable(why)) => {
                        rejection = Rejection::Unusable(format!("{why}, in the key's self-signature"));
                    }
                }
            }
        }
        let suffices =
            |signature: &&Signature| (signature.kind == signature::DIRECT_KEY) == (primary.version == 6);
        if good.iter().any(suffices) { Ok(good) } else { Err(rejection) }
    }

    /// All must be good. One that lets the subkey sign must hold the subkey's own signature over the two keys, or
    /// a certificate could claim another's subkey.
    fn bindings<'a>(
        &self,
        subkey: &PublicKey,
        signatures: &'a [Signature],
    ) -> Result<Vec<&'a Signature>, Rejection> {
        let both = [&self.primary.hashed[..], &subkey.hashed].concat();
        let verify = |binding: &Signature| {
            binding.verify(&self.primary, &both)?;
            if binding.may_sign != Some(true) {
                return Ok(());
            }
            let back = binding.embedded.as_deref().and_then(Signature::parse);
            back.filter(|it| it.kind == signature::PRIMARY_KEY_BINDING)
                .ok_or(Rejection::Mismatch)?
                .verify(subkey, &both)
        };
        let bindings: Vec<_> = signatures.iter().filter(|it| it.kind == signature::SUBKEY_BINDING).collect();
        match bindings.iter().try_for_each(|binding| verify(binding)) {
            Ok(()) if !bindings.is_empty() && subkey.version == self.primary.version => Ok(bindings),
            Err(Rejection::Unusable(why)) => {
                Err(Rejection::Unusable(format!("{why}, in the subkey's binding")))
            }
            _ => Err(Rejection::unusable("the subkey is not bound to the key")),
        }
    }
}

fn refuse_expired(
    what: &str,
    key: &PublicKey,
    terms: Option<&Signature>,
    at: Timestamp,
) -> Result<(), Rejection> {
    let lifetime = terms.map(|terms| terms.key_lifetime).filter(|&seconds| seconds > 0);
    match lifetime.and_then(|seconds| Timestamp::from_second(key.created as i64 + seconds as i64).ok()) {
        Some(end) if end <= at => Err(Rejection::Unusable(format!("the {what} expired on {end}"))),
        _ => Ok(()),
    }
}

fn newest<'a>(signatures: impl IntoIterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.into_iter().max_by_key(|signature| signature.created)
}
