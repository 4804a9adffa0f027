//! Pinned apt archives.

mod host;
mod mirrors;
mod stanza;

pub use mirrors::Mirrors;
