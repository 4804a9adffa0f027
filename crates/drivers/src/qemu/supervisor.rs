//! The process that owns one QEMU: this binary, run again. It joins those who connect to the machine's
//! socket to the guest's channel, and ends QEMU when tmpl has gone, the lease is over, or the guest is lost.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tmpl_agent::mux::Mux;
use tmpl_agent::protocol;
use tmpl_base::error::Error;
use tmpl_linux::local::shared::{Channel as Control, reply};

use super::guest_protocol::Request;
use super::loopback_filter::Firewall;
use super::process::STREAMS;

pub const NAME: &str = "tmpl-supervisor";
/// Files in the machine's folder: why it ended, and what QEMU itself said.
pub const ENDING: &str = "ending.json";
pub const COMPLAINTS: &str = "qemu.log";
const TICK: Duration = Duration::from_secs(1);

/// The first message. With a socket for streams, a socket to which a connection means "end", and locks to hold.
#[derive(Serialize, Deserialize)]
pub struct QemuCommand {
    pub program: PathBuf,
    /// They take the channel from descriptor 0, and the monitor from 1.
    pub arguments: Vec<String>,
    /// Whether they have the netdev that `Firewall` guards.
    pub network: bool,
    /// How many seconds a guest that has spoken may be silent.
    pub silence_timeout: u64,
}

#[derive(Serialize, Deserialize)]
pub enum SupervisorRequest {
    /// A QMP command, answered with its result. A guest that is stopped is no longer expected to speak.
    Monitor(Value),
    /// Live on without tmpl, until this time.
    Detach(Timestamp),
    /// With a listener on the host's loopback, which the guest may then reach.
    Admit,
}

#[derive(Serialize, Deserialize)]
pub enum Ending {
    Asked,
    Exited(i32),
    Killed(i32),
    Silent(u64),
    /// A disk of the host could not be read or written, for this reason.
    Disk {
        full: bool,
        reason: String,
    },
    Broken(String),
}

enum Event {
    End(Ending),
    /// QEMU has closed its sockets.
    Closed,
    Stopped,
    Detached(Timestamp),
    Orphaned,
}

/// Its working folder is the machine's.
pub fn run() -> io::Result<()> {
    // Ctrl-C is for tmpl, which then ends its machines in order.
    setsid()?;
    let control = Arc::new(Control(io::stdin().as_fd().try_clone_to_owned()?.into()));
    let Some((qemu_command, mut files)) = control.receive::<QemuCommand>()? else { return Ok(()) };
    let sockets = [files.remove(0), files.remove(0)].map(UnixListener::from);

    let ((port, their_port), (monitor, their_monitor)) = (UnixStream::pair()?, UnixStream::pair()?);
    let mut command = Command::new(&qemu_command.program);
    command
        .args(&qemu_command.arguments)
        .stdin(OwnedFd::from(their_port))
        .stdout(OwnedFd::from(their_monitor));
    command.stderr(File::create(COMPLAINTS)?);
    tmpl_sys::before_exec(&mut command, || Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    let (firewall, their_ends) =
        qemu_command.network.then(|| Firewall::attach(&mut command)).transpose()?.unzip();
    let spawned = command.spawn();
    drop((command, their_ends));
    let ending = match spawned {
        Ok(mut qemu) => {
            let watched = connect(&control, port, monitor, sockets, firewall.map(Arc::new)).and_then(
                |(channel, events)| watch(&mut qemu, &channel, &events, qemu_command.silence_timeout),
            );
            qemu.kill().and_then(|()| qemu.wait())?;
            watched
        }
        Err(error) => Err(error),
    };
    let ending = ending.unwrap_or_else(|error| Ending::Broken(error.to_string()));
    // The file has its space already, since the disk may be full by now.
    File::options().write(true).open(ENDING)?.write_all(&serde_json::to_vec(&ending)?)
}

/// Makes the file in which the ending will be written.
pub fn reserve(folder: &std::path::Path) -> io::Result<()> {
    fs::write(folder.join(ENDING), [b' '; 1024])
}

type Speaker = Box<dyn FnOnce(&mpsc::Sender<Event>) -> io::Result<Event> + Send>;

/// Starts a thread for each thing that can speak. They end with the process.
fn connect(
    control: &Arc<Control>,
    port: UnixStream,
    monitor: UnixStream,
    [streams, end]: [UnixListener; 2],
    firewall: Option<Arc<Firewall>>,
) -> io::Result<(Arc<Mux>, mpsc::Receiver<Event>)> {
    let channel = Mux::new(OwnedFd::from(port.try_clone()?).into());
    let (tell, events) = mpsc::channel();
    let spawn = |work: Speaker| {
        let tell = tell.clone();
        thread::Builder::new().spawn(move || {
            let event = work(&tell).unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                    Event::Closed
                }
                _ => Event::End(Ending::Broken(error.to_string())),
            });
            tell.send(event)
        })
    };
    let [reader, pinger, opener] = [(); 3].map(|()| channel.clone());
    spawn(Box::new(move |_| reader.serve(BufReader::new(port), None).map(|()| Event::Closed)))?;
    spawn(Box::new(move |_| {
        loop {
            thread::sleep(TICK);
            pinger.ping()?;
        }
    }))?;
    spawn(Box::new(move |_| {
        // A guest that was restored may remember the numbers of another supervisor.
        let mut number = getrandom::u32().map_err(io::Error::other)?;
        loop {
            number = number.wrapping_add(1);
            opener.open(number, streams.accept()?.0)?;
        }
    }))?;
    spawn(Box::new(move |_| end.accept().map(|_| Event::End(Ending::Asked))))?;
    if let Some(firewall) = firewall.clone() {
        spawn(Box::new(move |_| firewall.serve().map(|()| Event::Closed)))?;
    }
    let (orders, answers, commands) = (control.clone(), control.clone(), monitor.try_clone()?);
    spawn(Box::new(move |tell| obey(&orders, commands, firewall.as_deref(), tell)))?;
    spawn(Box::new(move |_| hear_monitor(monitor, &answers)))?;
    Ok((channel, events))
}

fn obey(
    control: &Control,
    mut monitor: UnixStream,
    firewall: Option<&Firewall>,
    tell: &mpsc::Sender<Event>,
) -> io::Result<Event> {
    monitor.write_all(br#"{"execute": "qmp_capabilities", "id": 0}"#)?;
    let tell = |event| tell.send(event).map_err(|_| io::ErrorKind::BrokenPipe);
    while let Some((ask_supervisor, mut files)) = control.receive()? {
        match ask_supervisor {
            SupervisorRequest::Monitor(command) => {
                if command["execute"] == "stop" {
                    tell(Event::Stopped)?;
                }
                monitor.write_all(command.to_string().as_bytes())?;
            }
            SupervisorRequest::Detach(end) => {
                tell(Event::Detached(end))?;
                reply(control, Ok(Value::Null))?;
            }
            SupervisorRequest::Admit => {
                firewall
                    .zip(files.pop())
                    .map_or(Ok(()), |(firewall, listener)| firewall.admit(listener.into()))?;
                reply(control, Ok(Value::Null))?;
            }
        }
    }
    Ok(Event::Orphaned)
}

fn hear_monitor(monitor: UnixStream, control: &Control) -> io::Result<Event> {
    for line in BufReader::new(monitor).lines() {
        let said: Value = serde_json::from_str(&line?)?;
        if said["event"] == "BLOCK_IO_ERROR" {
            let reason = said["data"]["reason"].as_str().unwrap_or_default().to_owned();
            return Ok(Event::End(Ending::Disk { full: said["data"]["nospace"] == true, reason }));
        }
        match (said.get("id"), said.get("return"), said["error"]["desc"].as_str()) {
            (None, Some(result), _) => reply(control, Ok(result))?,
            (None, _, Some(why)) => {
                reply(control, Err::<(), _>(Error::failed(format!("QEMU refused: {why}"))))?
            }
            _ => {}
        }
    }
    Ok(Event::Closed)
}

fn watch(
    qemu: &mut Child,
    channel: &Mux,
    events: &mpsc::Receiver<Event>,
    timeout: u64,
) -> io::Result<Ending> {
    let (mut lease, mut stopped, mut closed) = (None, false, false);
    // Counted in ticks, so that a host that sleeps or stalls does not count against the guest.
    let mut silence: Option<u64> = None;
    loop {
        match events.recv_timeout(if closed { TICK / 100 } else { TICK }) {
            Ok(Event::End(ending)) => return Ok(ending),
            Ok(Event::Orphaned) if lease.is_none() => return Ok(Ending::Asked),
            Ok(Event::Orphaned) => {}
            Ok(Event::Closed) => closed = true,
            Ok(Event::Stopped) => stopped = true,
            Ok(Event::Detached(end)) => lease = Some(end),
            Err(_) => silence = if channel.heard() { Some(0) } else { silence.map(|ticks| ticks + 1) },
        }
        if let Some(status) = qemu.try_wait()? {
            return Ok(status.code().map_or(Ending::Killed(status.signal().unwrap_or(0)), Ending::Exited));
        }
        if lease.is_some_and(|end| end <= Timestamp::now()) {
            // A guest that does not answer ends all the same, and nobody is there to tell.
            _ = flush(Duration::from_secs(timeout));
            return Ok(Ending::Asked);
        }
        if !stopped && !closed && silence.is_some_and(|ticks| ticks >= timeout) {
            return Ok(Ending::Silent(timeout));
        }
    }
}

/// Has the guest write out what its caches still lack.
fn flush(timeout: Duration) -> io::Result<Value> {
    let mut stream = UnixStream::connect(STREAMS)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(&protocol::message(&Request::Sync)?)?;
    protocol::receive(stream)
}
