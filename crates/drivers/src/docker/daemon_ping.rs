//! Tells a daemon that hangs from one that is busy. A call may rightly take very long, but a ping may not.

use std::time::Duration;

use tmpl_base::error::{Error, Result};
use tmpl_base::wait::NOTICEABLE;

use super::Daemon;

const TICK: Duration = Duration::from_secs(1);
/// In ticks, so that a stall of this process does not count against the daemon.
const MAX_TICKS: u32 = 25;
/// After Ctrl-C, and for the clean-up after a hang.
const SHORT_TIMEOUT: u32 = 2;

impl Daemon {
    /// Runs `work`, and drops it if the daemon stops answering. What it leaves is swept up like a killed run's.
    pub(super) fn while_alive<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let work = Box::pin(work);
        async {
            tokio::select! {
                biased;
                done = work => done,
                error = self.hang() => Err(error),
            }
        }
    }

    async fn hang(&self) -> Error {
        loop {
            tokio::time::sleep(NOTICEABLE).await;
            if let Err(error) = self.ping().await {
                self.has_hung.set(true);
                return error;
            }
        }
    }

    /// Any answer will do, even a refusal.
    async fn ping(&self) -> Result<()> {
        let (mut ping, endpoint) = (Box::pin(self.engine.api.ping()), &self.engine.endpoint);
        for ticks in 1..=MAX_TICKS {
            if tokio::time::timeout(TICK, &mut ping).await.is_ok() {
                return Ok(());
            }
            if ticks >= SHORT_TIMEOUT {
                self.context.interrupt.check()?;
                if self.has_hung.get() {
                    break;
                }
                self.context.ui.note_once(&format!("waiting for Docker at {endpoint}"));
            }
        }
        Err(Error::failed(format!("Docker at {endpoint} does not answer"))
            .hint("see whether `docker ps` answers, and restart the daemon if not"))
    }
}
