//! Values stay what they are.
