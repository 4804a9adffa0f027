//! tmpl builds sandbox templates from shell scripts. Its interface is the `tmpl` command, and this
//! library offers nothing but that command. `docs/architecture.md` shows the way through.

mod backends;
mod cli;
mod network_server;
mod report;
mod scaffold;
mod stdio;

/// The `tmpl` command. It must be the first thing that a program does, since the `local` and
/// `qemu` backends run the program again as their helpers.
pub fn main() -> std::process::ExitCode {
    if let Some(exit) = backends::become_helper_if_asked().or_else(network_server::become_if_asked) {
        return exit;
    }
    #[cfg(target_os = "linux")]
    tmpl_sys::share_one_heap();
    cli::main()
}
