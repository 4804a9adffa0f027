//! What only tests use.

pub mod conformance;
pub mod memory;
pub mod wire_format;
