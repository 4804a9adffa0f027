//! Messages and open files between tmpl and its helpers: a length, then JSON, over a Unix socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tmpl_agent::{Failure, Reply};
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_model::guest::INTERNAL_TIMEOUT;

/// The most that the kernel passes in one message.
const MAX_FILES: usize = 253;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Blocks. `None` once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC)
        });
        let received = match received.map(|message| message.bytes) {
            Ok(0) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            other => other?,
        };
        let mut files = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                files.extend(rights);
            }
        }
        (&self.0).read_exact(&mut length[received..])?;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((serde_json::from_slice(&body)?, files)))
    }

    /// Reports a failure, and blocks until the other side has hung up, so that the caller cannot go on as if all were well.
    pub fn fail(&self, failure: Failure) {
        if self.send(&Reply::<()>::Err(failure), &[]).is_ok() {
            _ = io::copy(&mut &self.0, &mut io::sink());
        }
    }

    /// Sends a request that takes a moment, and waits for its answer.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        files: &[BorrowedFd<'_>],
    ) -> Result<(T, Vec<OwnedFd>)> {
        self.ask_within(INTERNAL_TIMEOUT, request, files).await
    }

    pub async fn ask_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        request: &impl Serialize,
        files: &[BorrowedFd<'_>],
    ) -> Result<(T, Vec<OwnedFd>)> {
        self.send(request, files).context(|| "cannot reach the machine")?;
        within(limit, self.answer(), silent).await
    }

    /// Safe to drop: nothing is read until a message has begun to arrive.
    pub async fn answer<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        self.answer_unless_gone().await?.ok_or_else(|| {
            Error::failed("the machine ended unexpectedly")
                .hint("see `dmesg` for a kill by the kernel; if memory ran out, give a larger `--size`")
        })
    }

    pub async fn answer_unless_gone<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let doing = || "cannot hear from the machine";
        readable(self.0.as_fd()).await.context(doing)?;
        let received = self.receive::<Reply<T>>().context(doing)?;
        received.map(|(reply, files)| Ok((reply?, files))).transpose()
    }
}

pub fn silent(waited: String) -> Error {
    Error::failed(format!("a helper process of tmpl's has not answered for {waited}"))
        .hint("`pgrep -af '^tmpl-'` lists them; resume the one that is stopped, or kill it")
}

pub async fn readable(fd: BorrowedFd<'_>) -> io::Result<()> {
    tmpl_sys::register(fd.try_clone_to_owned()?)?.readable().await.map(drop)
}
