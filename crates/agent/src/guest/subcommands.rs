//! The agent as a program of its own: `init` is a container's first process, and `serve` and `spool` answer one request.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::{FileType, fchown, fstat};
use rustix::process::{DumpableBehavior, Uid, set_dumpable_behavior};

use super::intercept::{Interceptor, give_up_net_admin};
use super::{Agent, container_init, forks_without_agent, serve_via_files};
use crate::container_protocol::{INIT_INTERCEPTED, RELAY};
use crate::file_transport::DISK_FULL;
use crate::protocol;

pub(super) const MEMORY_EVENTS: &[&str] =
    &["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
/// The one below `nobody`, which no distribution gives to an account.
const UNUSED_UID: u32 = 65533;
/// For a caller to hang up, which it does at once unless its answer was cut short.
const LINGER: Duration = Duration::from_secs(10);

pub fn main() -> ExitCode {
    // A command without capabilities can then not kill it, even as root: gVisor does not shield a first process.
    // A small user namespace lacks that id.
    let unused = Uid::from_raw(UNUSED_UID);
    _ = rustix::thread::set_thread_res_uid(unused, Uid::ROOT, unused);
    let ran = take_stdio().and_then(|(input, output)| run(input, output));
    ran.map_or_else(
        |error| {
            // Its disk may be full.
            _ = writeln!(io::stderr(), "tmpl-agent: {error}");
            ExitCode::from(if error.kind() == io::ErrorKind::StorageFull { DISK_FULL } else { 1 })
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(input: File, output: File) -> io::Result<()> {
    let verb = std::env::args().nth(1).unwrap_or_default();
    let interceptor = (verb == INIT_INTERCEPTED).then(|| Interceptor::start(|| Ok(()))).transpose()?;
    // A container has it only for the interceptor's sake.
    if ["serve", INIT_INTERCEPTED, RELAY].contains(&verb.as_str()) {
        give_up_net_admin()?;
    }
    match verb.as_str() {
        "init" | INIT_INTERCEPTED => container_init::run(input, output, interceptor),
        "serve" => serve(input, output),
        RELAY => relay(input, output),
        "serve-in-child" => forks_without_agent::serve_in_child(input, output),
        "probe-setgid" => forks_without_agent::probe_setgid(),
        "spool" => serve_via_files::run(std::env::args().skip(2), input, output),
        _ => Err(io::Error::other("only tmpl starts this program")),
    }
}

fn take_stdio() -> io::Result<(File, File)> {
    // The guest's root must not read the agent's memory, which holds secrets, or reach its streams.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // gVisor does not keep it from `/proc/PID/fd`, and goes by a pipe's owner. Elsewhere this may fail, and need not work.
    for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        if fstat(stream).is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == FileType::Fifo) {
            _ = fchown(stream, Some(Uid::from_raw(UNUSED_UID)), None);
        }
    }
    let taken =
        (io::stdin().as_fd().try_clone_to_owned()?.into(), io::stdout().as_fd().try_clone_to_owned()?.into());
    let null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?;
    Ok(taken)
}

fn serve(mut input: File, output: File) -> io::Result<()> {
    let request = protocol::receive(&mut input)?;
    let agent = Agent::reaping(MEMORY_EVENTS)?;
    let (near, far) = UnixStream::pair()?;
    let inward = near.try_clone()?;
    // Only its end tells that a port's server is done.
    let (lingers, (tell, hung_up)) = (!matches!(request, protocol::Request::Connect(_)), mpsc::channel());
    thread::Builder::new().spawn(move || {
        // These fail once the answer has ended, and what comes after that is dropped.
        _ = carry(&input, &inward).and(inward.shutdown(Shutdown::Write));
        tell.send(carry(&input, io::sink()))
    })?;
    thread::Builder::new().spawn(move || agent.answer(request, far))?;
    if carry(&near, output).is_err() {
        // The caller has gone, or input was left unread. The answer's end shows that a command is dead, or a copy undone.
        near.shutdown(Shutdown::Write)?;
        _ = carry(&near, io::sink());
    }
    if lingers {
        // Podman drops the output that is on its way when it cannot pass on some input. So the caller hangs up first.
        _ = hung_up.recv_timeout(LINGER);
    }
    Ok(())
}

fn relay(input: File, output: File) -> io::Result<()> {
    let init = container_init::relay::connect()?;
    let inward = init.try_clone()?;
    thread::Builder::new().spawn(move || carry(&input, &inward).and(inward.shutdown(Shutdown::Both)))?;
    carry(&init, output)
}

/// Not `io::copy`, whose splice would hold a pipe's lock while it waits.
fn carry(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
