//! A container's first process. It serves the connections that its stdin and stdout carry, and ends with them,
//! that is with tmpl, or if it is detached, with its lease.

mod changed_files;
mod mount_table;
mod prepare_cache;
pub mod relay;
mod scan_file_system;
mod tunnel;

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::intercept::Interceptor;
use super::subcommands::MEMORY_EVENTS;
use super::{Agent, etc_files, join, on_thread, truncate_start_log};
use crate::container_protocol::{Request, Setup};
use crate::mux::Mux;
use crate::protocol::{self, Program, reply};
use crate::{Failure, FailureContext, Reply};
use tunnel::Tunnel;

struct Init {
    agent: Arc<Agent>,
    /// The end of the lease, and what to run then.
    ending: OnceLock<(SystemTime, Option<Program>)>,
    is_detached: AtomicBool,
    /// Tells that tmpl has gone, or has let go.
    left: mpsc::Sender<()>,
    tunnel: Tunnel,
}

pub fn run(input: File, output: File, interceptor: Option<Interceptor>) -> io::Result<()> {
    let agent = Agent::reaping(MEMORY_EVENTS)?;
    interceptor.into_iter().for_each(|interceptor| _ = agent.interceptor.set(interceptor));
    let (left, has_left) = mpsc::channel();
    let init = Arc::new(Init {
        agent,
        left,
        ending: OnceLock::new(),
        is_detached: false.into(),
        tunnel: Tunnel::default(),
    });
    let same = init.clone();
    thread::Builder::new().spawn(move || {
        // However the streams end, tmpl has gone.
        _ = Mux::new(output)
            .serve(BufReader::with_capacity(1 << 16, input), Some(&|stream| same.accept(stream)));
        same.left.send(())
    })?;
    has_left.recv().map_err(io::Error::other)?;
    let Some((end, last_command)) = init.ending.get() else { return Ok(()) };
    while let Some(left) =
        end.duration_since(SystemTime::now()).ok().filter(|_| init.is_detached.load(Ordering::SeqCst))
    {
        // A lease runs by the clock, which goes on while the host sleeps.
        thread::sleep(left.min(Duration::from_secs(60)));
    }
    init.agent.children.abandon();
    let Some(program) = last_command.clone() else { return Ok(()) };
    let (mut ours, theirs) = UnixStream::pair()?;
    on_thread(theirs, move |stream| init.agent.answer(protocol::Request::Exec(program), stream));
    io::copy(&mut ours, &mut io::sink()).map(drop)
}

impl Init {
    fn accept(self: &Arc<Self>, stream: UnixStream) {
        let init = self.clone();
        on_thread(stream, move |stream| match protocol::receive(&stream)? {
            Request::Prepare(setup) => reply(&stream, init.prepare(setup)),
            Request::Detach => {
                init.is_detached.store(true, Ordering::SeqCst);
                // The lease must end even if the daemon keeps the streams open, but not before tmpl has its answer.
                let told = reply(&stream, Ok(())).and_then(|()| io::copy(&mut &stream, &mut io::sink()));
                _ = init.left.send(());
                told.map(drop)
            }
            Request::Listen => reply(&stream, init.tunnel.listen()),
            Request::Accept => join(&stream, init.tunnel.accept()),
            Request::Dial { host, port } => {
                join(&stream, tunnel::dial(&host, port).map_err(|error| Failure::new(error.to_string())))
            }
            Request::Locate(targets) => reply(&stream, mount_table::locate(&targets)),
            Request::MoveAccount(order) => reply(&stream, mount_table::move_account(&order)),
            Request::FillCache { path, fallback } => {
                reply(&stream, prepare_cache::fill(&path, fallback.as_deref()))
            }
            Request::Finish { has_network } => reply(&stream, init.finish(has_network)),
            Request::Survey(since) => changed_files::send(since, &stream),
            Request::Touch(names) => reply(&stream, changed_files::touch(&names)),
            Request::Agent(request) => init.agent.answer(request, stream),
        });
    }

    fn prepare(self: &Arc<Self>, setup: Setup) -> Reply<String> {
        let sticky = |path| fs::set_permissions(path, Permissions::from_mode(0o1777));
        sticky("/tmp").doing(|| "cannot open /tmp to the guest's users")?;
        if !Path::new("/run/lock").is_dir() {
            fs::create_dir_all("/run/lock")
                .and_then(|()| sticky("/run/lock"))
                .doing(|| "cannot make /run/lock")?;
        }
        etc_files::furnish(&setup, self.agent.interceptor.get().is_some())
            .doing(|| "cannot give the guest its /etc/hosts and /etc/hostname")?;
        if !setup.is_step {
            truncate_start_log::keep_bounded().doing(|| "cannot start a thread")?;
        }
        if setup.lease_seconds > 0 && self.agent.interceptor.get().is_some() {
            relay::listen(self.agent.clone()).doing(|| "cannot listen for the fork's network")?;
        }
        // Where the host's sockets cannot be reached, tmpl comes through the daemon.
        if let Some(Ok(listener)) = setup.handover.as_deref().map(take_listener) {
            let init = self.clone();
            let serve = move || {
                for stream in listener.incoming() {
                    // It fails when descriptors or memory have run out, which may pass.
                    stream.map_or_else(
                        |_| thread::sleep(Duration::from_millis(10)),
                        |stream| init.accept(stream),
                    );
                }
            };
            thread::Builder::new().spawn(serve).doing(|| "cannot start a thread")?;
        }
        let end = SystemTime::now() + Duration::from_secs(setup.lease_seconds);
        self.ending.get_or_init(|| (end, setup.last_command));
        Ok(rustix::system::uname().release().to_string_lossy().into_owned())
    }

    fn finish(&self, has_network: bool) -> Reply<bool> {
        // Nothing may write from here on.
        self.agent.children.abandon();
        changed_files::clear_run()?;
        etc_files::keep_changes(has_network).doing(|| "cannot keep the step's /etc/hosts and /etc/hostname")
    }
}

fn take_listener(handover: &str) -> io::Result<UnixListener> {
    let stream = UnixStream::connect(handover)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let listener = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    listener.map(UnixListener::from).ok_or(io::ErrorKind::UnexpectedEof.into())
}
