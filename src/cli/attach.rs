//! Connects a guest's command to this process's own streams, terminal and signals.

use std::io::{self, IsTerminal, Read, Write};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::backend::{Command, Exit, Input, Io, Machine, Stream, Window};
use crate::build::sandbox_refusal;
use crate::error::{Context, Result};
use crate::ui::Ui;

/// Of the last complaints, to tell a refusal by.
const TAIL_BYTES: usize = 2 << 10;
const FORWARDED: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

/// This process's stdin and signals, on their way to a command.
pub struct Attachment {
    input: Input,
    /// They end when this is dropped.
    _tasks: JoinSet<()>,
}

impl Attachment {
    pub fn listen() -> Result<Self> {
        listen().map(|(input, _tasks)| Self { input, _tasks })
    }
}

/// Runs a command as if it were this process. With `capture`, its output goes there instead.
pub async fn attach(
    attachment: Attachment,
    ui: &Ui,
    machine: &dyn Machine,
    mut command: Command,
    mut capture: Option<&mut impl FnMut(Stream, &[u8])>,
) -> Result<Exit> {
    command.split_output = true;
    command.terminal =
        (capture.is_none() && io::stdin().is_terminal() && io::stdout().is_terminal()).then(window);
    if let (Some(_), Ok(term)) = (command.terminal, std::env::var("TERM")) {
        command.env.entry("TERM".into()).or_insert(term);
    }
    let raw = command.terminal.map(|_| Raw::enter()).transpose().context(|| "cannot set up the terminal")?;
    let (mut reader_left, mut tail) = (false, Vec::new());
    let mut output = |stream, bytes: &[u8]| {
        if stream == Stream::Err || command.terminal.is_some() {
            tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        let written = match (&mut capture, stream) {
            (Some(capture), _) => {
                capture(stream, bytes);
                Ok(())
            }
            (None, Stream::Out) => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            (None, Stream::Err) => io::stderr().write_all(bytes),
        };
        reader_left = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        written.context(|| "cannot pass on the command's output")
    };
    let exit = machine.exec(&command, Io { output: &mut output, input: Some(attachment.input) }).await;
    drop(raw);
    let refusal = |&exit| sandbox_refusal(&machine.isolation(), exit, &String::from_utf8_lossy(&tail));
    exit.iter().filter_map(refusal).for_each(|refusal| ui.warn(refusal));
    if reader_left { Ok(Exit::Code(128 + libc::SIGPIPE as u8)) } else { exit }
}

fn listen() -> Result<(Input, JoinSet<()>)> {
    let mut tasks = JoinSet::new();
    let (send_signal, signals) = mpsc::unbounded_channel();
    for number in FORWARDED {
        let mut arrivals = signal(SignalKind::from_raw(number)).context(|| "cannot listen for signals")?;
        let send = send_signal.clone();
        tasks.spawn(async move {
            // A command may ignore a request to end, but whoever asks a third time means it.
            let mut asked = 0;
            while arrivals.recv().await.is_some() {
                asked += u32::from(number == libc::SIGINT || number == libc::SIGTERM);
                if send.send(if asked >= 3 { libc::SIGKILL } else { number }).is_err() {
                    break;
                }
            }
        });
    }
    let (send_window, windows) = mpsc::unbounded_channel();
    let mut resized = signal(SignalKind::window_change()).context(|| "cannot listen for signals")?;
    tasks.spawn(async move { while resized.recv().await.is_some() && send_window.send(window()).is_ok() {} });

    let (send_bytes, bytes) = mpsc::channel(4);
    let read = move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
            if send_bytes.blocking_send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    };
    // Reading a terminal from the background would stop this whole process.
    let in_background =
        rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
    if !in_background && !stdin_is_null() {
        // As a task, so that the thread is made while the command starts.
        tasks.spawn(async { drop(tokio::task::spawn_blocking(read)) });
    }
    Ok((Input { bytes, signals, windows }, tasks))
}

/// As in most pipelines. It needs no thread to read it.
fn stdin_is_null() -> bool {
    let file = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    let (stdin, null) = (rustix::fs::fstat(io::stdin()).map(file), rustix::fs::stat("/dev/null").map(file));
    stdin.is_ok() && stdin == null
}

fn window() -> Window {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0);
    size.map_or(Window { columns: 80, rows: 24 }, |size| Window { columns: size.ws_col, rows: size.ws_row })
}

/// While this lives, every key goes to the guest's terminal as it is.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // This fails only if the terminal has been closed.
        _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
