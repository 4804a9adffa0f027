//! One command in a guest, seen from the host.

use std::future::pending;

use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;

use super::process::Process;
use super::protocol::{self, ERR, Ended, Request, Steer};
use crate::backend::local::shared::Program;
use crate::backend::{Command, Exit, Input, Io, Stream, Window};
use crate::error::Result;

pub async fn run(process: &Process, command: &Command, Io { output, input }: Io<'_>) -> Result<Exit> {
    let request = Request::Exec(Program::of(command), command.split_output, input.is_some());
    let work = async {
        let (mut reader, mut writer) = process.open(&request).await?.into_split();
        let mut pass_on =
            |tag, bytes: &[u8]| output(if tag == ERR { Stream::Err } else { Stream::Out }, bytes);
        let pid: Option<i32> = process.answer(&mut reader, &mut pass_on).await?;
        let feeding = async {
            if let Some((pid, Input { bytes, signals, windows })) = pid.zip(input) {
                tokio::join!(feed(process, pid, bytes), steer(&mut writer, signals, windows));
            }
            pending().await
        };
        tokio::select! {
            ended = process.answer::<Ended>(&mut reader, &mut pass_on) => Ok(match ended? {
                Ended { code: 1.., starved: true } => Exit::OutOfMemory,
                Ended { code, .. } => Exit::Code(code),
            }),
            never = feeding => never,
        }
    };
    // The agent kills a command whose stream closes.
    match command.timeout {
        Some(timeout) => tokio::time::timeout(timeout, work).await.unwrap_or(Ok(Exit::TimedOut)),
        None => work.await,
    }
}

/// On a stream of its own, so that input which is not read holds up no signal. A failure here means
/// that the command no longer reads, which is its right, or that the machine has ended, which is heard elsewhere.
async fn feed(process: &Process, pid: i32, mut bytes: mpsc::Receiver<Vec<u8>>) -> Option<()> {
    let mut stream = process.open(&Request::Feed(pid)).await.ok()?;
    loop {
        stream.write_all(&bytes.recv().await?).await.ok()?;
    }
}

async fn steer(
    stream: &mut OwnedWriteHalf,
    mut signals: mpsc::UnboundedReceiver<i32>,
    mut windows: mpsc::UnboundedReceiver<Window>,
) -> Option<()> {
    loop {
        let steer = tokio::select! {
            Some(signal) = signals.recv() => Steer::Signal(signal),
            Some(window) = windows.recv() => Steer::Resize(window),
            else => return None,
        };
        stream.write_all(&protocol::message(&steer).ok()?).await.ok()?;
    }
}
