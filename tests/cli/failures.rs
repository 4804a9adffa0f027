//! What counts as a failure in `run`, `start` and `ready`.
