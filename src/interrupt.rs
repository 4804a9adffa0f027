//! Ctrl-C as an error that travels up through the clean-up, instead of an exit that skips it.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::error::{Context, Error, Result};

#[derive(Clone, Default)]
pub struct Interrupt(CancellationToken);

impl Interrupt {
    /// Turns SIGINT, SIGTERM and SIGHUP into this interrupt, until the returned guard is dropped.
    pub fn listen(&self) -> Result<Listening> {
        let listen = |kind| signal(kind).context(|| "cannot listen for signals");
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        let mut hangup = listen(SignalKind::hangup())?;
        let token = self.0.clone();
        Ok(Listening(tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            token.cancel();
        })))
    }

    /// Runs `work`, or drops it when the user interrupts.
    pub fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Work on the network has a large state, which every caller would otherwise carry, used or not.
        let work = Box::pin(work);
        async { self.0.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::interrupted())) }
    }

    pub fn check(&self) -> Result<()> {
        if self.0.is_cancelled() { Err(Error::interrupted()) } else { Ok(()) }
    }
}

pub struct Listening(tokio::task::JoinHandle<()>);

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.abort();
    }
}
