//! Programs that outlive their caller.

use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

/// Gives it a session of its own, and none of the descriptors that this process was left by its own caller. It would
/// otherwise hold a shell's pipe or lock for as long as it runs.
pub fn detach(command: &mut Command) -> io::Result<()> {
    let listed = fs::read_dir("/dev/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let open: Vec<RawFd> = listed.filter(|&fd| fd > libc::STDERR_FILENO).collect();
    // SAFETY: both calls may be made between fork and exec, and neither touches memory.
    unsafe {
        command.pre_exec(move || {
            for &fd in &open {
                // It fails only for one that has been closed since.
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            if libc::setsid() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
    Ok(())
}
