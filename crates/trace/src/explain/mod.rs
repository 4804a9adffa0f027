//! Words a trace for people. Most functions take the traces of a template's steps, with a label for each.

mod draw;
mod learned;
mod missing_inputs;
mod why;

pub use draw::{mermaid, tree};
pub use learned::LockLine;
pub use missing_inputs::unshipped_mentions;
pub use why::why;
