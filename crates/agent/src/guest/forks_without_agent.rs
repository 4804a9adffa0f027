//! What the agent's program does only in a fork that began without an agent.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, chmod};
use rustix::io::Errno;

/// Such a fork kills our process group when tmpl goes. `serve` must outlive that, to kill its command or undo its copy.
pub fn serve_in_child(input: File, output: File) -> io::Result<()> {
    let mut child =
        Command::new("/proc/self/exe").arg("serve").stdin(input).stdout(output).process_group(0).spawn()?;
    child.wait().map(drop)
}

/// Fails under a seccomp filter that refuses the setgid bit. That answers before the kernel looks at the path.
pub fn probe_setgid() -> io::Result<()> {
    match chmod("", Mode::SGID) {
        Err(Errno::NOENT) => Ok(()),
        _ => Err(io::ErrorKind::PermissionDenied.into()),
    }
}
