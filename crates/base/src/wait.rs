//! Waits that block the thread. Each has a bound, and watches for Ctrl-C itself.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Context, Error, Result};
use crate::ui::seconds;

/// A longer wait is announced.
pub const NOTICEABLE: Duration = Duration::from_secs(3);
/// For a lock that another run keeps for as long as its own work takes.
pub const LONGEST_BUILD_LOCK: Duration = Duration::from_secs(12 * 3600);
/// For work of tmpl's own that grows with a tree, such as a copy.
pub const LONGEST_WORK: Duration = Duration::from_secs(6 * 3600);
/// For a lock that others keep for a moment.
const LONGEST_LOCK: Duration = Duration::from_secs(600);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

static SIGNALLED: AtomicBool = AtomicBool::new(false);

/// Ends the waits of this module, now and from now on.
pub fn interrupt_all() {
    SIGNALLED.store(true, Relaxed);
}

fn is_signalled() -> bool {
    SIGNALLED.load(Relaxed)
}

/// `attempt` is `File::try_lock` or `File::try_lock_shared`.
pub fn lock(file: &File, what: &str, attempt: fn(&File) -> Result<(), TryLockError>) -> Result<()> {
    let started = Instant::now();
    loop {
        match attempt(file) {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error).context(|| format!("cannot lock {what}")),
            Err(_) if started.elapsed() > NOTICEABLE && is_signalled() => return Err(Error::interrupted()),
            Err(_) if started.elapsed() > LONGEST_LOCK => return Err(still_locked(what, LONGEST_LOCK)),
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

pub fn still_locked(what: &str, waited: Duration) -> Error {
    Error::failed(format!("another process has kept {what} locked for {}", seconds(waited)))
        .hint("`lslocks` names it; resume it if it is stopped, or end it")
}

/// The position of a pipe that can be read. Fails with `TimedOut` after `silence`, and with `Interrupted`.
pub fn readable(pipes: &[BorrowedFd], silence: Duration) -> io::Result<usize> {
    let started = Instant::now();
    let mut polled: Vec<_> = pipes.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    while started.elapsed() < silence {
        rustix::io::retry_on_intr(|| poll(&mut polled, Some(&TICK)))?;
        match polled.iter().position(|pipe| !pipe.revents().is_empty()) {
            Some(position) => return Ok(position),
            None if is_signalled() => return Err(io::ErrorKind::Interrupted.into()),
            None => {}
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// As `Child::wait_with_output`, but fails as `readable` does, and then kills the child.
pub fn output(mut child: Child, silence: Duration) -> io::Result<Output> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let pipes = pipes.into_iter().zip([&mut stdout, &mut stderr]);
    let mut open: Vec<_> = pipes.filter_map(|(pipe, kept)| Some((File::from(pipe?), kept))).collect();
    let mut buffer = [0; 1 << 16];
    while !open.is_empty() {
        let ready = readable(&open.iter().map(|(pipe, _)| pipe.as_fd()).collect::<Vec<_>>(), silence);
        match ready.and_then(|index| Ok((index, open[index].0.read(&mut buffer)?))) {
            Ok((index, 0)) => drop(open.remove(index)),
            Ok((index, length)) => open[index].1.extend(&buffer[..length]),
            Err(error) => return child.kill().and_then(|()| child.wait()).and(Err(error)),
        }
    }
    Ok(Output { status: child.wait()?, stdout, stderr })
}
