//! This process's streams. Whoever shares one, as Node and ssh do, may have made it non-blocking.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};

/// Unbuffered, and waits where the stream itself would not.
pub struct Blocking<F>(pub F);

impl<F: AsFd> Blocking<F> {
    fn wait_for(&self, flags: PollFlags, mut act: impl FnMut() -> Result<usize, Errno>) -> io::Result<usize> {
        loop {
            match retry_on_intr(&mut act) {
                Err(Errno::AGAIN) => retry_on_intr(|| poll(&mut [PollFd::new(&self.0, flags)], None))?,
                done => return Ok(done?),
            };
        }
    }
}

impl<F: AsFd> Read for Blocking<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_for(PollFlags::IN, || rustix::io::read(&self.0, &mut *buffer))
    }
}

impl<F: AsFd> Write for Blocking<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait_for(PollFlags::OUT, || rustix::io::write(&self.0, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What an output is ready for, without waiting.
pub fn readiness(output: impl AsFd) -> PollFlags {
    let mut polled = [PollFd::new(&output, PollFlags::OUT)];
    poll(&mut polled, Some(&Timespec::default())).map_or(PollFlags::OUT, |_| polled[0].revents())
}

pub fn is_same_file(
    a: rustix::io::Result<rustix::fs::Stat>,
    b: rustix::io::Result<rustix::fs::Stat>,
) -> bool {
    matches!((a, b), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}
