//! tmpl builds sandbox templates from shell scripts. Its interface is the `tmpl` command, and this
//! library offers nothing but that command. `docs/architecture.md` shows the way through.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some of it serves only `local` and `qemu`"))]

mod backends;
mod cli;
mod report;
mod scaffold;
mod stdio;

/// The `tmpl` command. It must be the first thing that a program does, since the `local` and
/// `qemu` backends run the program again as their helpers.
pub fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(exit) =
        tmpl_linux::local::become_helper_if_asked().or_else(tmpl_drivers::qemu::become_helper_if_asked)
    {
        return exit;
    }
    #[cfg(target_os = "linux")]
    tmpl_sys::share_one_heap();
    cli::main()
}
