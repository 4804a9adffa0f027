//! The first process of a machine. It builds the guest's world, gives up its privileges, and then
//! serves requests on one thread until its socket to tmpl closes, or if it is detached, until its lease ends.

mod binds;
mod cgroupfs;
mod confine;
pub mod files;
pub mod memory;
pub mod mounts;
mod net;
pub mod run_folders;
pub mod setid;
pub mod spawn;
pub mod tmpfs;
mod users;

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, umask, wait};
use serde_json::{Value, json};

use super::channel::Channel;
use super::helper::reply;
use super::network::proxy;
use super::protocol::{Layout, Network, Reply, Request};
use super::{cgroup, network, sys};
use crate::error::{Context, Error, Result};
use memory::Monitor;
use run_folders::RunFolders;
use spawn::Writing;

/// A machine that is ready.
struct Guest<'a> {
    layout: &'a Layout,
    lease: Option<Timestamp>,
    monitor: Option<Monitor>,
    setid: Option<setid::Guard>,
    run: RunFolders,
}

/// A command that is running, and the connection of whoever waits for it.
struct Running {
    pid: Pid,
    channel: Channel,
}

pub fn run(control: &Channel, network: Network) -> io::Result<()> {
    // This needs no layout, so it is done while tmpl makes that.
    let begun = namespaces(network);
    let Some((ref layout, mut held)) = control.receive::<Layout>()? else {
        return Ok(());
    };
    let listener = UnixListener::from(held.remove(0));
    let rootfs = held.pop_if(|_| layout.unpack).map(File::from);
    let joined: Vec<_> = layout.cgroups.iter().map(|file| cgroup::write(file, "0").is_ok()).collect();
    let laid_out = begun
        // The first privileged calls are where a host that forbids all this shows it.
        .map_err(|error| error.hint(super::helper::permission_hint(layout.user_xattr)))
        .and_then(|()| mounts::lay_out(layout, rootfs));
    // After a failure too, so that tmpl's message finds a reader, and tmpl then reads the true reason.
    let connected = if network == Network::Given { join_given_network(control) } else { Ok(()) };
    let ready = laid_out.and_then(|run| {
        connected.context(|| "cannot join the machine's network")?;
        enter(layout, run, &joined)
    });
    let (mut guest, socket) = match ready {
        Ok(ready) => ready,
        Err(error) => return reply(control, Err::<(), _>(error)),
    };
    control.send(&Reply::Ok(joined), socket.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(socket);
    let served = serve(control, &listener, &mut guest);
    // The kernel would do this too, but only after letting go of the locks that say the machine is alive.
    sys::kill_all_others();
    while wait(WaitOptions::empty()).is_ok() {}
    served.and(guest.setid.map_or(Ok(()), setid::Guard::finish))
}

/// Leaves the host behind. Also returns the socket for the proxy, if there is to be one.
fn enter<'a>(
    layout: &'a Layout,
    mut run: RunFolders,
    joined: &[bool],
) -> Result<(Guest<'a>, Option<TcpListener>)> {
    let has_memory_cgroup = layout.memory_cgroup.is_some_and(|position| joined[position]);
    let monitor = (!has_memory_cgroup).then(|| Monitor::new(layout.memory_bytes, &layout.folder));
    let monitor = monitor.transpose().context(|| "cannot limit the machine's memory")?;
    let setid = setid::Guard::new(layout)?;
    let socket = layout.proxy.then(net::listen).transpose()?;
    mounts::enter(layout, joined, socket.as_ref().map(proxy::url_of).transpose()?.as_deref())?;
    run.note_start()?;
    confine::this_process(layout, monitor.is_some())?;
    Ok((Guest { layout, lease: None, monitor, setid, run }, socket))
}

fn namespaces(network: Network) -> Result<()> {
    umask(Mode::from_raw_mode(0o022));
    // A name that every /etc/hosts resolves, so that sudo does not wait for a lookup.
    rustix::system::sethostname(b"localhost").context(|| "cannot name the machine")?;
    if network == Network::New {
        network::enter_new().context(|| "cannot give the machine a network of its own")?;
    }
    Ok(())
}

fn join_given_network(control: &Channel) -> io::Result<()> {
    let given = control.receive()?.and_then(|((), mut files)| files.pop());
    network::join(given.ok_or(io::ErrorKind::UnexpectedEof)?)
}

fn serve(control: &Channel, listener: &UnixListener, guest: &mut Guest) -> io::Result<()> {
    let children = sys::child_signals()?;
    let mut running: Vec<Running> = Vec::new();
    loop {
        let lease = guest.lease;
        let left = lease.map(|end| end.duration_since(Timestamp::now()).as_millis());
        if left.is_some_and(|left| left <= 0) {
            return Ok(());
        }
        // A lease runs by the clock, which goes on while the host sleeps, so it is looked at every minute.
        let left = left.map(|left| Duration::from_millis(left.min(60_000) as u64));
        let timeout = left.into_iter().chain(guest.monitor.as_mut().map(Monitor::enforce)).min();
        let timeout = timeout
            .map(|time| Timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() });
        let owner = if lease.is_some() { listener.as_fd() } else { control.0.as_fd() };
        let fixed = [owner, children.as_fd(), listener.as_fd()];
        let all = fixed.into_iter().chain(running.iter().map(|command| command.channel.0.as_fd()));
        let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        let ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[0] && lease.is_none() {
            return Ok(());
        }
        let mut spoke = ready[3..].iter();
        running.retain(|command| spoke.next() != Some(&true) || relay(command));
        if ready[1] {
            rustix::io::read(&children, &mut [0; 128])?;
            reap(&mut running);
        }
        if ready[2] {
            // A caller that has gone is no reason to end the machine.
            running.extend(answer(Channel(listener.accept()?.0), guest).ok().flatten());
        }
    }
}

/// Passes on a signal, or kills a command whose caller has gone. Returns whether the caller is still there.
fn relay(command: &Running) -> bool {
    let signal = command.channel.receive::<i32>().ok().flatten().map(|(number, _)| number);
    // These fail only if the command has just ended.
    match signal.map(Signal::from_named_raw) {
        // As from a terminal, these two reach the whole job.
        Some(Some(signal @ (Signal::INT | Signal::QUIT))) => _ = kill_process_group(command.pid, signal),
        Some(Some(signal)) => _ = kill_process(command.pid, signal),
        Some(None) => {}
        None => _ = kill_process_group(command.pid, Signal::KILL),
    }
    signal.is_some()
}

/// Waits for every process that has ended, the orphans too.
fn reap(running: &mut Vec<Running>) {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
        for command in running.extract_if(.., |command| command.pid == pid) {
            // Its caller may have gone in the same moment.
            _ = reply(&command.channel, Ok(code.unwrap_or(255) as u8));
        }
    }
}

fn answer(channel: Channel, guest: &mut Guest) -> io::Result<Option<Running>> {
    let Some((request, mut files)) = channel.receive()? else {
        return Ok(None);
    };
    let mut file = || files.pop().map(File::from).ok_or_else(|| Error::failed("the request lacks its file"));
    let mut started = None;
    let answer = match request {
        Request::Put(folder) => {
            file().and_then(|tar| files::unpack(&tar, Path::new(&folder))).map(|()| (Value::Null, None))
        }
        Request::Get(path, limit) => {
            file().and_then(|tar| files::pack(path.as_ref(), tar, limit)).map(|()| (Value::Null, None))
        }
        Request::Watch(folders) => {
            files::watch(&folders).map(|(numbers, events)| (json!(numbers), Some(events)))
        }
        Request::Listen => net::listen().and_then(|listener| {
            let port = listener.local_addr().context(|| "cannot find the socket's port")?.port();
            Ok((json!(port), Some(listener.into())))
        }),
        Request::Socket(kind) => net::socket(kind).map(|socket| (Value::Null, Some(socket))),
        Request::LookUp(name) => Ok((json!(net::look_up(&name)), None)),
        Request::Unrouted => Ok((json!(net::unrouted()), None)),
        Request::Finish => finish(guest).map(|changed| (json!(changed), None)),
        Request::Connect(port) => connect(port).map(|stream| (Value::Null, Some(stream.into()))),
        Request::Boot(id) => boot(&id).map(|()| (Value::Null, None)).context(|| "cannot start the fork"),
        Request::Detach(end) => {
            guest.lease = Some(end);
            Ok((Value::Null, None))
        }
        Request::End => {
            guest.lease = Some(Timestamp::UNIX_EPOCH);
            Ok((Value::Null, None))
        }
        Request::Exec(program) => {
            let writing = guest.setid.as_mut().map(|guard| {
                guard.before_command(program.confined);
                Writing { stand_in: guest.layout.stand_in.as_deref(), filter: &guard.filter }
            });
            spawn::spawn(&program, writing, files).map(|(outcome, terminal)| {
                started = Some(outcome);
                (Value::Null, terminal)
            })
        }
    };
    let sent = match answer {
        Ok((value, file)) => channel.send(&Reply::Ok(value), file.as_ref().map(AsFd::as_fd).as_slice()),
        Err(error) => reply(&channel, Err::<(), _>(error)),
    };
    match started {
        // If its caller has gone already, `relay` hears that next, and kills it.
        Some(Ok(pid)) => Ok(Some(Running { pid, channel })),
        Some(Err(code)) => sent.and_then(|()| reply(&channel, Ok(code))).map(|()| None),
        None => sent.map(|()| None),
    }
}

fn finish(guest: &Guest) -> Result<bool> {
    sys::kill_all_others();
    if guest.layout.proxy {
        net::remove_proxy_settings()?;
    }
    guest.run.keep()?;
    mounts::has_changed_resolver(guest.layout.resolv_conf.as_deref())
}

fn boot(machine_id: &str) -> io::Result<()> {
    let file = "/etc/machine-id";
    if fs::metadata(file).is_ok_and(|found| found.is_file() && found.len() == 0) {
        // With `--read-only` it goes without.
        match fs::write(file, format!("{machine_id}\n")) {
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
            written => written?,
        }
    }
    fs::write("/run/tmpl-ready", "")
}

pub fn connect(port: u16) -> Result<TcpStream> {
    let attempt =
        |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(2));
    let connected = attempt(Ipv4Addr::LOCALHOST.into())
        .or_else(|error| attempt(Ipv6Addr::LOCALHOST.into()).map_err(|_| error));
    connected.context(|| format!("nothing answers on the guest's port {port}"))
}
