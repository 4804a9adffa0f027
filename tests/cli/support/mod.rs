//! What the stories share: a scratch project, and ways to look at what tmpl did.

pub mod android;
pub mod apt;
pub mod boat;
pub mod busybox;
pub mod debs;
pub mod disk;
pub mod docker;
pub mod front;
pub mod git;
pub mod http;
pub mod leftovers;
mod output;
mod project;
pub mod registry;
pub mod shipped;
pub mod site;

use std::io::Read;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub use output::{Checked, Output};
pub use project::Project;

/// This machine's, as OCI spells it, and one that is not.
pub const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
pub const OTHER_ARCH: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };

/// Waits for a condition. The deadline is there only so that a broken test ends.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Reads until a line with `text` has ended, and no further. Returns that line.
#[track_caller]
pub fn wait_for_line(stream: &mut impl Read, text: &str) -> String {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while stream.read(&mut byte).unwrap() == 1 {
        seen.push(byte[0]);
        let all = String::from_utf8_lossy(&seen);
        if let Some(line) = all.lines().next_back().filter(|line| byte[0] == b'\n' && line.contains(text)) {
            return line.to_owned();
        }
    }
    panic!("no {text:?} in:\n{}", String::from_utf8_lossy(&seen));
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}
