//! tmpl builds sandbox templates from shell scripts. Its interface is the `tmpl` command, and this
//! library offers nothing but that command. `docs/architecture.md` shows the way through.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some of it serves only `local` and `qemu`"))]

mod agent;
mod apt;
mod archive;
mod backend;
mod backends;
mod build;
mod cli;
mod digest;
mod dockerfile;
mod error;
mod fs;
mod git;
mod guest;
mod history;
mod home;
mod interrupt;
mod json;
#[cfg(target_os = "linux")]
mod kvm;
mod net;
mod oci;
mod pin;
mod plan;
mod project;
mod random;
mod receipt;
mod registry;
mod report;
mod scaffold;
mod secret;
mod since;
mod stdio;
mod store;
mod strict;
mod sys;
mod target;
mod timeout;
mod trace;
mod tree;
mod ui;
mod wait;

/// The `tmpl` command. It must be the first thing that a program does, since the `local` and
/// `qemu` backends run the program again as their helpers.
pub fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(exit) = backend::local::become_helper_if_asked().or_else(backend::qemu::play_part_if_asked) {
        return exit;
    }
    #[cfg(target_os = "linux")]
    sys::share_one_heap();
    cli::main()
}
