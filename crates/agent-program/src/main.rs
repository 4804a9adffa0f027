//! The guest agent as a static program of its own, which `crates/linux/build.rs` compiles and tmpl carries.

#[cfg(target_os = "linux")]
mod extract;

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [verb, words @ ..] if verb == "extract" => extract::main(words),
        _ => tmpl_agent::guest::subcommands::main(),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("the agent runs only in a Linux guest")
}
