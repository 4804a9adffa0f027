//! Runs a command, and carries its streams until it ends. Nothing here blocks, so whoever does not read,
//! a signal gets through and the timeout fires.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionbio, retry_on_intr};
use rustix::process::Signal;

use super::Agent;
use super::children::Child;
use super::spawn::{Streams, resize, spawn};
use crate::Reply;
use crate::protocol::{self, Control, DATA, Event, MESSAGE, Program, STDERR, WINDOW, reply};

/// The most that a pipe can hold, and so the most that a command can have written before it ended.
const PIPE_BYTES: usize = 1 << 20;
const TAGS: [u8; 2] = [DATA, STDERR];

struct Relay<'a> {
    stream: &'a UnixStream,
    arrived: Vec<u8>,
    unsent: Vec<u8>,
    stdin: Option<File>,
    unfed: Vec<u8>,
    input_has_ended: bool,
    /// Stdout and stderr, while they are open.
    outputs: [Option<File>; 2],
    untaken: [usize; 2],
    buffer: Vec<u8>,
}

pub fn run(agent: &Agent, program: &Program, stream: UnixStream) -> io::Result<()> {
    let kills = agent.memory_kills();
    let (child, Streams { stdin, stdout, stderr }) = match spawn(&agent.children, program) {
        Ok(spawned) => spawned,
        Err(failure) => return reply(&stream, Err::<(), _>(failure)),
    };
    let mut relay = Relay {
        stream: &stream,
        arrived: Vec::new(),
        unsent: Vec::new(),
        stdin: Some(stdin),
        unfed: Vec::new(),
        input_has_ended: !program.has_input,
        outputs: [Some(stdout), stderr],
        untaken: [0; 2],
        buffer: vec![0; 64 << 10],
    };
    let ended = relay.begin().and_then(|()| match &child {
        Ok(child) => relay.follow(agent, child, program.timeout),
        Err(code) => Ok(Some(*code)),
    });
    if let (Ok(child), Ok(None) | Err(_)) = (&child, &ended) {
        agent.children.kill(child);
    }
    let exited = |code| Event::Exited { code, memory_kill: code != 0 && agent.memory_kills() > kills };
    let outputs = relay.end(ended?.map_or(Event::TimedOut, exited))?;
    drop(stream);
    // A terminal hangs up instead.
    if program.terminal.is_none() { discard(outputs) } else { Ok(()) }
}

impl Relay<'_> {
    fn begin(&mut self) -> io::Result<()> {
        self.stream.set_nonblocking(true)?;
        self.outputs.iter().chain([&self.stdin]).flatten().try_for_each(|file| ioctl_fionbio(file, true))?;
        self.tell(Event::Started)
    }

    /// Returns the exit code, or `None` at the timeout. Fails if the caller has gone.
    fn follow(&mut self, agent: &Agent, child: &Child, timeout: Option<Duration>) -> io::Result<Option<u8>> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            self.feed()?;
            let sent = unless_blocked(self.stream.write(&self.unsent))?;
            self.unsent.drain(..sent.unwrap_or(0));

            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let output = |index: usize| self.outputs[index].as_ref().filter(|_| self.untaken[index] < WINDOW);
            let [ended, heard, stdout, stderr, ..] = ready(
                [
                    (Some(child.ended.as_fd()), PollFlags::IN),
                    (Some(self.stream.as_fd()), PollFlags::IN),
                    (output(0).map(File::as_fd), PollFlags::IN),
                    (output(1).map(File::as_fd), PollFlags::IN),
                    (Some(self.stream.as_fd()).filter(|_| !self.unsent.is_empty()), PollFlags::OUT),
                    (self.stdin.as_ref().map(File::as_fd).filter(|_| !self.unfed.is_empty()), PollFlags::OUT),
                ],
                left,
            )?;
            if ended {
                let mut code = [0];
                return (&child.ended).read_exact(&mut code).map(|()| Some(code[0]));
            } else if left.is_some_and(|left| left.is_zero()) {
                return Ok(None);
            } else if heard {
                self.listen(agent, child)?;
            }
            [stdout, stderr]
                .into_iter()
                .enumerate()
                .filter(|(_, ready)| *ready)
                .for_each(|(index, _)| _ = self.pass_on(index));
        }
    }

    fn listen(&mut self, agent: &Agent, child: &Child) -> io::Result<()> {
        match unless_blocked(self.stream.read(&mut self.buffer))? {
            Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
            length => self.arrived.extend_from_slice(&self.buffer[..length.unwrap_or(0)]),
        }
        while let Some((tag, body)) = protocol::take_frame(&mut self.arrived)? {
            if tag != MESSAGE {
                self.unfed.extend(body);
                continue;
            }
            match protocol::decode(&body)? {
                Control::Signal(number) => {
                    Signal::from_named_raw(number)
                        .into_iter()
                        .for_each(|it| agent.children.signal(child, it));
                }
                // It fails only for a command that has no terminal.
                Control::Resize(window) => _ = self.outputs[0].as_ref().map(|master| resize(master, window)),
                Control::Taken(stream, length) => {
                    self.untaken[stream as usize] = self.untaken[stream as usize].saturating_sub(length);
                }
                Control::Close(stream) => self.outputs[stream as usize] = None,
                Control::EndInput => self.input_has_ended = true,
            }
        }
        Ok(())
    }

    fn feed(&mut self) -> io::Result<()> {
        if let Some(stdin) = self.stdin.as_mut().filter(|_| !self.unfed.is_empty()) {
            match unless_blocked(stdin.write(&self.unfed)) {
                Ok(Some(length)) => {
                    self.unfed.drain(..length);
                    self.tell(Event::Fed(length))?;
                }
                Ok(None) => {}
                // It no longer reads, which is its right.
                Err(_) => self.stdin = None,
            }
        }
        self.stdin.take_if(|_| self.input_has_ended && self.unfed.is_empty());
        Ok(())
    }

    /// Returns how many bytes there were.
    fn pass_on(&mut self, index: usize) -> usize {
        let Some(output) = &mut self.outputs[index] else { return 0 };
        match unless_blocked(output.read(&mut self.buffer)) {
            Ok(None) => 0,
            Ok(Some(length @ 1..)) => {
                self.unsent.extend(protocol::header(TAGS[index], length));
                self.unsent.extend_from_slice(&self.buffer[..length]);
                self.untaken[index] += length;
                length
            }
            // An error is how a terminal says that its last user has gone. Closing its master would hang up on
            // a command that has only closed its streams, so `stdin` keeps that open.
            _ => {
                self.outputs[index] = None;
                0
            }
        }
    }

    fn tell(&mut self, event: Event) -> io::Result<()> {
        reply(&mut self.unsent, Reply::Ok(event))
    }

    /// Returns the outputs that something still holds.
    fn end(mut self, event: Event) -> io::Result<[Option<File>; 2]> {
        // A daemon may hold a pipe for ever, so take only what is there.
        for index in 0..2 {
            let mut taken = 0;
            while let (..PIPE_BYTES, length @ 1..) = (taken, self.pass_on(index)) {
                taken += length;
            }
        }
        self.tell(event)?;
        self.stream.set_nonblocking(false)?;
        self.stream.write_all(&self.unsent).map(|()| self.outputs)
    }
}

/// What the command left running may go on writing, and must not die of that.
fn discard(mut outputs: [Option<File>; 2]) -> io::Result<()> {
    let mut buffer = [0; 16 << 10];
    while outputs.iter().any(Option::is_some) {
        ready(outputs.each_ref().map(|output| (output.as_ref().map(File::as_fd), PollFlags::IN)), None)?;
        for output in &mut outputs {
            output.take_if(|pipe| matches!(unless_blocked(pipe.read(&mut buffer)), Ok(Some(0)) | Err(_)));
        }
    }
    Ok(())
}

/// Waits for any of those that are present, and says which are ready.
fn ready<const N: usize>(
    wanted: [(Option<BorrowedFd>, PollFlags); N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polled = Vec::from_iter(
        wanted.iter().filter_map(|(fd, flags)| Some(PollFd::from_borrowed_fd((*fd)?, *flags))),
    );
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
    let mut results = polled.iter().map(|fd| !fd.revents().is_empty());
    Ok(wanted.map(|(fd, _)| fd.is_some() && results.next() == Some(true)))
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}
