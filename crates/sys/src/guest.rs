//! For the guest agent: forks, signal masks, seccomp, socket options and the resolver.

use std::ffi::{c_int, c_long};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::ptr::null_mut;

pub fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Blocks SIGCHLD, and returns a descriptor that is readable while one is pending.
pub fn child_signals() -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised before use, and nothing else owns the new descriptor.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        // If it were ignored, as a caller may have left it, the kernel would keep no exit code.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        checked(libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut()))?;
        let fd = checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(fd as c_int))
    }
}

/// Leaves every signal to the process's other threads.
pub fn block_signals() {
    // SAFETY: the set is initialised before use.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, null_mut());
    }
}

/// Runs `prepare` in the child between fork and exec, with every signal unblocked and at its default.
/// Where the process has other threads, `prepare` may allocate but must take no other lock.
pub fn before_exec(command: &mut Command, prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static) {
    // SAFETY: the C library keeps its allocator usable across a fork, and `prepare` takes no other lock.
    unsafe {
        command.pre_exec(move || {
            let mut none = zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, null_mut());
            // `nohup`, `&` or `trap ''` may have left some ignored, and a guest's shell could not undo that.
            for signal in 1..32 {
                libc::signal(signal, libc::SIG_DFL);
            }
            prepare()
        });
    }
}

/// For `before_exec`: forks again, and returns in the child, whose id is written to `report`. The parent adopts
/// the child's orphans, so that all of them can be found. It ends when the child does, without reaping it,
/// and so leaves the exit code to the agent, even if the guest kills it.
pub fn below_subreaper(report: RawFd) -> io::Result<()> {
    // SAFETY: this process has one thread. The parent never returns, so it may close what others own.
    unsafe {
        checked(libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))?;
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        let child = checked(libc::fork())? as libc::pid_t;
        if child == 0 {
            libc::sigprocmask(libc::SIG_SETMASK, &before, null_mut());
            let own = libc::getpid().to_ne_bytes();
            return checked(libc::write(report, own.as_ptr().cast(), own.len()) as c_long).map(drop);
        }
        close_all_but(None);
        let mut ended: libc::siginfo_t = zeroed();
        while libc::waitid(libc::P_ALL, 0, &mut ended, libc::WEXITED | libc::WNOWAIT) == 0
            && ended.si_pid() != child
        {
            libc::waitpid(ended.si_pid(), null_mut(), libc::__WALL);
        }
        libc::_exit(0)
    }
}

/// Starts a copy of this process that has only `kept` open, runs `work` and ends. `work` may allocate, but must
/// take no other lock and use no other descriptor of this process.
pub fn in_child(kept: impl AsFd, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the C library keeps its allocator usable across a fork. The child never returns, so what owns
    // the closed descriptors is never used or dropped.
    unsafe {
        if checked(libc::fork())? == 0 {
            close_all_but(Some(kept.as_fd().as_raw_fd()));
            libc::_exit(c_int::from(!matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(())))));
        }
    }
    Ok(())
}

/// # Safety
/// Nothing may use the closed descriptors afterwards.
unsafe fn close_all_but(kept: Option<RawFd>) {
    let close = |first: RawFd, last: RawFd| {
        // SAFETY: as the caller has promised.
        first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
    };
    if close(0, kept.unwrap_or(0) - 1) && close(kept.map_or(0, |kept| kept + 1), RawFd::MAX) {
        return;
    }
    // Linux before 5.9 lacks that call, and so do gVisor and older seccomp profiles.
    let listed = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().chain(0..64).filter(|&fd| Some(fd) != kept) {
        // SAFETY: as the caller has promised.
        unsafe { libc::close(fd) };
    }
}

/// Needs `no_new_privs` or CAP_SYS_ADMIN.
pub fn install_filter(filter: &[(u16, u8, u8, u32)]) -> io::Result<()> {
    with_program(filter, |it| {
        // SAFETY: the kernel copies the program.
        checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, it, 0, 0) })
    })
    .map(drop)
}

pub fn attach_socket_filter(socket: BorrowedFd, filter: &[(u16, u8, u8, u32)]) -> io::Result<()> {
    with_program(filter, |program| set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program))
}

/// For the options that rustix lacks.
pub fn set_socket_option(socket: BorrowedFd, level: c_int, name: c_int, value: c_int) -> io::Result<()> {
    set_option(socket, level, name, &value)
}

fn set_option<T>(socket: BorrowedFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel copies that many bytes, and of a filter the program that they point to.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) }).map(drop)
}

pub(crate) fn with_program<T>(
    filter: &[(u16, u8, u8, u32)],
    install: impl FnOnce(&libc::sock_fprog) -> T,
) -> T {
    let mut filter =
        Vec::from_iter(filter.iter().map(|&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k }));
    install(&libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() })
}

/// For the first process of a PID namespace, and nothing otherwise.
pub fn kill_all_others() {
    if std::process::id() == 1 {
        // SAFETY: it takes no pointer. It fails only if there is no other process.
        unsafe { libc::kill(-1, libc::SIGKILL) };
    }
}

/// Another process's soft limit. rustix can only exchange it for a new one.
pub fn rss_limit(pid: libc::pid_t) -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the kernel writes one limit.
    (unsafe { libc::prlimit64(pid, libc::RLIMIT_RSS, std::ptr::null(), &mut limit) } == 0)
        .then_some(limit.rlim_cur)
}

/// Has names looked up in `/etc/hosts` and by `/etc/resolv.conf` alone, as musl does. A static glibc has those two
/// built in, and would load the guest's libraries for whatever else `/etc/nsswitch.conf` names.
pub fn resolve_without_plugins() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const libc::c_char, line: *const libc::c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both are C strings, and every lookup waits for this. It fails only for a line that is malformed.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
