//! A running machine, seen from outside, and its end.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::{Failure, protocol};
use tmpl_backend::agent_client::{self, AgentLink, Reading, Writing};
use tmpl_backend::machine_abilities::{Abilities, HostProxy, ProxyListener, Watch};
use tmpl_backend::outbound_dialer::Route;
use tmpl_backend::{Command, Exit, ForkInfo, Io, Machine, SaveOptions, Stream, UploadTarget, WatchMethod};
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::if_present;
use tmpl_model::receipt::{Isolation, SnapshotId};

use super::channel::Channel;
use super::forks::Detached;
use super::helper::Helper;
use super::init::setuid_guard;
use super::network::outbound_dialer::GuestDialer;
use super::network::proxy::Proxy;
use super::protocol::Request;
use super::start::mountpoints;
use super::{Store, cgroup, emulator, userns_file_ops};
use crate::socket::at_socket;
use crate::store::{LayerStore, WorkFolder, forks};

/// The init's, in the machine's folder.
pub const SOCKET: &str = "socket";

pub struct Sandbox {
    pub store: Rc<Store>,
    pub work_folder: WorkFolder,
    pub parent: Option<SnapshotId>,
    /// Absent if another run of tmpl started it.
    pub init: Option<Helper>,
    /// Runs pasta or the proxy.
    pub uplink: Option<Helper>,
    pub proxy: Option<Proxy>,
    /// Whether the init has writable mounts to clear of setuid files, and so must not be killed.
    pub guards_mounts: bool,
    /// As in the `Layout`.
    pub stand_in: Option<String>,
    pub memory_events: Option<PathBuf>,
    pub isolation: Isolation,
    pub fork_info: Option<ForkInfo>,
    pub watch: Option<WatchMethod>,
    has_agent: bool,
}

impl Sandbox {
    pub fn new(store: Rc<Store>, work_folder: WorkFolder) -> Self {
        Self {
            store,
            work_folder,
            parent: None,
            init: None,
            uplink: None,
            proxy: None,
            guards_mounts: false,
            stand_in: None,
            memory_events: None,
            isolation: Isolation::default(),
            fork_info: None,
            watch: None,
            has_agent: true,
        }
    }

    pub fn attached(store: Rc<Store>, work_folder: WorkFolder, fork: Detached) -> Self {
        let Detached { fork_info, isolation, memory_events, proxy, stand_in, has_agent } = fork;
        Self {
            fork_info: Some(fork_info),
            isolation,
            memory_events,
            proxy,
            stand_in,
            has_agent,
            ..Self::new(store, work_folder)
        }
    }

    pub fn channel(&self) -> Result<Channel> {
        channel_to(&self.work_folder.path)
    }

    async fn ask_to_end(&self) -> Result<()> {
        self.channel()?.ask(&Request::End, &[]).await.map(|((), _)| ())
    }

    async fn stop(&mut self) -> Result<()> {
        let is_ending = self.guards_mounts && self.ask_to_end().await.is_ok();
        if let Some(init) = &mut self.init {
            if !is_ending {
                init.kill()?;
            }
            // While the kernel ends it. If these marks of `volatile` stay, they go with the rest.
            _ = fs::remove_dir_all(self.work_folder.path.join("work/work/incompat"));
            init.wait().await?;
        } else if !self.work_folder.take_over()? {
            // Its lease may end in this very moment, which serves as well.
            let asked = self.ask_to_end().await;
            let mut tries_left = 30_000;
            while !self.work_folder.take_over()? {
                tries_left -= 1;
                if tries_left == 0 {
                    return asked
                        .and(Err(Error::failed(format!("the fork {} does not end", self.work_folder.id))));
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        // Its lifeline closed with the init.
        if let Some(uplink) = &mut self.uplink {
            uplink.wait().await?;
        }
        Ok(())
    }

    pub async fn remove(mut self) -> Result<()> {
        self.stop().await?;
        self.store.clear(self.work_folder).await
    }

    async fn keep(&mut self, how: SaveOptions<'_>) -> Result<SnapshotId> {
        // The init's lock on the layers beneath goes with it.
        let _beneath =
            self.parent.as_ref().map(|parent| self.store.state.layers.chain(parent)).transpose()?;
        let (has_changed_resolver, _) = self.channel()?.ask(&Request::Finish, &[]).await?;
        how.refuse_changed_resolver(has_changed_resolver)?;
        self.stop().await?;
        if self.store.context.home.is_full()? {
            return Err(Error::failed(
                "the disk is full, so the step's result may be cut short and was not kept",
            )
            .hint(format!("free some space for {}", self.store.context.home.path("").display())));
        }
        let staged = self.work_folder.path.join("layer");
        fs::create_dir(&staged)
            .and_then(|()| fs::rename(self.work_folder.path.join("fs"), staged.join("fs")))
            .context(|| "cannot keep the step's result")?;
        userns_file_ops::refuse_secrets(self.store.identity()?, &staged.join("fs"), how.secrets).await?;
        userns_file_ops::refuse_links(self.store.identity()?, &staged.join("fs"), &how.inputs).await?;
        self.store.commit(&staged, self.parent.as_ref(), how.key, how.notes).await
    }

    fn memory_kills(&self) -> u64 {
        self.memory_events.as_deref().map_or(0, cgroup::memory_kills)
    }

    async fn lease(&self) -> Result<()> {
        let fork_info = self.fork_info.clone().ok_or_else(|| Error::failed("this machine has no lease"))?;
        let request = Request::Detach(fork_info.expires);
        let fork = Detached {
            fork_info,
            isolation: self.isolation.clone(),
            memory_events: self.memory_events.clone(),
            proxy: self.proxy.clone(),
            stand_in: self.stand_in.clone(),
            has_agent: self.has_agent,
        };
        forks::write(&self.work_folder.path, &self.store.context.project, fork)?;
        self.channel()?.ask(&request, &[]).await.map(|((), _)| ())
    }
}

impl Store {
    /// For a machine that has ended: tells what its init did to the user's mounts, and removes tmpl's own from them.
    pub(super) fn restore_mounts(&self, folder: &Path) -> Result<()> {
        let report = if_present(fs::read_to_string(folder.join(setuid_guard::REPORT)));
        let report = report.context(|| format!("cannot read in {}", folder.display()))?;
        report.unwrap_or_default().lines().for_each(|line| self.context.ui.warn(line));
        mountpoints::remove_listed(folder)
    }
}

#[async_trait(?Send)]
impl Machine for Sandbox {
    fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    fn slowdown(&self) -> u32 {
        if self.isolation.runtime == emulator::RUNTIME { emulator::SLOWDOWN } else { 1 }
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            ports: Some(self),
            host_proxy: Some(self),
            intercept: Some(self),
            watch: self.watch.map(|_| self as &dyn Watch),
            plain_boot: Some(self),
            ..Abilities::default()
        }
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        let (folder, kills, mut program) =
            (&self.work_folder.path, self.memory_kills(), agent_client::program(command, &io));
        let Io { output, input } = io;
        let mut faults = None;
        if let Some(proxy) = &self.proxy {
            proxy.name_in(&mut program.env);
            faults = match proxy.faults(folder).await {
                Err(_) if self.channel().is_err() => return Err(self.lost().await),
                faults => Some(faults?),
            };
        }
        let exit = match agent_client::exec(self, program, Io { output, input }).await {
            Ok(Exit::Code(code @ 1..)) if self.memory_kills() > kills => return Ok(Exit::OutOfMemory(code)),
            // The kernel has killed the init, as it does when files fill the memory.
            Err(_) if self.init.is_some() && self.memory_kills() > kills => {
                return Ok(Exit::OutOfMemory(Exit::KILLED));
            }
            other => other?,
        };
        if let Some((proxy, before)) = self.proxy.as_ref().zip(faults).filter(|_| !exit.passed()) {
            let stream = if command.split_output { Stream::Err } else { Stream::Out };
            let end = if command.terminal.is_some() { "\r\n" } else { "\n" };
            // A fork whose lease has just ended cannot say, and its command's exit code stands.
            for line in proxy.explain(folder, before).await.unwrap_or_default() {
                output(stream, (line + end).as_bytes())?;
            }
        }
        Ok(exit)
    }

    async fn upload(&self, mut target: UploadTarget, write: Writing) -> Result<Vec<String>> {
        if let UploadTarget::Copy(destination) = &mut target {
            destination.owner.take_if(|owner| self.stand_in.as_ref() == Some(owner));
        }
        agent_client::upload(self, target, write).await
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        agent_client::download(self, path, read).await
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        agent_client::make_folder(self, path).await
    }

    async fn detach(mut self: Box<Self>) -> Result<String> {
        if let Err(error) = self.lease().await {
            return with_cleanup(Err(error), self.remove().await);
        }
        self.init.take().into_iter().chain(self.uplink.take()).for_each(Helper::let_go);
        Ok(self.work_folder.id)
    }

    async fn save_disk(mut self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let kept = self.keep(how).await;
        with_cleanup(kept, self.remove().await)
    }

    async fn discard(self: Box<Self>) -> Result<()> {
        self.remove().await
    }
}

/// A connection to the init of the machine in `folder`.
pub fn channel_to(folder: &Path) -> Result<Channel> {
    at_socket(folder, SOCKET, UnixStream::connect).map(Channel).context(|| "the machine has ended")
}

#[async_trait(?Send)]
impl AgentLink for Sandbox {
    async fn open(&self, request: protocol::Request) -> Result<tokio::net::UnixStream> {
        if !self.has_agent {
            return self.open_without_agent(request).await;
        }
        let open =
            at_socket(&self.work_folder.path, SOCKET, UnixStream::connect).map(Channel).and_then(|channel| {
                channel.send(&Request::Agent(Box::new(request)), &[])?;
                channel.0.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(channel.0))
            });
        agent_client::explained(self, open.map_err(Failure::of_connection)).await
    }

    async fn lost(&self) -> Error {
        agent_client::lease_ended(self.fork_info.as_ref()).unwrap_or_else(|| {
            match (&self.init, self.memory_kills()) {
                (None, 0) => {
                    Error::failed("the fork was removed or killed").hint("`tmpl ps` lists those that run")
                }
                _ => Error::failed("the machine ended unexpectedly")
                    .hint("see `dmesg` for a kill by the kernel; if memory ran out, give a larger `--size`"),
            }
        })
    }
}

#[async_trait(?Send)]
impl HostProxy for Sandbox {
    async fn listen(&self) -> Result<ProxyListener> {
        let (port, mut files): (u16, _) = self.channel()?.ask(&Request::Listen, &[]).await?;
        let socket = files.pop().ok_or_else(|| Error::failed("the machine gave no socket to listen on"))?;
        Ok(ProxyListener { listener: socket.into(), url: format!("http://127.0.0.1:{port}") })
    }

    async fn route(&self) -> Result<Route> {
        let dialer =
            Box::new(GuestDialer { folder: self.work_folder.path.clone(), routed: self.proxy.is_none() });
        Ok(Route::FromGuest { dialer, uses_host_proxy: true })
    }
}
