//! Java's keystore format JKS, which every version reads and Debian writes.

use memchr::memmem;
use sha1::{Digest, Sha1};

const HEADER: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const TRUSTED_CERTIFICATE: [u8; 4] = 2u32.to_be_bytes();
const KIND: &[u8] = b"\0\x05X.509";
const TIME_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 20;

pub fn holding(der: &[u8]) -> Vec<u8> {
    let (count, length) = (1u32.to_be_bytes(), (der.len() as u32).to_be_bytes());
    sealed(
        [&HEADER[..], &count, &TRUSTED_CERTIFICATE, b"\0\x04tmpl", &[0; TIME_BYTES], KIND, &length, der]
            .concat(),
    )
}

/// `None` unless `store` is a keystore with the usual password that has this certificate.
pub fn without(store: &[u8], der: &[u8]) -> Option<Vec<u8>> {
    let body = store.get(..store.len().checked_sub(CHECKSUM_BYTES)?).filter(|it| it.starts_with(&HEADER))?;
    (sealed(body.to_vec()) == store).then_some(())?;
    let at = memmem::find(body, der)?;
    let alias_end = at.checked_sub(4 + KIND.len() + TIME_BYTES)?;
    let start = (0..=u16::MAX).find_map(|length| {
        let start = alias_end.checked_sub(6 + usize::from(length))?;
        (body[start..start + 6] == [&TRUSTED_CERTIFICATE[..], &length.to_be_bytes()].concat())
            .then_some(start)
    })?;
    let count = u32::from_be_bytes(*body[HEADER.len()..].first_chunk()?).checked_sub(1)?;
    let earlier = body.get(HEADER.len() + 4..start)?;
    let rest = sealed([&HEADER[..], &count.to_be_bytes(), earlier, &body[at + der.len()..]].concat());
    Some(without(&rest, der).unwrap_or(rest))
}

/// Adds the checksum, which is over the password and a phrase that the format fixes.
fn sealed(mut body: Vec<u8>) -> Vec<u8> {
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    body.extend(
        Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&body).finalize(),
    );
    body
}
