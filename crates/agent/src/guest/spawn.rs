//! Starts a command in the guest, in a session of its own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, fchmod};
use rustix::process::{Gid, Uid, chdir, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capability_is_in_bounding_set, remove_capability_from_bounding_set,
    set_capabilities, set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use super::cannot_fork;
use super::children::{Child, Children};
use super::users::{Account, look_up};
use crate::protocol::{Program, Window};
use crate::{Failure, FailureContext, Reply};

/// The agent's ends of a command's streams. On a terminal, the first two are its master.
pub struct Streams {
    pub stdin: File,
    pub stdout: File,
    pub stderr: Option<File>,
}

/// Returns the process, or a shell's exit code for a program that cannot be run.
pub fn spawn(children: &Children, program: &Program) -> Reply<(Result<Child, u8>, Streams)> {
    let mut account = look_up(program.user.as_deref().unwrap_or("root"))?;
    if let Some(ids) = program.ids.clone() {
        (account.uid, account.gid, account.groups) = (ids.uid, ids.gid, ids.groups.unwrap_or(account.groups));
    }
    if !Path::new(&program.cwd).is_dir() {
        return Err(Failure::new(format!("the guest has no folder {}", program.cwd))
            .hint("create it in an earlier step, or correct `cwd`"));
    }
    let (ours, [stdin, stdout, stderr]) = match program.terminal {
        Some(window) => terminal(window, account.uid).doing(|| "cannot open a terminal in the guest")?,
        None => pipes(program.split_output, account.uid).doing(|| "cannot make the command's pipes")?,
    };
    let [name, args @ ..] = &program.argv[..] else { return Err(Failure::new("a command needs a program")) };
    let mut complaints = File::from(stderr.try_clone().doing(|| "cannot share the command's stderr")?);

    let mut command = Command::new(name);
    command.env_clear().args(args).stdin(stdin).stdout(stdout).stderr(stderr);
    command
        .envs([("HOME", &account.home), ("USER", &account.name), ("LOGNAME", &account.name)])
        .envs(&program.env);
    let same = program.clone();
    let outcome = match children.spawn(command, !program.is_untracked, move || become_user(&account, &same)) {
        Ok(child) => Ok(child),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory) => {
            return Err(cannot_fork(&error));
        }
        Err(error) => {
            let missing = error.kind() == io::ErrorKind::NotFound;
            let is_there = name.contains('/') && Path::new(&program.cwd).join(name).is_file();
            let why = match (missing, is_there) {
                (true, true) => "the guest lacks its interpreter".to_owned(),
                (true, false) => "command not found".to_owned(),
                (false, _) => error.to_string(),
            };
            // Nothing reads the pipe yet, so this must fit in it.
            writeln!(complaints, "{name:.1000}: {why}").doing(|| format!("cannot run {name}: {why}"))?;
            Err(if missing { 127 } else { 126 })
        }
    };
    Ok((outcome, ours))
}

fn become_user(account: &Account, program: &Program) -> io::Result<()> {
    setsid()?;
    if program.terminal.is_some() {
        ioctl_tiocsctty(rustix::stdio::stdin())?;
    }
    // When memory runs out the kernel should pick a command, not the agent. It is only a preference.
    _ = fs::write("/proc/self/oom_score_adj", "500");
    chdir(&program.cwd)?;
    if program.confined {
        bound_capabilities(CapabilitySet::empty())?;
    }
    if program.confined || !program.filter.is_empty() {
        set_no_new_privs(true)?;
    }
    let (uid, gid) = (Uid::from_raw_unchecked(account.uid), Gid::from_raw_unchecked(account.gid));
    set_thread_groups(&account.groups.iter().map(|&gid| Gid::from_raw_unchecked(gid)).collect::<Vec<_>>())?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)?;
    if program.confined {
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    if program.filter.is_empty() { Ok(()) } else { tmpl_sys::install_filter(&program.filter) }
}

/// No later program can gain a capability outside `kept`.
pub fn bound_capabilities(kept: CapabilitySet) -> io::Result<()> {
    for capability in
        (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|c| !kept.contains(*c))
    {
        // Asking is far cheaper than removing, which copies the credentials.
        match capability_is_in_bounding_set(capability) {
            Ok(true) => remove_capability_from_bounding_set(capability)?,
            Ok(false) => {}
            // Past the last one that this kernel has.
            Err(rustix::io::Errno::INVAL) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn pipes(split_output: bool, user: u32) -> io::Result<(Streams, [OwnedFd; 3])> {
    let pipe = || -> io::Result<(OwnedFd, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        // Any user of the guest may open it again, as /dev/stdout.
        let (reader, writer) = match fchmod(&reader, Mode::from_raw_mode(0o666)) {
            Err(rustix::io::Errno::PERM) => pipe_of(user)?,
            changed => changed.map(|()| (reader, writer))?,
        };
        Ok((reader.into(), writer.into()))
    };
    let (stdin, stdout, stderr) = (pipe()?, pipe()?, split_output.then(pipe).transpose()?);
    let complaints = stderr.as_ref().unwrap_or(&stdout).1.try_clone()?;
    let ours =
        Streams { stdin: stdin.1.into(), stdout: stdout.0.into(), stderr: stderr.map(|pipe| pipe.0.into()) };
    Ok((ours, [stdin.0, stdout.1, complaints]))
}

/// On gVisor, only the user who made a pipe can open it again. The thread that becomes that user ends with it.
fn pipe_of(user: u32) -> io::Result<(io::PipeReader, io::PipeWriter)> {
    let make = move || {
        set_thread_res_uid(None, Uid::from_raw_unchecked(user), None)?;
        io::pipe()
    };
    std::thread::Builder::new().spawn(make)?.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
}

/// A terminal of the guest's own, so that it never holds the user's.
fn terminal(window: Window, owner: u32) -> io::Result<(Streams, [OwnedFd; 3])> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = File::from(openpt(flags)?);
    unlockpt(&master)?;
    resize(&master, window)?;
    // By name, since gVisor lacks TIOCGPTPEER.
    let peer = rustix::fs::open(ptsname(&master, Vec::new())?, flags.into(), Mode::empty())?;
    fchown(&peer, Some(owner), None)?;
    let ours = Streams { stdin: master.try_clone()?, stdout: master, stderr: None };
    Ok((ours, [peer.try_clone()?, peer.try_clone()?, peer]))
}

pub fn resize(terminal: &File, window: Window) -> io::Result<()> {
    Ok(tcsetwinsize(
        terminal,
        Winsize { ws_row: window.rows, ws_col: window.columns, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}
