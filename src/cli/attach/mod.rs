//! Connects a guest's command to this process's own streams, terminal and signals.

mod output;

use std::future::pending;
use std::io::{self, IsTerminal, Read};
use std::sync::{Arc, OnceLock};

use rustix::fs::fstat;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tmpl_backend::{Command, Control, Exit, Input, Io, Machine, Stream, Window};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::ui::Ui;
use tmpl_engine::sandbox_refusal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::cli::signals::is_ignored;
use crate::stdio::{Blocking, is_same_file};
use output::Output;

/// Of the last complaints, to tell a refusal by.
const TAIL_BYTES: usize = 2 << 10;
/// Each with Linux's number.
const FORWARDED: [(i32, i32); 6] = [
    (libc::SIGHUP, 1),
    (libc::SIGINT, 2),
    (libc::SIGQUIT, 3),
    (libc::SIGUSR1, 10),
    (libc::SIGUSR2, 12),
    (libc::SIGTERM, 15),
];

/// This process's stdin and signals, on their way to a command.
pub struct Attachment {
    input: Input,
    controls: mpsc::UnboundedSender<Control>,
    /// The last signal that asked the command to end.
    asked_to_end: watch::Receiver<Option<u8>>,
    unreadable: Arc<OnceLock<Error>>,
    /// They end when this is dropped.
    _tasks: JoinSet<()>,
}

/// Runs a command as if it were this process. With `capture`, its output goes there instead.
pub async fn attach(
    attachment: Attachment,
    ui: &Ui,
    machine: &dyn Machine,
    mut command: Command,
    mut capture: Option<&mut impl FnMut(Stream, &[u8])>,
) -> Result<Exit> {
    let Attachment { input, controls, mut asked_to_end, unreadable, _tasks } = attachment;
    // After `2>&1`, one pipe keeps the order.
    command.split_output = capture.is_some() || !is_same_file(fstat(io::stdout()), fstat(io::stderr()));
    command.terminal =
        (capture.is_none() && io::stdin().is_terminal() && io::stdout().is_terminal()).then(window);
    if let (Some(_), Ok(term)) = (command.terminal, std::env::var("TERM")) {
        command.env.entry("TERM".into()).or_insert(term);
    }
    let raw = command.terminal.map(|_| Raw::enter()).transpose().context(|| "cannot set up the terminal")?;
    let (mut output, mut tail) = (Output::new(controls.clone()), Vec::new());
    let mut pass_on = |stream, bytes: &[u8]| {
        if stream == Stream::Err || command.terminal.is_some() || !command.split_output {
            tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        let Some(capture) = &mut capture else { return output.push(stream, bytes) };
        capture(stream, bytes);
        // It fails only once the command has ended.
        _ = controls.send(Control::Taken(stream, bytes.len()));
        Ok(())
    };
    let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let exit = machine.exec(&command, Io { output: &mut pass_on, input: Some(input) }).await;

    // On the host, a command whose output is not taken would still be writing, and could be ended.
    let stalled = output.stalled();
    let given_up = async {
        let exit = tokio::select! {
            Ok(signal) = asked_to_end.wait_for(Option::is_some) => Exit::Code(128 + signal.unwrap_or(0)),
            () = until(deadline) => Exit::TimedOut,
        };
        stalled.await;
        exit
    };
    let cut_short = tokio::select! {
        biased;
        is_whole = output.flush() => is_whole.map(|is_whole| (!is_whole).then_some(Exit::Code(128 + libc::SIGPIPE as u8))),
        exit = given_up => Ok(Some(exit)),
    };
    drop(raw);
    let (exit, cut_short) = (exit?, cut_short?);
    if let Some(error) = unreadable.get() {
        return Err(error.clone());
    }
    if let Some(refusal) = sandbox_refusal(&machine.isolation(), exit, &String::from_utf8_lossy(&tail)) {
        ui.warn(refusal);
    }
    Ok(cut_short.filter(|_| exit.passed()).unwrap_or(exit))
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => pending().await,
    }
}

impl Attachment {
    pub fn listen() -> Result<Self> {
        let (mut tasks, doing) = (JoinSet::new(), || "cannot listen for signals");
        let ((controls, arrivals), (ask_to_end, asked_to_end)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        for (own, number) in FORWARDED.into_iter().filter(|(own, _)| !is_ignored(*own)) {
            let mut signals = signal(SignalKind::from_raw(own)).context(doing)?;
            let (controls, ask_to_end) = (controls.clone(), ask_to_end.clone());
            tasks.spawn(async move {
                // A command may ignore a request to end, but whoever asks a third time means it.
                let mut asked = 0;
                while signals.recv().await.is_some() {
                    asked += u32::from(own == libc::SIGINT || own == libc::SIGTERM);
                    if own != libc::SIGUSR1 && own != libc::SIGUSR2 {
                        ask_to_end.send_replace(Some(number as u8));
                    }
                    // It fails only once the command has ended.
                    _ = controls.send(Control::Signal(if asked >= 3 { libc::SIGKILL } else { number }));
                }
            });
        }
        let (mut resized, same) = (signal(SignalKind::window_change()).context(doing)?, controls.clone());
        tasks.spawn(async move {
            while resized.recv().await.is_some() && same.send(Control::Resize(window())).is_ok() {}
        });

        let ((feed, bytes), unreadable) = (mpsc::channel(4), Arc::new(OnceLock::new()));
        // Reading a terminal from the background would stop this whole process.
        let in_background =
            rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        if !in_background {
            let unreadable = unreadable.clone();
            let read = move || read_stdin(&feed).unwrap_or_else(|error| _ = unreadable.set(error));
            // As a task, so that the thread is made while the command starts.
            tasks.spawn(async { drop(tokio::task::spawn_blocking(read)) });
        }
        Ok(Self {
            input: Input { bytes, controls: arrivals },
            controls,
            asked_to_end,
            unreadable,
            _tasks: tasks,
        })
    }
}

fn read_stdin(feed: &mpsc::Sender<Vec<u8>>) -> Result<()> {
    let (mut buffer, is_terminal) = (vec![0; 64 << 10], io::stdin().is_terminal());
    loop {
        match Blocking(io::stdin()).read(&mut buffer) {
            Ok(length @ 1..) if feed.blocking_send(buffer[..length].to_vec()).is_ok() => {}
            // `nohup` leaves one that is not open for reading, and a terminal fails when it is hung up.
            Err(error) if error.raw_os_error() != Some(libc::EBADF) && !is_terminal => {
                return Err(error).context(|| "cannot read stdin, so the command's was cut short");
            }
            _ => return Ok(()),
        }
    }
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
