//! Keeps the start of a fork from slowing with the number of machines, at each of which a sweep looks.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use tmpl_backend::Sweep;
use tmpl_base::error::Result;

const MANY_MACHINES: usize = 16;
const INTERVAL: Duration = Duration::from_secs(60);

/// Runs `sweep`, which returns how many machines are left. One that is `IfDue` is skipped if a recent one has left
/// many. The time of the file `marker` says when that was.
pub async fn run(when: Sweep, marker: &Path, sweep: impl Future<Output = Result<usize>>) -> Result<()> {
    if when == Sweep::Now {
        return sweep.await.map(drop);
    }
    let last = fs::metadata(marker).and_then(|found| found.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age < INTERVAL)) {
        return Ok(());
    }
    if sweep.await? > MANY_MACHINES {
        // Without it the next start sweeps too, which only takes longer.
        _ = File::create(marker).and_then(|file| file.set_modified(SystemTime::now()));
    }
    Ok(())
}
