//! What only tests use.

pub mod wire_format;
