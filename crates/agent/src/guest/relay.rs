//! The gateway's end in a guest that no connection leads from to tmpl, as on boat. For one job, it lends the trust, catches
//! the connections of a network namespace, and hands them to a program of tmpl's that runs outside it.
//!
//! That program ends TLS, which would take a C compiler to build in here. It starts with the first connection.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg,
    socketpair,
};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::intercept::{DNS_PORT, Interceptor, remove_route};
use super::trust::Trusting;
use crate::gateway_protocol::{GATEWAY, Outbound, Relay};
use crate::mux::locked;
use crate::protocol::{DATA, frame, read_frame, reply};
use crate::{Failure, FailureContext, Reply};

const PYTHON: &str = "/usr/bin/python3";
/// The program is no argument, which a job's `pkill -f` would match.
const ARGUMENTS: [&str; 3] = ["-IBS", "-c", "import os; exec(os.environ['PROGRAM'])"];
/// For the program to say what it has seen of the job's last connections.
const LAST_WORDS: Duration = Duration::from_secs(5);

struct Program {
    child: Mutex<Child>,
    /// Its stdin. Each packet is an `Outbound`, with the descriptor of a TCP connection.
    connections: OwnedFd,
    /// Its stdout, which carries frames both ways.
    frames: UnixStream,
    /// It closes once all of those have been passed on.
    drained: Mutex<mpsc::Receiver<()>>,
}

/// In a process of its own, so that no interceptor outlasts its job.
pub(super) fn serve(stream: &UnixStream, Relay { trust, namespace, program }: Relay) -> io::Result<()> {
    tmpl_sys::block_signals();
    // Otherwise a socket would have the number of one of the program's standard streams.
    let _standard = [File::open("/dev/null")?, File::open("/dev/null")?, File::open("/dev/null")?];
    let interceptor = match inside(&namespace, intercept).doing(|| "cannot catch the step's connections") {
        Ok(interceptor) => interceptor,
        Err(failure) => return reply(stream, Err::<(), _>(failure)),
    };
    let ended = Trusting::begin(trust).and_then(|trusting| {
        let told = reply(stream, Ok(trusting.bundle)).map_err(Failure::of_connection);
        let carried = told.and_then(|()| carry(stream, interceptor, program));
        trusting.end().and(carried)
    });
    // With the route, a later job that has no network would wait for each connection to time out.
    reply(stream, ended.and(inside(&namespace, remove_route).doing(|| "cannot remove the gateway's route")))
}

/// The threads that `work` starts are in that namespace too.
fn inside<T: Send>(namespace: &str, work: fn() -> io::Result<T>) -> io::Result<T> {
    let namespace = File::open(namespace)?;
    let enter = || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || enter().map(|()| work())?)?;
        thread.join().map_err(|_| io::Error::other("a thread failed"))?
    })
}

fn intercept() -> io::Result<Interceptor> {
    let interceptor = Interceptor::start(|| Ok(()))?;
    // The interceptor sees nothing that is sent to the loopback, where systemd-resolved is, and where a resolver asks
    // if it has no other server.
    let settings = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let named = settings.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    let mut servers: Vec<IpAddr> = named.collect();
    servers.extend(servers.is_empty().then_some(IpAddr::from(Ipv4Addr::LOCALHOST)));
    // An address that is taken has a server of the template's.
    let stubs =
        servers.into_iter().filter(IpAddr::is_loopback).flat_map(|it| UdpSocket::bind((it, DNS_PORT)));
    for stub in stubs {
        thread::Builder::new().spawn(move || forward_questions(&stub))?;
    }
    Ok(interceptor)
}

fn forward_questions(stub: &UdpSocket) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        let (length, client) = stub.recv_from(&mut buffer)?;
        let mut forward = |client: SocketAddr| {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.set_read_timeout(Some(Duration::from_secs(1)))?;
            socket.send_to(&buffer[..length], (GATEWAY, DNS_PORT))?;
            let length = socket.recv(&mut buffer)?;
            stub.send_to(&buffer[..length], client)
        };
        // A resolver asks again.
        _ = forward(client);
    }
}

/// Until tmpl sends a message or hangs up, or the program fails.
fn carry(stream: &UnixStream, interceptor: Interceptor, text: String) -> Reply<()> {
    let program = Arc::new(OnceLock::<io::Result<Option<Program>>>::new());
    let (same, to_tmpl) = (program.clone(), stream.try_clone().map_err(Failure::of_connection)?);
    let hand_over = move || {
        while let Ok((outbound, connection)) = interceptor.next() {
            match same.get_or_init(|| Program::start(&text, &to_tmpl).map(Some)) {
                Ok(Some(program)) if program.hand_over(&outbound, connection).is_ok() => {}
                _ => break,
            }
        }
        to_tmpl.shutdown(Shutdown::Read)
    };
    thread::Builder::new().spawn(hand_over).doing(|| "cannot start the gateway's relay")?;
    let was_told = loop {
        match (read_frame(stream), program.get()) {
            // If it has ended, this loop is about to.
            (Ok((DATA, body)), Some(Ok(Some(program)))) => {
                _ = (&program.frames).write_all(&frame(DATA, &body))
            }
            (read, _) => break read.is_ok(),
        }
    };
    let why = match program.get_or_init(|| Ok(None)).as_ref().map(|it| it.as_ref().map(Program::stop)) {
        Ok(None | Some(Ok(_))) if was_told => return Ok(()),
        Ok(None) => "tmpl hung up".into(),
        Ok(Some(Ok(status))) => format!("{PYTHON} ended too soon ({status})"),
        Ok(Some(Err(error))) => format!("cannot stop {PYTHON}: {error}"),
        Err(error) => format!("cannot run {PYTHON}: {error}"),
    };
    Err(Failure::new(format!("the gateway's relay in the sandbox failed: {why}"))
        .hint("it needs Python 3 with its `ssl` module; or give the step `network = true`"))
}

impl Program {
    fn start(text: &str, to_tmpl: &UnixStream) -> io::Result<Self> {
        let (connections, stdin) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let ((frames, stdout), (draining, drained)) = (UnixStream::pair()?, mpsc::channel());
        let (from_program, mut to_tmpl) = (frames.try_clone()?, to_tmpl.try_clone()?);
        let mut command = Command::new(PYTHON);
        command.args(ARGUMENTS).env_clear().env("PROGRAM", text).current_dir("/");
        // boat keeps what is printed, and a traceback may quote an address.
        let child = command.stdin(stdin).stdout(OwnedFd::from(stdout)).stderr(Stdio::null()).spawn()?;
        thread::Builder::new().spawn(move || {
            let _draining = draining;
            while let Ok((_, body)) = read_frame(&from_program) {
                to_tmpl.write_all(&frame(DATA, &body))?;
            }
            to_tmpl.shutdown(Shutdown::Read)
        })?;
        Ok(Self { child: child.into(), connections, frames, drained: drained.into() })
    }

    fn hand_over(&self, outbound: &Outbound, connection: Option<TcpStream>) -> io::Result<()> {
        let descriptors = Vec::from_iter(connection.as_ref().map(AsFd::as_fd));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let packet = serde_json::to_vec(outbound)?;
        Ok(sendmsg(&self.connections, &[IoSlice::new(&packet)], &mut control, SendFlags::NOSIGNAL)
            .map(drop)?)
    }

    fn stop(&self) -> io::Result<std::process::ExitStatus> {
        let (mut child, drained) = (locked(&self.child), locked(&self.drained));
        rustix::net::shutdown(&self.connections, rustix::net::Shutdown::Write)?;
        // Nothing is ever sent: these wait for the channel to close.
        _ = drained.recv_timeout(LAST_WORDS);
        let status = child.kill().and_then(|()| child.wait())?;
        _ = drained.recv();
        Ok(status)
    }
}
