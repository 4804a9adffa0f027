//! The agent's children: how each ends, and how one is killed with all that it has started.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper, wait,
};

use super::orphans::Mark;
use crate::mux::locked;

/// Each round stops every process that it finds, so only those that were being born are left for the next.
const MAX_ROUNDS: usize = 100;

pub struct Children {
    signals: OwnedFd,
    /// Old versions of gVisor have none.
    has_subreapers: bool,
    /// Those that have not been reaped, so that their ids are still theirs. A command has a socket for its exit code,
    /// since gVisor lets the guest open a pipe by way of `/proc`.
    living: Mutex<HashMap<Pid, Option<UnixStream>>>,
}

pub struct Child {
    pid: Pid,
    subreaper: Option<Pid>,
    /// In place of that.
    mark: Option<Mark>,
    /// Gives one byte, the exit code as a shell reports it.
    pub ended: UnixStream,
}

struct Process {
    pid: Pid,
    parent: Option<Pid>,
    session: Option<Pid>,
    is_zombie: bool,
}

impl Children {
    pub(super) fn adopt() -> io::Result<Self> {
        // Where there are none, a call that changes nothing may still succeed.
        let has_subreapers = set_child_subreaper(None).and(set_child_subreaper(Some(getpid()))).is_ok();
        Ok(Self { signals: tmpl_sys::child_signals()?, has_subreapers, living: Mutex::default() })
    }

    /// Readable when `reap` would not block.
    pub fn signals(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Waits for a process to end, and then reaps all that have, the orphans too.
    pub fn reap(&self) -> io::Result<()> {
        rustix::io::retry_on_intr(|| rustix::io::read(&self.signals, &mut [0; 128]))?;
        let mut living = locked(&self.living);
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if status.stopped() {
                // A subreaper that the guest has stopped would keep its command's end to itself.
                if let Some(None) = living.get(&pid) {
                    _ = kill_process(pid, Signal::CONT);
                }
                continue;
            }
            let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            if let Some(Some(mut socket)) = living.remove(&pid) {
                // Its caller may have gone.
                _ = socket.write_all(&[code.unwrap_or(255) as u8]);
            }
        }
        Ok(())
    }

    /// For the machine's end: kills every other process. No command is then said to have exited.
    pub fn abandon(&self) {
        let mut living = locked(&self.living);
        std::mem::forget(std::mem::take(&mut *living));
        tmpl_sys::kill_all_others();
        while wait(WaitOptions::empty()).is_ok() {}
    }

    /// `prepare` runs in the child, as for `tmpl_sys::before_exec`, and must start a session.
    pub(super) fn spawn(
        &self,
        mut command: Command,
        is_tracked: bool,
        prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Child> {
        let ((ended, ending), (mut reports, report)) = (UnixStream::pair()?, io::pipe()?);
        let (has_subreaper, fd) = (is_tracked && self.has_subreapers, report.as_raw_fd());
        let mark = (is_tracked && !has_subreaper).then(Mark::new);
        tmpl_sys::before_exec(&mut command, move || {
            if has_subreaper {
                tmpl_sys::below_subreaper(fd)?;
            }
            mark.map_or(Ok(()), Mark::put_on_self)?;
            prepare()
        });
        // Nothing is reaped meanwhile: `spawn` waits for a child that cannot exec, and one that can must be listed.
        let mut living = locked(&self.living);
        let first = Pid::from_child(&command.spawn()?);
        drop(report);
        let (mut pid, mut bytes) = (first, [0; 4]);
        if has_subreaper {
            reports.read_exact(&mut bytes)?;
            pid = Pid::from_raw(i32::from_ne_bytes(bytes)).ok_or(io::ErrorKind::InvalidData)?;
            living.insert(first, None);
        }
        living.insert(pid, Some(ending));
        Ok(Child { pid, subreaper: has_subreaper.then_some(first), mark, ended })
    }

    pub(super) fn signal(&self, child: &Child, signal: Signal) {
        if signal == Signal::KILL {
            return self.kill(child);
        }
        // These fail only if it has just ended.
        match signal {
            _ if !locked(&self.living).contains_key(&child.pid) => {}
            // As from a terminal, these two reach the whole job.
            Signal::INT | Signal::QUIT => _ = kill_process_group(child.pid, signal),
            _ => _ = kill_process(child.pid, signal),
        }
    }

    /// Kills all of its descendants too, in whatever session. They are stopped first, so that none can fork away.
    pub(super) fn kill(&self, child: &Child) {
        let living = locked(&self.living);
        if !living.contains_key(&child.pid) {
            return;
        }
        let mut unwanted: HashSet<_> =
            child.subreaper.into_iter().filter(|pid| living.contains_key(pid)).collect();
        // A signal fails only for a process that has just ended.
        _ = kill_process_group(child.pid, Signal::STOP);
        unwanted.insert(child.pid);
        for _ in 0..MAX_ROUNDS {
            let (all, before) = (processes(), unwanted.len());
            let belongs = |process: &&Process, unwanted: &HashSet<Pid>| {
                !unwanted.contains(&process.pid)
                    && ([process.parent, process.session].iter().flatten().any(|pid| unwanted.contains(pid))
                        || child.mark.is_some_and(|mark| mark.is_on(process.pid)))
            };
            while let found @ [_, ..] = &Vec::from_iter(all.iter().filter(|it| belongs(it, &unwanted)))[..] {
                found.iter().for_each(|process| _ = kill_process(process.pid, Signal::STOP));
                unwanted.extend(found.iter().map(|process| process.pid));
            }
            if unwanted.len() == before {
                break;
            }
        }
        _ = kill_process_group(child.pid, Signal::KILL);
        unwanted.iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        drop(living);
        // What they hold, such as a port, should be free when the caller hears of it.
        for _ in 0..400 {
            unwanted.retain(|&pid| process(pid).is_some_and(|process| !process.is_zombie));
            if unwanted.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn processes() -> Vec<Process> {
    let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
    listed.filter_map(|entry| process(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?)).collect()
}

fn process(pid: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // Its name comes first, in brackets, and may hold anything.
    let after_name = std::str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<_> = after_name.split_whitespace().take(4).collect();
    let id = |index: usize| Pid::from_raw(fields.get(index)?.parse().ok().filter(|&id| id > 0)?);
    Some(Process { pid, parent: id(1), session: id(3), is_zombie: fields.first() == Some(&"Z") })
}
