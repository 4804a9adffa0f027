//! Words a trace for people. Most functions take the traces of a template's steps, with a label for each.

mod draw;
mod unshipped;
mod why;

pub use draw::{mermaid, tree};
pub use unshipped::unshipped_mentions;
pub use why::why;
