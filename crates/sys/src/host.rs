//! For `local` and `qemu`: namespaces, mounts, clocks and KVM.

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use rustix::process::Pid;
use tokio::io::unix::AsyncFd;

use crate::guest::checked;

const READ_ONLY: libc::mount_attr =
    libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };

pub struct Launch<'a> {
    /// `CLONE_NEW…` flags.
    pub namespaces: c_int,
    /// This binary's path, if that still names it.
    pub binary: Option<&'a CStr>,
    pub name: &'a CStr,
    /// Each `NAME=VALUE`.
    pub environment: &'a [CString],
    /// Becomes stdin. The child waits for a byte on it, so that its ids can be mapped first.
    pub socket: BorrowedFd<'a>,
    /// The parent's end, which the child must close if it is ever to notice the parent's death.
    pub other_end: BorrowedFd<'a>,
    /// Becomes stdout and stderr.
    pub null: BorrowedFd<'a>,
}

/// Runs this binary again, as the first process of new namespaces.
pub fn launch(launch: &Launch) -> io::Result<Pid> {
    let argv = [launch.name.as_ptr(), null()];
    let envp: Vec<_> = launch.environment.iter().map(|pair| pair.as_ptr()).chain([null()]).collect();
    // SAFETY: with no stack and no shared memory, clone is fork. Other threads may have held locks at
    // that moment, so the child makes only system calls, on values prepared above, and never returns.
    unsafe {
        let pid = checked(libc::syscall(
            libc::SYS_clone,
            c_long::from(launch.namespaces | libc::SIGCHLD),
            0,
            0,
            0,
            0,
        ))?;
        if let Some(pid) = Pid::from_raw(pid as i32) {
            return Ok(pid);
        }
        libc::close(launch.other_end.as_raw_fd());
        // Ctrl-C is for tmpl, which then ends its machines in order.
        libc::setsid();
        libc::dup2(launch.socket.as_raw_fd(), 0);
        libc::dup2(launch.null.as_raw_fd(), 1);
        libc::dup2(launch.null.as_raw_fd(), 2);
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        if libc::read(0, [0_u8].as_mut_ptr().cast(), 1) == 1 {
            // A guest can reach its init's binary through /proc, so that runs from a read-only mount.
            if let Some(binary) = launch.binary {
                let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC;
                let tree = libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, binary.as_ptr(), flags);
                let (empty, size) = (c"".as_ptr(), size_of::<libc::mount_attr>());
                if libc::syscall(libc::SYS_mount_setattr, tree, empty, libc::AT_EMPTY_PATH, &READ_ONLY, size)
                    == 0
                {
                    libc::syscall(
                        libc::SYS_execveat,
                        tree,
                        empty,
                        argv.as_ptr(),
                        envp.as_ptr(),
                        libc::AT_EMPTY_PATH,
                    );
                }
            }
            libc::execve(c"/proc/self/exe".as_ptr(), argv.as_ptr(), envp.as_ptr());
        }
        libc::_exit(127)
    }
}

/// Adds `MOUNT_ATTR_…` flags to a mount and all below it. `MOUNT_ATTR_IDMAP` takes a user namespace.
pub fn restrict(mount: BorrowedFd, flags: u64, namespace: Option<BorrowedFd>) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags,
        userns_fd: namespace.map_or(0, |fd| fd.as_raw_fd() as u64),
        ..READ_ONLY
    };
    let at = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: both pointers are valid for the call, and the size is that of the structure.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            at,
            &attributes,
            size_of_val(&attributes),
        )
    })
    .map(drop)
}

/// A child that does nothing until it is killed, so that its namespace can be given a map and opened.
pub fn idle_in_user_namespace() -> io::Result<Pid> {
    // SAFETY: with no stack and no shared memory, clone is fork, and the child only sleeps.
    unsafe {
        let pid = checked(libc::syscall(
            libc::SYS_clone,
            c_long::from(libc::CLONE_NEWUSER | libc::SIGCHLD),
            0,
            0,
            0,
            0,
        ))?;
        loop {
            match Pid::from_raw(pid as i32) {
                Some(pid) => return Ok(pid),
                None => libc::pause(),
            };
        }
    }
}

/// Moves this thread to a new network namespace.
pub fn leave_network() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors could break what other threads own.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }?)
}

/// Moves this thread to a copy of its mount namespace, with a root and a working folder of its own.
pub fn leave_mount_namespace() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors could break what other threads own.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }?)
}

/// Makes this thread's cgroups the roots of a new cgroup namespace.
pub fn leave_cgroup_namespace() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors could break what other threads own.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWCGROUP) }?)
}

/// Readable while a SIGTERM is pending, which the first process of a namespace would otherwise never get.
pub struct StopRequests(pub OwnedFd);

impl StopRequests {
    /// Before the process has other threads.
    pub fn listen() -> io::Result<Self> {
        // SAFETY: the set is initialised before use, and nothing else owns the new descriptor.
        unsafe {
            let mut set = zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            checked(libc::sigprocmask(libc::SIG_BLOCK, &set, null_mut()))?;
            let fd = checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC))?;
            Ok(Self(OwnedFd::from_raw_fd(fd as c_int)))
        }
    }

    /// Takes the pending one. A sender outside the namespace has no id in it.
    pub fn came_from_host(&self) -> io::Result<bool> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info)?;
        Ok(info[std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid)..].starts_with(&[0; 4]))
    }
}

/// Brings up `lo` in the network namespace of `socket`.
pub fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    // SAFETY: an all-zero `ifreq` is valid, and the ioctl only reads it.
    unsafe {
        let mut request: libc::ifreq = zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as c_char, b'o' as c_char]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as i16;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

pub fn set_clock(now: jiff::Timestamp) -> io::Result<()> {
    let time = libc::timespec { tv_sec: now.as_second(), tv_nsec: now.subsec_nanosecond().into() };
    // SAFETY: the kernel only reads the structure.
    checked(unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &time) }).map(drop)
}

/// Counts the `bits` that were written to `pool` as random, and has the kernel's generator take them in at once.
pub fn reseed(pool: &std::fs::File, bits: usize) -> io::Result<()> {
    const RNDADDTOENTCNT: u32 = 0x4004_5201;
    const RNDRESEEDCRNG: u32 = 0x5207;
    // SAFETY: the first only reads an int, and the second takes no argument.
    unsafe {
        checked(libc::ioctl(pool.as_raw_fd(), RNDADDTOENTCNT as _, &(bits as c_int)))?;
        checked(libc::ioctl(pool.as_raw_fd(), RNDRESEEDCRNG as _)).map(drop)
    }
}

/// Lets the runtime wait on a descriptor.
pub fn register(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as its owner lives.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

/// Asks the C library, since the user may come from LDAP rather than /etc/passwd.
pub fn user_name(uid: u32) -> Option<String> {
    let mut buffer = vec![0; 16 << 10];
    // SAFETY: the buffer's length is given, and the name is read only after success, while the buffer lives.
    unsafe {
        let (mut entry, mut found) = (zeroed(), null_mut());
        libc::getpwuid_r(uid, &mut entry, buffer.as_mut_ptr(), buffer.len(), &mut found);
        (!found.is_null()).then(|| CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned())
    }
}

/// Gives a virtual machine its only memory: a page at address zero that starts with `contents`.
/// The page is never freed.
pub fn give_page(vm: &kvm_ioctls::VmFd, contents: &[u8]) -> Result<(), kvm_ioctls::Error> {
    // SAFETY: sysconf only reads a constant.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let memory = vec![0_u8; 2 * size].leak();
    let start = memory.as_ptr().align_offset(size);
    let page = &mut memory[start..start + size];
    page[..contents.len()].copy_from_slice(contents);
    let region = kvm_bindings::kvm_userspace_memory_region {
        memory_size: size as u64,
        userspace_addr: page.as_mut_ptr() as u64,
        ..Default::default()
    };
    // SAFETY: the page is aligned, outlives the machine, and is never touched from this side again.
    unsafe { vm.set_user_memory_region(region) }
}

/// Makes the system call that `thread` is in fail with EINTR.
pub fn interrupt_thread(thread: &std::thread::JoinHandle<()>) {
    use std::os::unix::thread::JoinHandleExt;
    extern "C" fn do_nothing(_: c_int) {}
    // SAFETY: the handler does nothing, tmpl has no other use for this signal, and a thread's id stays
    // valid while its handle is held.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = do_nothing as extern "C" fn(c_int) as usize;
        libc::sigaction(libc::SIGRTMIN(), &action, null_mut());
        libc::pthread_kill(thread.as_pthread_t() as libc::pthread_t, libc::SIGRTMIN());
    }
}

/// glibc gives each thread an arena of its own, and grows that by a system call for every page. tmpl's threads
/// seldom allocate at once, so they share the main one. Without this, `tmpl trace` of 500 scripts takes 6% longer.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and only changes where later allocations come from.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_TOP_PAD, 1 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    }
}
