//! All of tmpl's `unsafe`: the few system calls that have no safe form, each behind a safe function.

#[cfg(target_os = "linux")]
mod guest;
#[cfg(all(target_os = "linux", feature = "host"))]
mod host;
mod signals;

#[cfg(target_os = "linux")]
pub use guest::*;
#[cfg(all(target_os = "linux", feature = "host"))]
pub use host::*;
pub use signals::*;
