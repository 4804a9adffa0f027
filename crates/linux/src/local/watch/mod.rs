//! The watch, which sees each use of a project file before it happens. It is there to observe honest scripts, and is no
//! security boundary. There are two ways to do it, and both feed a `Session`:
//!
//! - `Calls`: a seccomp `listener` in the init pauses every call that names a file. That works everywhere and changes
//!   nothing that a job can see, but costs each such call, in the project or not, two context switches.
//! - `Mount`: a `helper` covers the project with an overlay on a FUSE `file_system`, so that other calls cost nothing. The
//!   listener then pauses only the few calls that a mount point would fail, as the `guard`.

mod caller;
mod calls;
pub mod client;
mod file_system;
mod guard;
pub mod helper;
mod intent;
pub mod listener;
mod placeholders;
mod resolve;
mod session;

use std::thread;

use rustix::fs::Access;
use rustix::thread::{
    CapabilitySet, SecureComputingMode, capabilities, secure_computing_mode, set_no_new_privs,
};
use tmpl_backend::WatchMethod;
use tmpl_sys::Listener;

const FUSE: &str = "/dev/fuse";

/// The method that this host has, of the one that is `wanted`.
pub fn method(wanted: WatchMethod) -> WatchMethod {
    let has_fuse = || rustix::fs::access(FUSE, Access::READ_OK | Access::WRITE_OK).is_ok();
    if wanted == WatchMethod::Mount && has_fuse() { wanted } else { WatchMethod::Calls }
}

/// Why machines that this process starts could have no watch.
pub fn obstacle() -> Option<&'static str> {
    if std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.starts_with(b"3")) {
        return Some("`sysctl kernel.yama.ptrace_scope` is 3");
    }
    let may_trace = || capabilities(None).is_ok_and(|it| it.permitted.contains(CapabilitySet::SYS_PTRACE));
    if rustix::process::geteuid().is_root() && !may_trace() {
        return Some("root lacks CAP_SYS_PTRACE");
    }
    // A filter stays with its thread, and this one lets everything pass.
    let allow = [((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, libc::SECCOMP_RET_ALLOW)];
    let trial = move || set_no_new_privs(true).is_ok() && Listener::install(&allow).is_ok();
    let is_filtered = secure_computing_mode().is_ok_and(|mode| mode != SecureComputingMode::Disabled);
    let is_taken =
        is_filtered && !thread::Builder::new().spawn(trial).is_ok_and(|it| it.join().unwrap_or(false));
    is_taken
        .then_some("another program, such as a container's runtime, already listens to tmpl's system calls")
}
