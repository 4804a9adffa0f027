//! One command in a guest, seen from the host. The connection is always read, whoever waits for the output.

use std::future::pending;
use std::time::Duration;

use tmpl_agent::protocol::{self, Control, DATA, Event, MESSAGE, Program, Request, STDERR, WINDOW};
use tmpl_agent::{Failure, Reply};
use tmpl_base::error::Result;
use tmpl_base::ui::seconds;
use tmpl_model::guest::INTERNAL_TIMEOUT;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep_until};

use super::{AgentLink, explained, silent};
use crate::{Command, Exit, Input, Io, Stream};

/// How long an agent may take to kill a command. One that takes longer does so when it finds tmpl gone.
const GRACE: Duration = Duration::from_secs(5);
/// HUP, INT, QUIT and TERM, which have these numbers everywhere.
const ENDING_SIGNALS: [i32; 4] = [1, 2, 3, 15];

pub fn program(command: &Command, io: &Io) -> Program {
    let mut env = command.env.clone();
    env.extend(command.secrets.expose().map(|(name, value)| (name.to_owned(), value.to_owned())));
    Program {
        argv: command.argv.clone(),
        env,
        user: command.user.clone(),
        ids: None,
        cwd: command.cwd.clone().unwrap_or_else(|| "/".into()),
        confined: command.confined,
        filter: Vec::new(),
        terminal: command.terminal,
        split_output: command.split_output,
        has_input: io.input.is_some(),
        timeout: command.timeout,
        // After a timeout the machine lives on while the output is read.
        is_untracked: command.is_last && command.timeout.is_none(),
    }
}

pub async fn exec(machine: &impl AgentLink, program: Program, io: Io<'_>) -> Result<Exit> {
    let mut relay = Relay {
        io,
        timeout: program.timeout,
        grace: GRACE * machine.slowdown(),
        has_started: false,
        give_up: None,
        unsent: Vec::new(),
        unfed: 0,
        taken: [0; 2],
        is_feeding: program.has_input,
    };
    // Opening may take a while, as on boat, and is no part of the command's time.
    let stream = machine.open(Request::Exec(program)).await?;
    match relay.timeout.filter(|&timeout| timeout <= INTERNAL_TIMEOUT) {
        Some(timeout) => relay.give_up_after(timeout.max(relay.grace), Some(Exit::TimedOut)),
        None => relay.give_up_after(INTERNAL_TIMEOUT, None),
    }
    let outcome = relay.run(stream).await?;
    explained(machine, outcome).await
}

struct Relay<'a> {
    io: Io<'a>,
    timeout: Option<Duration>,
    grace: Duration,
    has_started: bool,
    /// When to stop waiting for the agent, and how the command is then taken to have ended, if at all.
    give_up: Option<(Instant, Option<Exit>)>,
    unsent: Vec<u8>,
    /// Bytes of stdin that the command has not been given yet.
    unfed: usize,
    /// Bytes of output that are not acknowledged yet.
    taken: [usize; 2],
    is_feeding: bool,
}

enum Arrival {
    Bytes(Option<Vec<u8>>),
    Control(Control),
}

impl Relay<'_> {
    /// The outer error is the caller's own.
    async fn run(&mut self, mut stream: UnixStream) -> Result<Reply<Exit>> {
        let ((mut reader, mut writer), mut arrived) = (stream.split(), Vec::new());
        let broken = |error| Ok(Err(Failure::of_connection(error)));
        loop {
            arrived.reserve(64 << 10);
            let has_room = self.is_feeding && self.unfed < WINDOW;
            tokio::select! {
                read = reader.read_buf(&mut arrived) => match read {
                    Ok(0) => return broken(std::io::ErrorKind::UnexpectedEof.into()),
                    Ok(_) => {}
                    Err(error) => return broken(error),
                },
                // If this fails the command has ended, or the machine has, and reading tells which.
                sent = writer.write(&self.unsent), if !self.unsent.is_empty() => {
                    self.unsent.drain(..sent.unwrap_or(self.unsent.len()));
                }
                arrival = next(self.io.input.as_mut(), has_room) => self.pass_on(arrival),
                exit = expiry(self.give_up) => return exit.map(Ok).ok_or_else(|| silent(seconds(INTERNAL_TIMEOUT))),
            }
            while let Some(frame) = protocol::take_frame(&mut arrived).transpose() {
                match frame {
                    Ok((MESSAGE, body)) => match self.hear(&body).transpose() {
                        Some(outcome) => return Ok(outcome),
                        None => continue,
                    },
                    Ok((tag, bytes)) => {
                        self.show(if tag == STDERR { Stream::Err } else { Stream::Out }, &bytes)?
                    }
                    Err(error) => return broken(error),
                }
            }
        }
    }

    fn hear(&mut self, message: &[u8]) -> Reply<Option<Exit>> {
        Ok(match protocol::decode::<Reply<Event>>(message).map_err(Failure::of_connection)?? {
            // The agent is the guest's, so it does not get to put the timeout off.
            Event::Started if self.has_started => None,
            Event::Started => {
                (self.has_started, self.give_up) = (true, None);
                if let Some(timeout) = self.timeout {
                    self.give_up_after(timeout.saturating_add(self.grace), Some(Exit::TimedOut));
                }
                None
            }
            Event::Fed(length) => {
                self.unfed = self.unfed.saturating_sub(length);
                None
            }
            Event::Exited { code: code @ 1.., memory_kill: true } => Some(Exit::OutOfMemory(code)),
            Event::Exited { code, .. } => Some(Exit::Code(code)),
            Event::TimedOut => Some(Exit::TimedOut),
        })
    }

    fn show(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        (self.io.output)(stream, bytes)?;
        if self.io.input.is_none() {
            self.pass_on(Arrival::Control(Control::Taken(stream, bytes.len())));
        }
        Ok(())
    }

    fn pass_on(&mut self, arrival: Arrival) {
        let control = match arrival {
            Arrival::Bytes(Some(bytes)) => {
                self.unfed += bytes.len();
                return self.unsent.extend(protocol::frame(DATA, &bytes));
            }
            Arrival::Bytes(None) => {
                self.is_feeding = false;
                Control::EndInput
            }
            Arrival::Control(Control::Taken(stream, length)) => {
                self.taken[stream as usize] += length;
                if self.taken[stream as usize] < WINDOW / 4 {
                    return;
                }
                Control::Taken(stream, std::mem::take(&mut self.taken[stream as usize]))
            }
            Arrival::Control(control @ Control::Signal(number)) => {
                if number == libc::SIGKILL || (!self.has_started && ENDING_SIGNALS.contains(&number)) {
                    self.give_up_after(self.grace, Some(Exit::Code(128 + number as u8)));
                }
                control
            }
            Arrival::Control(control) => control,
        };
        // Numbers alone always make JSON.
        self.unsent.extend(protocol::message(&control).unwrap_or_default());
    }

    fn give_up_after(&mut self, delay: Duration, exit: Option<Exit>) {
        let later = Instant::now().checked_add(delay).map(|when| (when, exit));
        self.give_up = self.give_up.into_iter().chain(later).min_by_key(|(when, _)| *when);
    }
}

async fn next(input: Option<&mut Input>, has_room: bool) -> Arrival {
    let Some(Input { bytes, controls }) = input else { return pending().await };
    tokio::select! {
        Some(control) = controls.recv() => Arrival::Control(control),
        bytes = bytes.recv(), if has_room => Arrival::Bytes(bytes),
        else => pending().await,
    }
}

async fn expiry(give_up: Option<(Instant, Option<Exit>)>) -> Option<Exit> {
    let Some((when, exit)) = give_up else { return pending().await };
    sleep_until(when).await;
    exit
}
