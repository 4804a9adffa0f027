//! A running guest, and its end.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use serde_json::json;
use tmpl_agent::protocol::{self, DATA};
use tmpl_backend::agent_client::{self, AgentLink, Reading, Writing};
use tmpl_backend::machine_abilities::{Abilities, HostProxy, ProxyListener};
use tmpl_backend::outbound_dialer::Route;
use tmpl_backend::secret::Secrets;
use tmpl_backend::{Command, Exit, ForkInfo, InputFolders, Io, Machine, SaveOptions, UploadTarget};
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_linux::store::LayerStore;
use tmpl_model::guest::{INTERNAL_TIMEOUT, Script};
use tmpl_model::receipt::{Isolation, SnapshotId};

use super::boot_or_restore::BootDisks;
use super::disks::{OVERLAY, STAGED};
use super::guest_protocol::Request;
use super::kernel::{self, Kernel};
use super::loopback_filter::GATEWAY;
use super::process::{Process, quote};
use super::supervisor::SupervisorRequest;
use super::{Store, host};

pub struct Guest {
    pub store: Rc<Store>,
    pub process: Process,
    /// Absent if another run of tmpl started it.
    pub boot_disks: Option<Rc<BootDisks>>,
    pub isolation: Isolation,
    pub fork_info: Option<ForkInfo>,
    pub has_caches: bool,
    pub has_agent: bool,
    /// Where its console is kept once it has ended.
    pub log: Option<PathBuf>,
}

impl Guest {
    pub fn new(store: Rc<Store>, process: Process) -> Self {
        let isolation = Isolation::default();
        Self {
            store,
            process,
            boot_disks: None,
            isolation,
            fork_info: None,
            has_caches: false,
            has_agent: true,
            log: None,
        }
    }

    /// Runs one of the backend's own scripts as root.
    pub async fn run_internal(&self, script: Script, arguments: &[&str], failure: &str) -> Result<()> {
        let timeout = Some(INTERNAL_TIMEOUT * host::slowdown());
        let command = Command { timeout, ..Command::internal(script.argv(arguments.iter().copied())) };
        let (exit, printed) = <dyn Machine>::capture(self, &command).await?;
        if exit.passed() { Ok(()) } else { Err(quote(Error::failed(failure), &printed)) }
    }

    pub async fn remove(mut self) -> Result<()> {
        self.process.stop().await?;
        let logged = self.log.as_ref().map_or(Ok(()), |log| {
            fs::write(log, self.process.console()?).context(|| format!("cannot write {}", log.display()))
        });
        with_cleanup(logged, self.store.clear(self.process.work_folder).await)
    }

    /// Has the guest write everything out, and ends it. Returns whether it had changed its resolver.
    pub async fn shut_down(&mut self, secrets: &Secrets, inputs: InputFolders) -> Result<bool> {
        let has_changed = self.process.ask(&Request::Finish(secrets.clone(), inputs)).await?;
        self.process.monitor("stop", json!({})).await?;
        self.process.stop().await.map(|()| has_changed)
    }

    async fn keep(&mut self, how: &SaveOptions<'_>) -> Result<SnapshotId> {
        let boot_disks =
            self.boot_disks.clone().ok_or_else(|| Error::failed("a detached fork cannot be kept"))?;
        let staged = self.process.path(STAGED);
        // A failed state boots the kernel that it had.
        if how.key.is_some()
            && let Some(kernel) = self.new_kernel(&boot_disks.description.stamp).await?
        {
            kernel.write(&staged, boot_disks.description.partitions)?;
        }
        // Only a walk of the whole disk finds links, so that is left to a build's last layer.
        let inputs = how.receipt.map(|_| how.inputs.clone()).unwrap_or_default();
        how.refuse_changed_resolver(self.shut_down(how.secrets, inputs).await?)?;
        // The agent has searched the files. This is for what is on the disk and in none of them.
        if !how.secrets.is_empty() {
            let found = File::open(staged.join(OVERLAY)).and_then(|disk| how.secrets.find_in(disk));
            if let Some(name) = found.context(|| "cannot search the layer for secrets")? {
                return Err(Secrets::leak(name, "a file's name, or what is left of a removed file"));
            }
        }
        self.store.commit(&staged, boot_disks.parent.as_ref(), how.key, how.notes).await
    }

    async fn new_kernel(&self, stamp: &str) -> Result<Option<Kernel>> {
        let (mut image, mut modules) = (Vec::new(), Vec::new());
        let mut keep = |tag, bytes: &[u8]| {
            let part = if tag == DATA { &mut image } else { &mut modules };
            part.extend_from_slice(bytes);
            match part.len() as u64 {
                ..kernel::MAX_BYTES => Ok(()),
                _ => Err(Error::failed("the guest's kernel passes the limit of 256 MiB")),
            }
        };
        let mut stream = self.process.open(&Request::Kernel(stamp.to_owned())).await?;
        let stamp: Option<String> = self.process.answer(&mut stream, &mut keep).await?;
        Ok(stamp.map(|stamp| Kernel { stamp, image, modules }))
    }

    async fn lease(&self) -> Result<()> {
        let fork_info = self.fork_info.clone().ok_or_else(|| Error::failed("this machine has no lease"))?;
        let ask_supervisor = SupervisorRequest::Detach(fork_info.expires);
        self.write_fork(fork_info)?;
        self.process.ask_supervisor(&ask_supervisor, &[]).await.map(drop)
    }
}

#[async_trait(?Send)]
impl Machine for Guest {
    fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    fn slowdown(&self) -> u32 {
        host::slowdown()
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities { ports: Some(self), host_proxy: Some(self), intercept: Some(self), ..Abilities::default() }
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        self.process.secrets.borrow_mut().extend(&command.secrets);
        agent_client::exec(self, agent_client::program(command, &io), io).await
    }

    async fn upload(&self, target: UploadTarget, write: Writing) -> Result<Vec<String>> {
        agent_client::upload(self, target, write).await
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        agent_client::download(self, path, read).await
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        agent_client::make_folder(self, path).await
    }

    async fn detach(self: Box<Self>) -> Result<String> {
        match self.lease().await {
            Ok(()) => Ok(self.process.work_folder.id),
            Err(error) => with_cleanup(Err(error), self.remove().await),
        }
    }

    async fn save_disk(mut self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let interrupt = self.store.context.interrupt.clone();
        let how = SaveOptions { timeout: how.timeout * host::slowdown(), ..how };
        let keep = async {
            tokio::time::timeout(how.timeout, self.keep(&how)).await.unwrap_or_else(|_| Err(how.timed_out()))
        };
        let kept = interrupt.guard(keep).await;
        with_cleanup(kept, self.remove().await)
    }

    async fn discard(self: Box<Self>) -> Result<()> {
        if self.has_caches
            && let Err(error) = self.process.ask::<()>(&Request::Sync).await
        {
            self.store.context.ui.warn(format!("the caches may lack their last writes: {error}"));
        }
        self.remove().await
    }
}

#[async_trait(?Send)]
impl AgentLink for Guest {
    async fn open(&self, request: protocol::Request) -> Result<tokio::net::UnixStream> {
        if !self.has_agent {
            return self.open_without_agent(request).await;
        }
        match self.process.open(&Request::Agent(request)).await {
            Ok(stream) => Ok(stream),
            Err(_) => Err(self.lost().await),
        }
    }

    async fn lost(&self) -> Error {
        agent_client::lease_ended(self.fork_info.as_ref()).unwrap_or_else(|| self.process.lost())
    }
}

#[async_trait(?Send)]
impl HostProxy for Guest {
    async fn listen(&self) -> Result<ProxyListener> {
        let doing = || "cannot listen on the loopback";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(doing)?;
        let url = format!("http://{GATEWAY}:{}", listener.local_addr().context(doing)?.port());
        self.process.ask_supervisor(&SupervisorRequest::Admit, &[listener.as_fd()]).await?;
        Ok(ProxyListener { listener, url })
    }

    async fn route(&self) -> Result<Route> {
        Ok(Route::FromHost)
    }
}
