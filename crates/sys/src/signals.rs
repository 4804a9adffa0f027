//! What a process does on a signal.

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: with no new action the call only fills in the old one, for which all zeros are valid.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn restore_default(signal: i32) {
    // SAFETY: no handler is installed, and tokio merely hears no more of the signal.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}
