//! As much of OpenPGP (RFC 9580) as it takes to verify an `InRelease` file. The cryptography is ring's.
//!
//! Keys and signatures of versions 4 and 6 are read, and signatures of version 3. No clock is read: the caller
//! says at what time a key must not have expired.

mod armor;
mod certificate;
mod cleartext;
mod crypto;
mod key;
mod packet;
mod signature;

pub use certificate::Certificate;
pub use cleartext::SignedMessage;

/// Why a signature does not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// This key did not make it over these bytes.
    Mismatch,
    /// It may be genuine, but cannot be checked or trusted, for this reason.
    Unusable(String),
}

impl Rejection {
    fn unusable(why: &str) -> Self {
        Self::Unusable(why.into())
    }

    fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::Unusable(format!("tmpl cannot verify {what}"))
    }
}

#[cfg(test)]
mod tests;
