//! The agent as a program of its own. Much of it serves only tmpl's side.
#![allow(dead_code, unused_imports)]

#[path = "mod.rs"]
mod agent;
#[path = "../archive/mod.rs"]
mod archive;
#[path = "../error.rs"]
mod error;
#[path = "../sys/mod.rs"]
mod sys;

fn main() -> std::process::ExitCode {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, words @ ..] if verb == "extract" => archive::extract::main(words),
        _ => agent::guest::program::main(),
    }
}
