//! All of tmpl's `unsafe`: the few system calls that have no safe form, each behind a safe function.

#[cfg(target_os = "linux")]
mod guest;
#[cfg(all(target_os = "linux", feature = "host"))]
mod host;
#[cfg(all(target_os = "linux", feature = "host"))]
mod paused_calls;
#[cfg(feature = "host")]
mod session;
mod signals;

#[cfg(target_os = "linux")]
pub use guest::*;
#[cfg(all(target_os = "linux", feature = "host"))]
pub use host::*;
#[cfg(all(target_os = "linux", feature = "host"))]
pub use paused_calls::*;
#[cfg(feature = "host")]
pub use session::*;
pub use signals::*;
