//! Current means current: an edit has the effect that a build from nothing has.

mod caches;
mod keys;
mod own_files;
