//! What runs in a guest. The first process starts the agent, and then becomes the guest's systemd or
//! stays to wait for orphans. The agent answers each stream of the serial port on a thread.

mod finish;
mod network;
mod root;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions, wait};
use serde::Serialize;
use tmpl_agent::guest::{Agent, on_thread};
use tmpl_agent::mux::Mux;
use tmpl_agent::{Failure, protocol};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::names_in;

use super::guest_protocol::{PORT, Request};
use super::initramfs::INIT;

pub const NAME: &str = "tmpl-agent";
const PAUSE: Duration = Duration::from_millis(10);

/// If this returns, the kernel panics and QEMU ends.
pub fn first_process() -> Result<()> {
    for (kind, folder) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        mount_new(kind, folder, kind, c"")?;
    }
    load_modules("/early")?;
    let mut agent = Command::new(INIT);
    let agent = agent.arg0(NAME).stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut agent = agent.context(|| "cannot start the agent")?;
    let mut word = [0];
    let told = agent.stdout.as_mut().is_some_and(|pipe| pipe.read_exact(&mut word).is_ok());
    if told && word == root::START_INIT {
        let doing = || format!("cannot start {}", root::SYSTEMD);
        std::os::unix::fs::chroot(format!("/proc/{}/root", agent.id())).context(doing)?;
        return Err(Command::new(root::SYSTEMD).env_clear().current_dir("/").exec()).context(doing);
    }
    let agent = Pid::from_child(&agent);
    while !wait(WaitOptions::empty()).is_ok_and(|ended| ended.is_some_and(|(pid, _)| pid == agent)) {}
    Err(Error::failed("the agent has ended"))
}

pub fn run() -> Result<()> {
    fs::write("/proc/self/oom_score_adj", "-1000").context(|| "cannot shield the agent")?;
    let agent = Agent::reaping(&["/proc/vmstat"]).context(|| "cannot start the agent")?;
    let state = Arc::new(State { agent, mounted: Default::default() });
    let port = open_port()?;
    let mux = Mux::new(port.try_clone().context(|| "cannot share the port")?);
    let accept = |stream| {
        let state = state.clone();
        on_thread(stream, move |stream| answer(stream, &state));
    };
    mux.serve(BufReader::with_capacity(1 << 16, Port(port)), Some(&accept)).context(|| "cannot hear the host")
}

struct State {
    agent: Arc<Agent>,
    mounted: std::sync::OnceLock<root::Mounted>,
}

fn answer(connection: UnixStream, state: &State) -> io::Result<()> {
    let stream = &connection;
    match protocol::receive(stream)? {
        Request::Agent(request) => state.agent.answer(request, connection),
        Request::Refresh(now, seed) => reply(stream, refresh(now, &seed)),
        Request::Boot(boot) => {
            reply(stream, root::boot(&boot, &state.agent).map(|mounted| _ = state.mounted.set(mounted)))
        }
        Request::Kernel(stamp) => reply(stream, finish::send_kernel(stream, &stamp)),
        Request::Finish(secrets, inputs) => {
            let mounted = state.mounted.get().ok_or_else(|| Error::failed("the guest has not booted"));
            reply(stream, mounted.and_then(|mounted| finish::finish(mounted, &secrets, &inputs)))
        }
        Request::Sync => {
            rustix::fs::sync();
            reply(stream, Ok(()))
        }
    }
}

fn reply(stream: &UnixStream, result: Result<impl Serialize>) -> io::Result<()> {
    protocol::reply(stream, result.map_err(Failure::from))
}

fn send_all(mut stream: &UnixStream, tag: u8, mut bytes: impl Read) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = bytes.read(&mut buffer)? {
        stream.write_all(&protocol::frame(tag, &buffer[..length]))?;
    }
    Ok(())
}

fn refresh(now: Timestamp, seed: &str) -> Result<String> {
    tmpl_sys::set_clock(now).context(|| "cannot set the guest's clock")?;
    let reseed = || {
        let mut pool = File::options().write(true).open("/dev/urandom")?;
        pool.write_all(seed.as_bytes()).and_then(|()| tmpl_sys::reseed(&pool, seed.len() * 4))
    };
    reseed().context(|| "cannot reseed the guest's randomness")?;
    Ok(rustix::system::uname().release().to_string_lossy().into_owned())
}

fn mount_new(source: &str, folder: &str, kind: &str, options: &std::ffi::CStr) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| Ok(mount(source, folder, kind, MountFlags::empty(), options)?))
        .context(|| format!("cannot mount {source} on {folder} in the guest"))
}

fn load_modules(folder: &str) -> Result<()> {
    for name in names_in(Path::new(folder))? {
        let load = |module| Ok(rustix::system::finit_module(module, c"", 0)?);
        File::open(Path::new(folder).join(name))
            .and_then(load)
            .context(|| "cannot load a module of the guest's kernel")?;
    }
    Ok(())
}

/// Waits for what the kernel makes in its own time. The host's timeout for the boot is the limit.
fn await_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let mut tries = 0;
    loop {
        if let Some(found) = look() {
            return found;
        }
        tries += 1;
        if tries == 500 {
            eprintln!("tmpl: still waiting for {what}");
        }
        thread::sleep(PAUSE);
    }
}

fn open_port() -> Result<File> {
    let ports = Path::new("/sys/class/virtio-ports");
    let ours = |port: &String| {
        fs::read_to_string(ports.join(port).join("name")).is_ok_and(|name| name.trim() == PORT)
    };
    let port = await_some("the virtio_console driver", || names_in(ports).ok()?.into_iter().find(ours));
    File::options().read(true).write(true).open(format!("/dev/{port}")).context(|| "cannot open the channel")
}

/// A port reads as ended while the host is not connected, as it may be for a moment after a restore.
struct Port(File);

impl Read for Port {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        await_some("the host", || Some(self.0.read(buffer)).filter(|read| !matches!(read, Ok(0))))
    }
}
