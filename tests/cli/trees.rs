//! The tree that ships is the one that the steps made.
