//! Bounds the log of a template's `start`, to which its services append for as long as the fork lives.
//!
//! They hold the file open, so it is cut in place: its end is copied to its start, and the rest is truncated.
//! No service waits or fails for that, but a write in the instant between the two is lost, as with logrotate's
//! `copytruncate`. A pipe would lose nothing, but builds have their `/etc/tmpl/boot` baked in.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::thread;
use std::time::Duration;

const LOG: &str = "/run/tmpl-start.log";
/// The log is cut to this when it has twice as much.
const KEPT: u64 = 8 << 20;
const CHUNK: usize = 256 << 10;
/// Between two looks: after a cut, and at the longest.
const PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));
/// How often a cut catches up with a service that writes again at once.
const CATCH_UPS: usize = 8;

/// Starts a thread that does so for good.
pub fn keep_bounded() -> io::Result<()> {
    let watch = || {
        let mut pause = PAUSE.0;
        loop {
            thread::sleep(pause);
            let is_long = fs::symlink_metadata(LOG).is_ok_and(|log| log.is_file() && log.len() > 2 * KEPT);
            // There is nobody to tell of a failure, and the next look tries again.
            pause = if is_long && cut().is_ok() { PAUSE.0 } else { (pause * 2).min(PAUSE.1) };
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

fn cut() -> io::Result<()> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let log = File::options().read(true).write(true).custom_flags(flags).open(LOG)?;
    let mut buffer = vec![0; CHUNK];
    let (mut from, mut to, mut catch_ups) = (log.metadata()?.len().saturating_sub(KEPT), 0, 0);
    while catch_ups < CATCH_UPS || to == 0 {
        let length = log.read_at(&mut buffer, from)?;
        if length == 0 {
            break;
        }
        log.write_all_at(&buffer[..length], to)?;
        (from, to) = (from + length as u64, to + length as u64);
        if to >= 2 * KEPT {
            // The service is faster than the copy, which starts again from nearer the end.
            (from, to) = (log.metadata()?.len().saturating_sub(CHUNK as u64 / 2), 0);
        }
        catch_ups += usize::from(length < CHUNK || to == 0);
    }
    log.set_len(to)
}
