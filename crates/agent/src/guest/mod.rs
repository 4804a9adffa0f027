//! The agent's side of a connection. It runs as root in the guest, so no path or link can lead to the host.

mod children;
mod container_init;
mod etc_files;
mod exec;
mod forks_without_agent;
pub mod intercept;
pub mod netlink;
mod orphans;
mod relay;
mod serve_via_files;
mod spawn;
#[allow(dead_code, reason = "only `main.rs` starts it")]
pub mod subcommands;
pub mod truncate_start_log;
pub mod trust;
mod users;

use std::io::BufReader;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io, thread};

use rustix::fs::Mode;
use rustix::thread::CapabilitySet;

use crate::files::{self, Receiver, Sender, Side, unpack};
use crate::protocol::{Destination, Request, reply};
use crate::{Failure, FailureContext, Reply};
use intercept::Interceptor;

pub use children::Children;
pub use spawn::bound_capabilities;
pub use users::{look_up, read_plain};

pub struct Agent {
    pub children: Children,
    /// Set in a machine whose only way out is the gateway.
    pub interceptor: OnceLock<Interceptor>,
    /// Files of which one may count the kernel's out-of-memory kills.
    memory_events: &'static [&'static str],
}

impl Agent {
    /// Before the process has other threads. Something must then call `children.reap`.
    pub fn new(memory_events: &'static [&'static str]) -> io::Result<Arc<Self>> {
        rustix::process::umask(Mode::from_raw_mode(0o022));
        Ok(Arc::new(Self { children: Children::adopt()?, interceptor: OnceLock::new(), memory_events }))
    }

    /// The same, with a thread that reaps.
    pub fn reaping(memory_events: &'static [&'static str]) -> io::Result<Arc<Self>> {
        let agent = Self::new(memory_events)?;
        let same = agent.clone();
        thread::Builder::new().spawn(move || while same.children.reap().is_ok() {}).map(|_| agent)
    }

    /// An error is the connection's, so there is nobody to tell.
    pub fn answer(&self, request: Request, stream: UnixStream) -> io::Result<()> {
        match request {
            Request::Exec(program) => exec::run(self, &program, stream),
            Request::Unpack(folder) => {
                apart(&stream, || reply(&stream, unpack::unpack(&stream, folder.as_ref())))
            }
            Request::Copy(destination) => apart(&stream, || reply(&stream, copy(&stream, &destination))),
            Request::Read(path) => apart(&stream, || {
                // The failure has been sent.
                _ = Sender::send(&stream, |out| files::read_tree(path.as_ref(), Side::Guest, out));
                Ok(())
            }),
            Request::MakeFolder(path) => apart(&stream, || {
                reply(&stream, fs::create_dir_all(&path).doing(|| format!("cannot make {path} in the guest")))
            }),
            Request::Connect(port) => join(&stream, connect(port)),
            Request::Intercepted => match self.interceptor.get() {
                Some(interceptor) => interceptor.hand_over(&stream),
                None => reply(&stream, Err::<(), _>(Failure::new("this machine has no gateway"))),
            },
            Request::Trust(trust) => apart(&stream, || trust::serve(&stream, trust)),
            Request::Relay(relay) => apart(&stream, || relay::serve(&stream, relay)),
            Request::Boot(id) => reply(&stream, boot(&id).doing(|| "cannot start the fork")),
        }
    }

    fn memory_kills(&self) -> u64 {
        self.memory_events.iter().map(|path| memory_kills(path.as_ref())).sum()
    }
}

/// Gives a connection a thread, or tells its caller that there is none to be had.
pub fn on_thread(stream: UnixStream, work: impl FnOnce(UnixStream) -> io::Result<()> + Send + 'static) {
    let spawned = stream.try_clone().and_then(|same| thread::Builder::new().spawn(move || work(same)));
    if let Err(error) = spawned {
        // Its caller may have gone.
        _ = reply(&stream, Err::<(), _>(cannot_fork(&error)));
    }
}

fn cannot_fork(error: &io::Error) -> Failure {
    Failure::new(format!("the guest cannot start another process: {error}"))
        .hint("it has reached its limit of processes or of memory; wait for some to end, or start a new fork")
}

/// The count in a cgroup's file or in `/proc/vmstat`. None if it is not there.
pub fn memory_kills(path: &Path) -> u64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

/// Files are handled in a process that has only the connection open. The guest may lay a link to
/// `/proc/self/fd`, where the agent has what belongs to the host and to other callers.
fn apart(stream: &UnixStream, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let forked = tmpl_sys::in_child(stream, || {
        // `access` goes by the real uid, which a container's agent has given up.
        rustix::thread::set_thread_res_uid(rustix::process::geteuid(), None, None)?;
        let mut own = rustix::thread::capabilities(None)?;
        own.effective.remove(CapabilitySet::SYS_PTRACE);
        rustix::thread::set_capabilities(None, own)?;
        work()
    });
    forked.or_else(|error| reply(stream, Err::<(), _>(cannot_fork(&error))))
}

fn copy(stream: &UnixStream, Destination { path, name, umask, owner }: &Destination) -> Reply<Vec<String>> {
    rustix::process::umask(Mode::from_raw_mode(*umask));
    let owner = owner.as_deref().map(users::look_up).transpose()?.map(|account| (account.uid, account.gid));
    let mut records = Receiver::new(stream);
    files::copy(&mut records, (path.as_ref(), name), Side::Guest, owner).map(|()| records.warnings)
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

fn connect(port: u16) -> Reply<TcpStream> {
    let attempt =
        |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), Duration::from_secs(2));
    let connected = attempt(Ipv4Addr::LOCALHOST.into())
        .or_else(|error| attempt(Ipv6Addr::LOCALHOST.into()).map_err(|_| error));
    connected.doing(|| format!("nothing answers on the guest's port {port}"))
}

/// Answers, and then makes the connection one to `server`.
fn join(stream: &UnixStream, server: Reply<TcpStream>) -> io::Result<()> {
    match server {
        Ok(server) => reply(stream, Ok(())).and_then(|()| splice(stream, &server)),
        Err(failure) => reply(stream, Err::<(), _>(failure)),
    }
}

fn splice(stream: &UnixStream, server: &TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    // Whichever way a direction ends, its reader must hear of it.
    thread::scope(|scope| {
        let inward = || {
            io::copy(&mut BufReader::with_capacity(1 << 17, stream), &mut &*server)
                .and(server.shutdown(Shutdown::Write))
        };
        thread::Builder::new().spawn_scoped(scope, inward)?;
        io::copy(&mut &*server, &mut &*stream).and(stream.shutdown(Shutdown::Write))
    })
}
