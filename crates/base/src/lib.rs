//! What every other crate uses: errors, digests, names and sizes, the home folder, and progress on the terminal.

#[cfg(feature = "host")]
pub mod digest;
pub mod error;
#[cfg(feature = "host")]
pub mod fs;
#[cfg(feature = "host")]
pub mod home;
#[cfg(feature = "host")]
pub mod json;
#[cfg(feature = "host")]
pub mod random;
#[cfg(feature = "host")]
pub mod target;
#[cfg(feature = "host")]
pub mod ui;
#[cfg(feature = "host")]
pub mod wait;
