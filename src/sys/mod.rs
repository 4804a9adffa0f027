//! All of tmpl's `unsafe`: the few system calls that have no safe form, each behind a safe function.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod guest;
#[cfg(all(target_os = "linux", not(agent)))]
mod host;
mod signals;

#[cfg(target_os = "linux")]
pub use guest::*;
#[cfg(all(target_os = "linux", not(agent)))]
pub use host::*;
pub use signals::*;
