//! Ends a run whose clean-up after Ctrl-C does not end. It has a thread of its own, since the main one may be
//! what is stuck. That is no worse than a kill, whose leftovers the next run sweeps up.

use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Signals;
use crate::error::{Context, Kind, Result};

/// Most commands have ended by then, and pay for nothing but a sleeping thread.
const START: Duration = Duration::from_secs(1);
/// Until then a second signal is an echo of the first, as `sudo` and `timeout` send.
const QUIET: Duration = Duration::from_secs(3);

static CLEANUP_SECONDS: AtomicU64 = AtomicU64::new(15);
static SIGNALLED: AtomicBool = AtomicBool::new(false);

/// For a backend whose leftovers cost money.
pub fn allow_cleanup(patience: Duration) {
    CLEANUP_SECONDS.store(patience.as_secs(), Relaxed);
}

/// For code that blocks the main thread. It may be up to a second late.
pub(super) fn is_signalled() -> bool {
    SIGNALLED.load(Relaxed)
}

pub(super) fn start(interrupt: CancellationToken, until: CancellationToken) -> Result<()> {
    let signals = Signals::listen()?;
    let run = move || {
        std::thread::sleep(START);
        // Without it, the main thread still hears the signal.
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
            runtime.block_on(until.run_until_cancelled(watch(signals, interrupt)));
        }
    };
    std::thread::Builder::new().spawn(run).map(drop).context(|| "cannot start a thread")
}

async fn watch(signals: Signals, interrupt: CancellationToken) {
    signals.first().await;
    SIGNALLED.store(true, Relaxed);
    interrupt.cancel();
    tokio::time::sleep(QUIET).await;

    let again = signal(SignalKind::interrupt());
    // With stderr gone there is nobody left to tell.
    let say = |line: &str| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
    say("cleaning up; press Ctrl-C again to leave that to the next run");
    let patience = Duration::from_secs(CLEANUP_SECONDS.load(Relaxed));
    match again {
        Ok(mut again) => _ = tokio::time::timeout(patience, again.recv()).await,
        Err(_) => tokio::time::sleep(patience).await,
    }
    say("error: interrupted before the clean-up ended\nhint: the next `tmpl build` or `tmpl gc` finishes it");
    std::process::exit(Kind::Interrupted.exit_code().into());
}
