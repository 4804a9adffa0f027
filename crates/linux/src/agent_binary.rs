//! The agent as a static program, which `build.rs` has compiled for each architecture that it could.

use tmpl_base::error::{Error, Result};
use tmpl_base::target::Arch;

/// Also returns a name for this very program.
pub fn binary(arch: Arch) -> Result<(&'static [u8], &'static str)> {
    let (bytes, name, cpu): (&[u8], _, _) = match arch {
        Arch::Amd64 => {
            (include_bytes!(concat!(env!("OUT_DIR"), "/agent-x86_64")), env!("AGENT_x86_64"), "x86_64")
        }
        Arch::Arm64 => {
            (include_bytes!(concat!(env!("OUT_DIR"), "/agent-aarch64")), env!("AGENT_aarch64"), "aarch64")
        }
    };
    if bytes.is_empty() {
        return Err(Error::usage(format!("this tmpl was compiled without its guest agent for {arch}"))
            .hint(format!("run `rustup target add {cpu}-unknown-linux-musl`, and install tmpl again")));
    }
    Ok((bytes, name))
}
