//! Seccomp's user notification: a filter pauses some calls, and a listener looks at each before it goes on.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::guest::{checked, with_program};

pub struct Listener(OwnedFd);

pub struct PausedCall {
    id: u64,
    /// In the listener's PID namespace.
    pub thread: libc::pid_t,
    pub number: i64,
    pub args: [u64; 6],
}

impl Listener {
    /// For this thread and all that it starts. Needs `no_new_privs` or CAP_SYS_ADMIN, and no listener above it.
    pub fn install(filter: &[(u16, u8, u8, u32)]) -> io::Result<Self> {
        let install = |flags: libc::c_ulong| {
            let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags;
            // SAFETY: the kernel copies the program, and nothing else owns the new descriptor.
            with_program(filter, |program| unsafe {
                let fd =
                    checked(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, program))?;
                Ok::<_, io::Error>(Self(OwnedFd::from_raw_fd(fd as i32)))
            })
        };
        // Since Linux 5.19, a signal can be kept from interrupting a call that the listener has taken.
        let listener = install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0))?;
        // Since 6.6, caller and listener can take turns on one core. Before, it is only slower.
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: the argument is a number.
        unsafe { libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(listener)
    }

    /// Blocks. `None` if the call has been given up meanwhile.
    pub fn next(&self) -> io::Result<Option<PausedCall>> {
        // SAFETY: all zeros are valid, and are what the kernel wants. It fills in that one structure.
        let (result, note) = unsafe {
            let mut note: libc::seccomp_notif = zeroed();
            (checked(libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut note)), note)
        };
        let (thread, number) = (note.pid as libc::pid_t, note.data.nr.into());
        Ok(unless_given_up(result)?.map(|_| PausedCall { id: note.id, thread, number, args: note.data.args }))
    }

    pub fn resume(&self, call: PausedCall) -> io::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        loop {
            // SAFETY: the kernel reads that one structure.
            match checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) })
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                sent => return unless_given_up(sent).map(drop),
            }
        }
    }
}

fn unless_given_up<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => Ok(None),
        other => other.map(Some),
    }
}

impl PausedCall {
    /// One that something other than a listener holds up.
    pub fn unanswerable(thread: libc::pid_t, number: i64, args: [u64; 6]) -> Self {
        Self { id: 0, thread, number, args }
    }

    /// Copies from the caller's memory, and returns how much of it there was.
    pub fn read(&self, address: u64, into: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
        // SAFETY: the kernel writes within `into`, and checks the other address itself.
        checked(unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) } as i64)
            .map(|n| n as usize)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        // The caller may be a thread of this process, whose memory must not be changed behind Rust's back.
        // SAFETY: signal 0 is not sent, and no pointer is passed.
        if unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), self.thread, 0) } == 0 {
            return Ok(());
        }
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel only reads `bytes`, and the other address is in another process.
        checked(unsafe { libc::process_vm_writev(self.thread, &local, 1, &remote, 1, 0) } as i64).map(drop)
    }
}
