//! A command's output on its way to this process's own. A thread writes each stream, so a reader that stalls
//! holds up no signal and no timeout.

use std::io::{self, ErrorKind, Write};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::PollFlags;
use tmpl_backend::{Control, Stream};
use tmpl_base::error::{Context, Error, Result};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::stdio::{Blocking, readiness};

/// How often an idle thread looks whether its reader has gone.
const TICK: Duration = Duration::from_millis(20);
/// A reader that takes less than this in `STALL` has stalled.
const PIECE: usize = 16 << 10;
const STALL: Duration = Duration::from_secs(1);
/// Far more than an agent may send unacknowledged. It is the guest's, and may have been replaced.
const MAX_QUEUED: usize = 64 << 20;

pub struct Output {
    controls: UnboundedSender<Control>,
    /// Each is started by its first bytes.
    writers: [Option<Writer>; 2],
    queued: Arc<AtomicUsize>,
}

struct Writer {
    queue: Option<mpsc::Sender<Vec<u8>>>,
    /// Whether every byte was written.
    ended: oneshot::Receiver<io::Result<bool>>,
}

impl Output {
    pub fn new(controls: UnboundedSender<Control>) -> Self {
        Self { controls, writers: [None, None], queued: Arc::default() }
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        if self.queued.fetch_add(bytes.len(), Ordering::Relaxed) > MAX_QUEUED {
            return Err(Error::failed("the guest sends output faster than it was asked to"));
        }
        let writer = match &mut self.writers[stream as usize] {
            Some(writer) => writer,
            none => {
                let ((queue, arrivals), (tell, ended)) = (mpsc::channel(), oneshot::channel());
                let (controls, queued) = (self.controls.clone(), self.queued.clone());
                let write = move || _ = tell.send(write(stream, &arrivals, &controls, &queued));
                std::thread::Builder::new().spawn(write).context(|| "cannot start a thread")?;
                none.insert(Writer { queue: Some(queue), ended })
            }
        };
        // A thread that has ended has failed, which `flush` tells.
        _ = writer.queue.as_ref().map(|queue| queue.send(bytes.to_vec()));
        Ok(())
    }

    /// Waits until all has been written. Returns whether the readers were there for all of it.
    pub async fn flush(&mut self) -> Result<bool> {
        self.writers.iter_mut().flatten().for_each(|writer| writer.queue = None);
        let mut is_whole = true;
        for writer in self.writers.iter_mut().flatten() {
            let doing = || "cannot pass on the command's output";
            is_whole &= (&mut writer.ended).await.context(doing)?.context(doing)?;
        }
        Ok(is_whole)
    }

    /// Ends once no reader takes anything.
    pub fn stalled(&self) -> impl Future<Output = ()> + use<> {
        let queued = self.queued.clone();
        async move {
            let mut before = None;
            while before.replace(queued.load(Ordering::Relaxed)) != before {
                tokio::time::sleep(STALL).await;
            }
        }
    }
}

/// A control fails only once the command has ended.
fn write(
    stream: Stream,
    arrivals: &mpsc::Receiver<Vec<u8>>,
    controls: &UnboundedSender<Control>,
    queued: &AtomicUsize,
) -> io::Result<bool> {
    let fd: BorrowedFd =
        if stream == Stream::Out { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
    let (mut is_open, mut is_whole, mut has_written) = (true, true, false);
    loop {
        let bytes = match arrivals.recv_timeout(TICK) {
            Ok(bytes) => bytes,
            Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(is_whole),
            // So the command's very next write gets SIGPIPE, as it would on the host.
            Err(_) if is_open && readiness(fd).contains(PollFlags::ERR) => {
                is_open = false;
                _ = controls.send(Control::Close(stream));
                continue;
            }
            Err(_) => continue,
        };
        for piece in bytes.chunks(PIECE) {
            match if is_open { Blocking(fd).write_all(piece) } else { Err(ErrorKind::BrokenPipe.into()) } {
                Ok(()) => has_written = true,
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                    if std::mem::take(&mut is_open) {
                        _ = controls.send(Control::Close(stream));
                        // Nobody was ever there, and on the host this write would have raised it.
                        _ = (!has_written).then(|| controls.send(Control::Signal(libc::SIGPIPE)));
                    }
                    is_whole = false;
                }
                Err(error) => {
                    _ = controls.send(Control::Signal(libc::SIGKILL));
                    return Err(error);
                }
            }
            queued.fetch_sub(piece.len(), Ordering::Relaxed);
        }
        _ = controls.send(Control::Taken(stream, bytes.len()));
    }
}
