//! Files into and out of a guest. They stream through a thread, so memory does not grow with them.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::Duration;

use tmpl_agent::files::Sender;
use tmpl_agent::protocol::{Request, receive_reply};
use tmpl_agent::{Cause, Reply};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::wait::LONGEST_WORK;

use super::{AgentLink, explained, silent};
use crate::UploadTarget;
use crate::timeout::within;

/// For a copy to undo itself after Ctrl-C. One that waits for a pipe's reader never does.
const UNDO_TIMEOUT: Duration = Duration::from_secs(5);

/// Adds a tree's records. It blocks.
pub type Writing = Box<dyn FnOnce(&mut Sender<&mut dyn Write>) -> Reply<()> + Send>;
/// Takes a tree's records, and returns warnings. It blocks.
pub type Reading = Box<dyn FnOnce(&mut dyn Read) -> Reply<Vec<String>> + Send>;

pub async fn upload(machine: &impl AgentLink, target: UploadTarget, write: Writing) -> Result<Vec<String>> {
    let request = match target {
        UploadTarget::Unpack(folder) => Request::Unpack(folder),
        UploadTarget::Copy(destination) => Request::Copy(destination),
    };
    converse(machine, request, |mut stream| {
        let sent = Sender::send(&mut stream as &mut dyn Write, write);
        // After a failure on either side too: the guest has then undone its part, and may have said why.
        match (sent, receive_reply(stream)) {
            (Err(ours), _) if ours.cause != Cause::Disconnected => Err(ours),
            (_, answer) => answer,
        }
    })
    .await
}

pub async fn download(machine: &impl AgentLink, path: &str, read: Reading) -> Result<Vec<String>> {
    converse(machine, Request::Read(path.into()), |mut stream| read(&mut stream)).await
}

async fn converse<T: Send + 'static>(
    machine: &impl AgentLink,
    request: Request,
    work: impl FnOnce(&UnixStream) -> Reply<T> + Send + 'static,
) -> Result<T> {
    let doing = || "cannot start a copy";
    let stream = machine.open(request).await?.into_std().context(doing)?;
    stream.set_nonblocking(false).context(doing)?;
    let ((running, ended), (tell, outcome)) = (mpsc::channel(), tokio::sync::oneshot::channel());
    let _call = Call { stream: stream.try_clone().context(doing)?, ended };
    let run = move || {
        // Its caller may have given up.
        _ = tell.send(work(&stream));
        drop(running);
    };
    std::thread::Builder::new().spawn(run).context(doing)?;
    let outcome = async { outcome.await.map_err(|_| Error::failed("the copy ended early")) };
    explained(machine, within(LONGEST_WORK, outcome, silent).await?).await
}

/// Hangs up when it is dropped, and lets the thread end.
struct Call {
    stream: UnixStream,
    ended: mpsc::Receiver<()>,
}

impl Drop for Call {
    fn drop(&mut self) {
        // It fails only if the guest has hung up already.
        _ = self.stream.shutdown(Shutdown::Both);
        _ = self.ended.recv_timeout(UNDO_TIMEOUT);
    }
}
