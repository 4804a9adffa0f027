//! The agent as a program of its own. Much of it serves only tmpl's side.
#![allow(dead_code, unused_imports)]

#[path = "mod.rs"]
mod agent;

fn main() -> std::process::ExitCode {
    agent::guest::program::main()
}
