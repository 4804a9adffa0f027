//! Ctrl-C as an error that travels up through the clean-up, instead of an exit that skips it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tmpl_base::error::{Error, Result};
use tokio_util::sync::CancellationToken;

const LEAST_CLEANUP: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Interrupt {
    token: CancellationToken,
    cleanup_seconds: Arc<AtomicU64>,
}

impl Interrupt {
    pub fn raise(&self) {
        self.token.cancel();
    }

    /// Runs `work`, or drops it when the user interrupts.
    pub fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Work on the network has a large state, which every caller would otherwise carry, used or not.
        let work = Box::pin(work);
        async { self.token.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::interrupted())) }
    }

    pub fn check(&self) -> Result<()> {
        if self.token.is_cancelled() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// For a backend whose leftovers cost money.
    pub fn allow_cleanup(&self, timeout: Duration) {
        self.cleanup_seconds.fetch_max(timeout.as_secs(), Relaxed);
    }

    /// How long the clean-up may take once it has been raised.
    pub fn cleanup_timeout(&self) -> Duration {
        Duration::from_secs(self.cleanup_seconds.load(Relaxed)).max(LEAST_CLEANUP)
    }
}
