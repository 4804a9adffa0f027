//! One command in a machine, seen from outside: its input, its output and its end.

use std::future::pending;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Mode, fchmod};
use rustix::io::{Errno, ioctl_fionbio};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::channel::Channel;
use super::protocol::{Program, Request};
use crate::backend::{Command, Exit, Input, Io, Stream, Window};
use crate::error::{Context, Error, Result};

/// The most that a pipe can hold, and so the most that a command can have written before it ended.
const PIPE_BYTES: usize = 1 << 20;

/// Our ends of a command's streams.
struct Streams {
    input: Option<AsyncFd<OwnedFd>>,
    outputs: [Option<AsyncFd<OwnedFd>>; 2],
}

pub async fn run(
    channel: Channel,
    command: &Command,
    program: Program,
    Io { output, input }: Io<'_>,
) -> Result<Exit> {
    let doing = || "cannot talk to the command";
    let deadline = async {
        match command.timeout {
            Some(timeout) => tokio::time::sleep(timeout).await,
            None => pending().await,
        }
    };
    tokio::pin!(deadline);
    let Streams { input: stdin, mut outputs } = tokio::select! {
        biased;
        streams = start(&channel, command, program) => streams?,
        () = &mut deadline => return Ok(Exit::TimedOut),
    };
    let terminal =
        stdin.as_ref().filter(|_| command.terminal.is_some()).map(|master| master.get_ref().try_clone());
    let terminal = terminal.transpose().context(doing)?;
    let feeding = async {
        if let Some(Input { bytes, signals, windows }) = input {
            tokio::join!(feed(stdin, bytes), steer(&channel, terminal, signals, windows));
        } else {
            drop(stdin);
        }
        pending::<()>().await;
    };
    let ended = channel.answer::<u8>();
    tokio::pin!(feeding, ended);

    let streams = [Stream::Out, Stream::Err];
    let mut buffer = vec![0; 64 << 10];
    let exit = loop {
        let (index, ready) = tokio::select! {
            ended = &mut ended => break Exit::Code(ended?.0),
            () = &mut deadline => break Exit::TimedOut,
            () = &mut feeding => continue,
            ready = ready(&outputs[0]) => (0, ready),
            ready = ready(&outputs[1]) => (1, ready),
        };
        let read = ready.context(doing)?.try_io(|pipe| read(pipe.get_ref(), &mut buffer));
        match read.ok().transpose().context(doing)? {
            Some(0) => outputs[index] = None,
            Some(length) => output(streams[index], &buffer[..length])?,
            None => {}
        }
        // A flood of output must not starve Ctrl-C or the timeout.
        tokio::task::coop::consume_budget().await;
    };

    // A daemon may hold the pipe for ever, so take only what is there.
    for (pipe, stream) in
        outputs.iter().zip(streams).filter_map(|(pipe, stream)| Some((pipe.as_ref()?, stream)))
    {
        let mut taken = 0;
        while let (..PIPE_BYTES, Ok(length @ 1..)) = (taken, read(pipe.get_ref(), &mut buffer)) {
            output(stream, &buffer[..length])?;
            taken += length;
        }
    }
    Ok(exit)
}

async fn start(channel: &Channel, command: &Command, program: Program) -> Result<Streams> {
    let doing = || "cannot make the command's pipes";
    let request = Request::Exec(program);
    let ours = |fd: OwnedFd| -> Result<_> {
        ioctl_fionbio(&fd, true).context(doing)?;
        super::sys::register(fd).map(Some).context(doing)
    };
    if command.terminal.is_some() {
        let ((), mut files) = channel.ask(&request, &[]).await?;
        let master = files.pop().ok_or_else(|| Error::failed("the machine sent no terminal"))?;
        return Ok(Streams {
            input: ours(master.try_clone().context(doing)?)?,
            outputs: [ours(master)?, None],
        });
    }
    let pipe = || -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        // Any user of the guest may open it again, as /dev/stdout.
        fchmod(&reader, Mode::from_raw_mode(0o666))?;
        Ok((reader.into(), writer.into()))
    };
    let (stdin, stdout) = (pipe().context(doing)?, pipe().context(doing)?);
    let stderr = command.split_output.then(pipe).transpose().context(doing)?;
    let theirs = [stdin.0.as_fd(), stdout.1.as_fd(), stderr.as_ref().unwrap_or(&stdout).1.as_fd()];
    let ((), _) = channel.ask(&request, &theirs).await?;
    let stderr = stderr.map(|(reader, _)| ours(reader)).transpose()?.flatten();
    Ok(Streams { input: ours(stdin.1)?, outputs: [ours(stdout.0)?, stderr] })
}

async fn ready(
    pipe: &Option<AsyncFd<OwnedFd>>,
) -> io::Result<tokio::io::unix::AsyncFdReadyGuard<'_, OwnedFd>> {
    match pipe {
        Some(pipe) => pipe.readable().await,
        None => pending().await,
    }
}

fn read(pipe: &OwnedFd, buffer: &mut [u8]) -> io::Result<usize> {
    match rustix::io::read(pipe, buffer) {
        // How a terminal says that its last user has gone.
        Err(Errno::IO) => Ok(0),
        other => Ok(other?),
    }
}

/// Ends when the input does, or when the command no longer reads it, which is its right.
async fn feed(stdin: Option<AsyncFd<OwnedFd>>, mut bytes: mpsc::Receiver<Vec<u8>>) -> Option<()> {
    let stdin = stdin?;
    loop {
        let chunk = bytes.recv().await?;
        let mut rest = chunk.as_slice();
        while !rest.is_empty() {
            let written =
                stdin.async_io(Interest::WRITABLE, |pipe| Ok(rustix::io::write(pipe, rest)?)).await.ok()?;
            rest = &rest[written..];
        }
    }
}

/// Passes on signals and window sizes. That fails only for a command that has ended, which is heard elsewhere.
async fn steer(
    channel: &Channel,
    terminal: Option<OwnedFd>,
    mut signals: mpsc::UnboundedReceiver<i32>,
    mut windows: mpsc::UnboundedReceiver<Window>,
) -> Option<()> {
    loop {
        tokio::select! {
            Some(signal) = signals.recv() => channel.send(&signal, &[]).ok()?,
            Some(window) = windows.recv(), if terminal.is_some() => tcsetwinsize(terminal.as_ref()?, winsize(window)).ok()?,
            else => return None,
        }
    }
}

pub fn winsize(window: Window) -> Winsize {
    Winsize { ws_row: window.rows, ws_col: window.columns, ws_xpixel: 0, ws_ypixel: 0 }
}
