//! Helper processes: this binary, run again for work that needs other namespaces or must outlive a kill.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, waitpid};
use serde::Serialize;
use tmpl_agent::Failure;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::wait::LONGEST_WORK;

use super::channel::{Channel, readable, silent};
use super::id_mapping::IdMap;
use super::network::proxy;
use super::protocol::Role;
use super::{apparmor, init, pack_layer, pasta, unpack_layer, userns_file_ops, watch};

pub const NAME: &CStr = c"tmpl-helper";

/// A running helper. Dropping it kills it.
pub struct Helper {
    pub pid: Pid,
    pub channel: Channel,
    /// Absent once the process has been waited for.
    running: Option<OwnedFd>,
}

impl Helper {
    /// Starts a helper in new `namespaces`, and in a user namespace too if there is a map for one.
    pub fn start(namespaces: c_int, map: Option<&IdMap>) -> Result<Self> {
        Self::start_with(namespaces, map, &[])
    }

    /// Its environment has these of the host's variables, and no others.
    pub fn start_with(namespaces: c_int, map: Option<&IdMap>, variables: &[&str]) -> Result<Self> {
        let doing = || "cannot start a helper process";
        let pair = |name: &&str| {
            CString::new([name.as_bytes(), b"=", std::env::var_os(name)?.as_bytes()].concat()).ok()
        };
        let (ours, theirs) = UnixStream::pair().context(doing)?;
        let null = File::options().write(true).open("/dev/null").context(doing)?;
        let binary =
            std::env::current_exe().ok().and_then(|path| CString::new(path.into_os_string().into_vec()).ok());
        let pid = tmpl_sys::launch(&tmpl_sys::Launch {
            namespaces: namespaces | map.map_or(0, |_| libc::CLONE_NEWUSER),
            binary: binary.as_deref(),
            name: NAME,
            environment: &variables.iter().filter_map(pair).collect::<Vec<_>>(),
            socket: theirs.as_fd(),
            other_end: ours.as_fd(),
            null: null.as_fd(),
        })
        .map_err(|error| match error.raw_os_error() {
            Some(libc::EACCES) if map.is_some() && apparmor::is_restricting() => apparmor::restriction(),
            _ => {
                Error::failed(format!("cannot make namespaces: {error}")).hint(permission_hint(map.is_some()))
            }
        })?;
        let running =
            Some(pidfd_open(pid, PidfdFlags::empty()).context(|| "tmpl needs Linux 5.12 or later")?);
        let helper = Self { pid, channel: Channel(ours), running };
        map.map_or(Ok(()), |map| apparmor::refuse_restricted(pid).and_then(|()| map.apply(pid)))?;
        (&helper.channel.0).write_all(b"\n").context(doing)?;
        Ok(helper)
    }

    /// Returns once it has ended. For an init, so has every other process and mount of its machine.
    pub async fn wait(&mut self) -> Result<()> {
        if let Some(running) = &self.running {
            let ended =
                async { readable(running.as_fd()).await.context(|| "cannot wait for a helper process") };
            within(LONGEST_WORK, ended, silent).await?;
            self.running = None;
            waitpid(Some(self.pid), WaitOptions::empty()).context(|| "cannot wait for a helper process")?;
        }
        Ok(())
    }

    /// Leaves it running.
    pub fn let_go(mut self) {
        self.running = None;
    }

    pub fn kill(&self) -> Result<()> {
        if self.running.is_some() {
            kill_process(self.pid, Signal::KILL).context(|| "cannot end a helper process")?;
        }
        Ok(())
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // It is our own unreaped child, so neither call can fail but by a signal, which leaves only a zombie.
        if self.running.is_some() && kill_process(self.pid, Signal::KILL).is_ok() {
            _ = waitpid(Some(self.pid), WaitOptions::empty());
        }
    }
}

pub fn permission_hint(rootless: bool) -> &'static str {
    if rootless {
        "user namespaces must be allowed: check `sysctl user.max_user_namespaces`; a container must be privileged"
    } else {
        "root needs CAP_SYS_ADMIN for this; a container must be privileged"
    }
}

/// If this process was started as a helper, does that work and returns how to exit.
pub fn become_helper_if_asked() -> Option<ExitCode> {
    (std::env::args_os().next()?.as_bytes() == NAME.to_bytes()).then(|| match serve() {
        Ok(()) => ExitCode::SUCCESS,
        // Only the socket can fail here, so there is nobody to tell.
        Err(_) => ExitCode::FAILURE,
    })
}

fn serve() -> io::Result<()> {
    rustix::thread::set_name(NAME)?;
    let channel = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
    let Some((role, files)) = channel.receive()? else {
        return Ok(());
    };
    match role {
        Role::Init(network) => init::run(&channel, network),
        Role::Remove(path) => reply(&channel, userns_file_ops::remove_here(&path)),
        Role::Copy(from, to) => reply(&channel, userns_file_ops::copy_here(&from, &to)),
        Role::Measure(path) => reply(&channel, tmpl_base::fs::bytes_below(&path)),
        Role::LayerChecksum(path, read) => reply(&channel, crate::store::checksum_of(&path, |_| true, read)),
        Role::Seek(path, secrets) => reply(&channel, userns_file_ops::seek_here(&path, &secrets)),
        Role::Links(path, inputs) => reply(&channel, userns_file_ops::links_here(&path, &inputs).flatten()),
        Role::Pack(stack, user_xattr) => reply(&channel, pack_layer::pack(&stack, user_xattr, files)),
        Role::Unpack(root, user_xattr) => reply(&channel, unpack_layer::layer(&root, user_xattr, files)),
        Role::Tether(argv) => reply(&channel, pasta::tether(&argv, files)),
        Role::Emulator(emulator) => emulator.serve(&channel, &files),
        Role::Watch(order) => watch::helper::serve(&channel, &order, files),
        Role::Proxy(folder) => reply(&channel, proxy::serve(folder, files)),
    }
}

pub fn reply(channel: &Channel, result: Result<impl Serialize, Error>) -> io::Result<()> {
    channel.send(&result.map_err(Failure::from), &[])
}
