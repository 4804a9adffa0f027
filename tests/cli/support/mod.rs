//! What the stories share: a scratch project, and ways to look at what tmpl did.
// Each story uses its own part of this.
#![allow(dead_code)]

pub mod apt;
pub mod busybox;
pub mod debs;
pub mod http;
pub mod leftovers;
mod output;
mod project;

use std::time::{Duration, Instant};

pub use output::Output;
pub use project::Project;

/// Waits for a condition. The deadline is there only so that a broken test ends.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
