//! Ends a run whose clean-up after Ctrl-C does not end. It has a thread of its own, since the main one may be
//! what is stuck. That is no worse than a kill, whose leftovers the next run sweeps up.

use std::io::Write;
use std::time::Duration;

use tmpl_backend::interrupt::Interrupt;
use tmpl_base::error::{Context, Kind, Result};
use tmpl_base::wait;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Signals;

/// Most commands have ended by then, and pay for nothing but a sleeping thread.
const START: Duration = Duration::from_secs(1);
/// Until then a second signal is an echo of the first, as `sudo` and `timeout` send.
const QUIET: Duration = Duration::from_secs(3);

pub(super) fn start(interrupt: Interrupt, until: CancellationToken) -> Result<()> {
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

async fn watch(signals: Signals, interrupt: Interrupt) {
    signals.first().await;
    wait::interrupt_all();
    interrupt.raise();
    tokio::time::sleep(QUIET).await;

    let again = signal(SignalKind::interrupt());
    // With stderr gone there is nobody left to tell.
    let say = |line: &str| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
    say("cleaning up; press Ctrl-C again to leave that to the next run");
    let timeout = interrupt.cleanup_timeout();
    match again {
        Ok(mut again) => _ = tokio::time::timeout(timeout, again.recv()).await,
        Err(_) => tokio::time::sleep(timeout).await,
    }
    say("error: interrupted before the clean-up ended\nhint: the next `tmpl build` or `tmpl gc` finishes it");
    std::process::exit(Kind::Interrupted.exit_code().into());
}
