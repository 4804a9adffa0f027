//! Ctrl-C as an error that travels up through the clean-up, instead of an exit that skips it.

pub mod wait;
mod watchdog;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use watchdog::allow_cleanup;

use crate::error::{Context, Error, Result};

#[derive(Clone, Default)]
pub struct Interrupt(CancellationToken);

impl Interrupt {
    /// Turns SIGINT, SIGTERM and SIGHUP into this interrupt, until the returned guard is dropped.
    pub fn listen(&self) -> Result<Listening> {
        let (signals, token, until) = (Signals::listen()?, self.0.clone(), CancellationToken::new());
        watchdog::start(token.clone(), until.clone())?;
        tokio::spawn(until.clone().run_until_cancelled_owned(async move {
            signals.first().await;
            token.cancel();
        }));
        Ok(Listening { _until: until.drop_guard() })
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

pub struct Listening {
    _until: DropGuard,
}

struct Signals([Signal; 3]);

impl Signals {
    fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context(|| "cannot listen for signals");
        let [interrupt, terminate, hangup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(listen);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    async fn first(self) {
        let [mut interrupt, mut terminate, mut hangup] = self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}
