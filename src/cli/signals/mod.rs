//! Turns the signals that ask tmpl to end into an `Interrupt`.

mod watchdog;

use std::task::Poll;

use tmpl_backend::interrupt::Interrupt;
use tmpl_base::error::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Raises `interrupt` on SIGINT, SIGTERM and SIGHUP, until the returned guard is dropped.
pub fn listen(interrupt: &Interrupt) -> Result<Listening> {
    let (signals, interrupt, until) = (Signals::listen()?, interrupt.clone(), CancellationToken::new());
    watchdog::start(interrupt.clone(), until.clone())?;
    tokio::spawn(until.clone().run_until_cancelled_owned(async move {
        signals.first().await;
        interrupt.raise();
    }));
    Ok(Listening { _until: until.drop_guard() })
}

pub struct Listening {
    _until: DropGuard,
}

/// Whether tmpl was started with this signal ignored, as `nohup` does with SIGHUP. It then stays so.
pub fn is_ignored(signal: i32) -> bool {
    // A script's `&` ignores SIGINT and SIGQUIT, whose author may still mean them to stop tmpl.
    signal == libc::SIGHUP && tmpl_sys::is_ignored(signal)
}

/// For a command that has nothing left to clean up, and whose last words may block: a signal then simply ends it.
pub fn stop_catching() {
    let caught = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    caught.into_iter().filter(|&number| !is_ignored(number)).for_each(tmpl_sys::restore_default);
}

struct Signals(Vec<Signal>);

impl Signals {
    fn listen() -> Result<Self> {
        let numbers =
            [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|&number| !is_ignored(number));
        let signals = numbers.map(|number| signal(SignalKind::from_raw(number)));
        signals.collect::<Result<_, _>>().map(Self).context(|| "cannot listen for signals")
    }

    async fn first(mut self) {
        let mut has_come =
            |context: &mut std::task::Context| self.0.iter_mut().any(|it| it.poll_recv(context).is_ready());
        std::future::poll_fn(|context| if has_come(context) { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
