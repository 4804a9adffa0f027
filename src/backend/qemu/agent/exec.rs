//! Runs a command for the host, and passes on its output until it ends.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, fchmod};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process, kill_process_group, pidfd_open, waitpid,
};
use rustix::termios::tcsetwinsize;

use super::reply;
use crate::backend::local::shared::{Program, memory_kills, spawn, winsize};
use crate::backend::qemu::channel::locked;
use crate::backend::qemu::protocol::{self, ERR, Ended, OUT, Steer};

/// The most that a pipe can hold, and so the most that a command can have written before it ended.
const PIPE_BYTES: usize = 1 << 20;

/// Commands' stdins that wait for their `Feed`, by process.
pub type Inputs = Mutex<HashMap<i32, File>>;

struct Outputs<'a> {
    stream: &'a UnixStream,
    open: Vec<(u8, File)>,
    buffer: Vec<u8>,
}

pub fn run(stream: &UnixStream, program: &Program, split: bool, inputs: Option<&Inputs>) -> io::Result<()> {
    let kills = || memory_kills("/proc/vmstat".as_ref());
    let before = kills();
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, split.then(pipe).transpose()?);
    let complaints = stderr.as_ref().unwrap_or(&stdout).1.try_clone()?;
    let (started, terminal) = match spawn(program, None, vec![stdin.0, stdout.1, complaints]) {
        Ok(spawned) => spawned,
        Err(error) => return reply(stream, Err::<(), _>(error)),
    };
    let (stdin, open) = match &terminal {
        Some(master) => (master.try_clone()?, vec![(OUT, master.try_clone()?.into())]),
        None => (
            stdin.1,
            [(OUT, stdout.0.into())].into_iter().chain(stderr.map(|pipe| (ERR, pipe.0.into()))).collect(),
        ),
    };
    let mut outputs = Outputs { stream, open, buffer: vec![0; 64 << 10] };
    let code = match started {
        Err(code) => reply(stream, Ok(None::<i32>)).map(|()| code)?,
        Ok(pid) => {
            let number = pid.as_raw_pid();
            match inputs {
                Some(inputs) => drop(locked(inputs).insert(number, stdin.into())),
                None => drop(stdin),
            }
            let followed =
                reply(stream, Ok(Some(number))).and_then(|()| follow(pid, terminal.as_ref(), &mut outputs));
            inputs.map(|inputs| locked(inputs).remove(&number));
            if followed.is_err() {
                // Its caller has gone. This fails only if it has just ended.
                _ = kill_process_group(pid, Signal::KILL);
            }
            let status =
                retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?.map(|(_, status)| status);
            followed?;
            let code =
                status.and_then(|it| it.exit_status().or(it.terminating_signal().map(|signal| 128 + signal)));
            code.unwrap_or(255) as u8
        }
    };
    // A daemon may hold the pipe for ever, so take only what is there.
    let mut taken = 0;
    while let (..PIPE_BYTES, (length @ 1.., _)) =
        (taken / 2, outputs.pass_on(&[], Some(&Timespec::default()))?)
    {
        taken += length;
    }
    reply(stream, Ok(Ended { code, starved: kills() > before }))
}

pub fn feed(mut stream: &UnixStream, pid: i32, inputs: &Inputs) -> io::Result<()> {
    let stdin = locked(inputs).remove(&pid);
    let Some(mut stdin) = stdin else { return Ok(()) };
    // Not `io::copy`, whose splice would hold the pipe's lock while it waits.
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = stream.read(&mut buffer)? {
        stdin.write_all(&buffer[..length])?;
    }
    Ok(())
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    // Any user of the guest may open it again, as /dev/stdout.
    fchmod(&reader, Mode::from_raw_mode(0o666))?;
    Ok((reader.into(), writer.into()))
}

/// Returns when the command has ended, and fails if its caller has gone.
fn follow(pid: Pid, terminal: Option<&OwnedFd>, outputs: &mut Outputs) -> io::Result<()> {
    let (ended, stream) = (pidfd_open(pid, PidfdFlags::empty())?, outputs.stream);
    loop {
        match outputs.pass_on(&[ended.as_fd(), stream.as_fd()], None)?.1[..] {
            [true, _] => return Ok(()),
            // These fail only if the command has just ended.
            [_, true] => match protocol::receive(stream)? {
                Steer::Signal(number) => match Signal::from_named_raw(number) {
                    // As from a terminal, these two reach the whole job.
                    Some(signal @ (Signal::INT | Signal::QUIT)) => _ = kill_process_group(pid, signal),
                    signal => _ = signal.map(|signal| kill_process(pid, signal)),
                },
                Steer::Resize(window) => _ = terminal.map(|terminal| tcsetwinsize(terminal, winsize(window))),
            },
            _ => {}
        }
    }
}

impl Outputs<'_> {
    /// Waits for output or for one of `others`. Returns how many bytes it passed on, and which of those are ready.
    fn pass_on(
        &mut self,
        others: &[std::os::fd::BorrowedFd],
        timeout: Option<&Timespec>,
    ) -> io::Result<(usize, Vec<bool>)> {
        let all = others.iter().copied().chain(self.open.iter().map(|(_, pipe)| pipe.as_fd()));
        let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        retry_on_intr(|| poll(&mut watched, timeout))?;
        let mut ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut passed = 0;
        for (index, _) in
            ready.split_off(others.len()).into_iter().enumerate().rev().filter(|(_, ready)| *ready)
        {
            let (tag, pipe) = &mut self.open[index];
            // An error is how a terminal says that its last user has gone.
            match pipe.read(&mut self.buffer) {
                Ok(length @ 1..) => {
                    self.stream.write_all(&protocol::frame(*tag, &self.buffer[..length]))?;
                    passed += length;
                }
                _ => drop(self.open.remove(index)),
            }
        }
        Ok((passed, ready))
    }
}
