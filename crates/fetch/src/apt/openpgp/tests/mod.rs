mod against_gpg;
mod crafted;

use super::{Certificate, Rejection, SignedMessage};

/// The text, if a key of `keyring` signed it. If not, the reasons, which are empty for a plain mismatch.
fn verified(keyring: &[u8], signed: &[u8]) -> Result<String, String> {
    let (keys, message) = (Certificate::read_all(keyring), SignedMessage::parse(signed).ok_or("malformed")?);
    let mut reasons = String::new();
    for verdict in keys.iter().flat_map(|key| key.verify(&message, &keys, jiff::Timestamp::UNIX_EPOCH)) {
        match verdict {
            Ok(()) => return Ok(message.text),
            Err(Rejection::Mismatch) => {}
            Err(Rejection::Unusable(why)) => reasons += &why,
        }
    }
    Err(reasons)
}

fn armored(label: &str, bytes: &[u8]) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let lines: String = bytes.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    let checksum = super::armor::checksum_of(bytes);
    format!("-----BEGIN PGP {label}-----\n\n{lines}={checksum}\n-----END PGP {label}-----\n")
}
