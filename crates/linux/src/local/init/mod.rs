//! The first process of a machine. It builds the guest's world, gives up its privileges, and then
//! serves requests, most of them through the agent, until its socket to tmpl closes, or if it is detached,
//! until its lease ends.

pub mod binds;
mod cgroupfs;
mod drop_privileges;
pub mod memory_limit;
pub mod mounts;
mod net;
pub mod persist_run_folders;
pub mod setuid_guard;
pub mod tmpfs_sizes;

use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::process::umask;
use serde_json::{Value, json};
use tmpl_agent::Reply;
use tmpl_agent::guest::intercept::{self, Interceptor};
use tmpl_agent::guest::{Agent, on_thread, truncate_start_log};
use tmpl_agent::protocol::{self, Ids, Program};
use tmpl_base::error::{Context, Error, Result};
use tmpl_sys::StopRequests;

use super::cgroup;
use super::channel::Channel;
use super::emulator::Registration;
use super::helper::reply;
use super::network::{self, proxy};
use super::protocol::{Layout, Network, Request};
use super::watch::listener::Watch;
use memory_limit::Monitor;
use persist_run_folders::RunFolders;

/// A machine that is ready.
struct Guest<'a> {
    layout: &'a Layout,
    lease: Option<Timestamp>,
    monitor: Option<Monitor>,
    setid: Option<setuid_guard::Guard>,
    run: RunFolders,
    watch: Option<Watch>,
    interceptor: Option<Interceptor>,
    _emulator: Option<Registration>,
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
        .and_then(|()| layout.process_ids.map_or(Ok(()), drop_privileges::process_ids))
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
    let agent = Agent::new(&[])?;
    guest.interceptor.take().into_iter().for_each(|interceptor| _ = agent.interceptor.set(interceptor));
    let served = serve(control, &listener, &mut guest, &agent);
    // The kernel would do this too, but only after letting go of the locks that say the machine is alive.
    agent.children.abandon();
    served.and(guest.setid.map_or(Ok(()), setuid_guard::Guard::finish))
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
    let setid = setuid_guard::Guard::new(layout)?;
    let socket = layout.proxy.then(net::listen).transpose()?;
    let emulator = layout.emulator.as_ref().map(|it| it.register(layout.has_user_namespace)).transpose()?;
    mounts::enter(layout, joined, socket.as_ref().map(proxy::url_of).transpose()?.as_deref())?;
    run.note_start()?;
    emulator.iter().try_for_each(Registration::enter)?;
    let interceptor = layout.is_intercepted.then(|| intercept(layout)).transpose();
    let interceptor = interceptor.context(|| "cannot lead the machine's connections to the gateway")?;
    let watch = drop_privileges::this_process(layout, monitor.is_some())?;
    Ok((Guest { layout, lease: None, monitor, setid, run, watch, interceptor, _emulator: emulator }, socket))
}

fn intercept(layout: &Layout) -> io::Result<Interceptor> {
    // Root has just entered a user namespace for the emulator, and has no say over a network that is older.
    if layout.emulator.is_some() && !layout.has_user_namespace {
        network::enter_new()?;
    }
    Interceptor::start(|| drop_privileges::this_thread(intercept::CAPABILITIES))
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

fn serve(
    control: &Channel,
    listener: &UnixListener,
    guest: &mut Guest,
    agent: &Arc<Agent>,
) -> io::Result<()> {
    let stops = StopRequests::listen()?;
    if guest.layout.has_start {
        truncate_start_log::keep_bounded()?;
    }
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
        let watched = [owner, agent.children.signals(), listener.as_fd(), stops.0.as_fd()];
        let mut watched = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        let [is_orphaned, has_zombies, is_called, is_stopped] = watched.map(|fd| !fd.revents().is_empty());
        if is_orphaned && lease.is_none() {
            return Ok(());
        }
        // systemd is stopping the unit that the fork is in. Until it is detached, tmpl hears that too, and ends it.
        if is_stopped && stops.came_from_host()? && lease.is_some() {
            return Ok(());
        }
        if has_zombies {
            agent.children.reap()?;
        }
        if is_called {
            // A caller that has gone, or that there is no descriptor for, is no reason to end the machine.
            _ = listener.accept().and_then(|(stream, _)| answer(Channel(stream), guest, agent));
        }
    }
}

fn answer(channel: Channel, guest: &mut Guest, agent: &Arc<Agent>) -> io::Result<()> {
    let Some((request, _)) = channel.receive()? else {
        return Ok(());
    };
    let answer = match request {
        // It comes before any command and cannot block, and a thread would slow every fork.
        Request::Agent(request) if matches!(*request, protocol::Request::Boot(_)) => {
            return agent.answer(*request, channel.0);
        }
        Request::Agent(mut request) => {
            if let protocol::Request::Exec(program) = &mut *request {
                guard_mounts(guest, program);
            }
            let agent = agent.clone();
            on_thread(channel.0, move |stream| agent.answer(*request, stream));
            return Ok(());
        }
        Request::Watch { mount, time } => match &guest.watch {
            Some(watch) => return watch.begin(channel, &mount, time),
            None => Err(Error::failed("this machine has no watch")),
        },
        Request::Listen => net::listen().and_then(|listener| {
            let port = listener.local_addr().context(|| "cannot find the socket's port")?.port();
            Ok((json!(port), Some(listener.into())))
        }),
        Request::Socket(kind) => net::socket(kind).map(|socket| (Value::Null, Some(socket))),
        Request::LookUp(name) => Ok((json!(net::look_up(&name)), None)),
        Request::Unrouted => Ok((json!(net::unrouted()), None)),
        Request::Finish => finish(guest).map(|changed| (json!(changed), None)),
        Request::Detach(end) => {
            guest.lease = Some(end);
            Ok((Value::Null, None))
        }
        Request::End => {
            guest.lease = Some(Timestamp::UNIX_EPOCH);
            Ok((Value::Null, None))
        }
    };
    match answer {
        Ok((value, file)) => channel.send(&Reply::Ok(value), file.as_ref().map(AsFd::as_fd).as_slice()),
        Err(error) => reply(&channel, Err::<(), _>(error)),
    }
}

/// What the user's writable mounts mean for a command.
fn guard_mounts(guest: &mut Guest, program: &mut Program) {
    let Some(guard) = &mut guest.setid else { return };
    guard.before_command(program.confined);
    if program.confined {
        program.filter = guard.filter.clone();
    }
    if program.user.is_some() && program.user == guest.layout.stand_in {
        program.ids = Some(Ids { uid: 0, gid: 0, groups: None });
    }
}

fn finish(guest: &Guest) -> Result<bool> {
    tmpl_sys::kill_all_others();
    if guest.layout.proxy {
        net::remove_proxy_settings()?;
    }
    guest.run.keep()?;
    mounts::has_changed_resolver(guest.layout.resolv_conf.as_deref())
}
