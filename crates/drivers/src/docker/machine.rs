//! One machine: a container whose first process is the agent.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::HostConfig;
use serde::de::DeserializeOwned;
use tmpl_agent::container_protocol;
use tmpl_agent::mux::locked;
use tmpl_agent::protocol::{Program, Request};
use tmpl_backend::agent_client::{self, AgentLink, Reading, Writing};
use tmpl_backend::machine_abilities::{Abilities, HostProxy, ProxyListener};
use tmpl_backend::outbound_dialer::Route;
use tmpl_backend::timeout::within;
use tmpl_backend::{Command, Exit, ForkInfo, Io, Machine, SaveOptions, UploadTarget};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_base::wait::LONGEST_WORK;
use tmpl_linux::store::WorkFolder;
use tmpl_model::guest;
use tmpl_model::receipt::{Isolation, SnapshotId};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::agent::{AgentErrors, InitConnection, lacks_agent};
use super::exec::START_TIMEOUT;
use super::mounts::{Writer, setuid_guard};
use super::{Daemon, labels};

const SILENCE: Duration = Duration::from_secs(5);

pub struct Container {
    pub(super) daemon: Rc<Daemon>,
    pub(super) id: String,
    pub(super) name: String,
    /// What it was started from, if by this run.
    pub(super) image: String,
    /// Present if it has a writable mount.
    pub(super) writer: Option<Writer>,
    /// The writer's supplementary groups.
    pub(super) groups: Vec<u32>,
    pub(super) tunnel: RefCell<JoinSet<()>>,
    pub(super) isolation: Isolation,
    pub(super) parent: Option<SnapshotId>,
    /// Shows other runs that this one lives. A detached machine has none.
    pub(super) claim: Option<WorkFolder>,
    pub(super) init_connection: Option<InitConnection>,
    /// Stands in for that where the socket cannot be reached.
    pub(super) relay: RefCell<Option<InitConnection>>,
    pub(super) agent_errors: AgentErrors,
    pub(super) has_agent: bool,
    fork_info: Option<ForkInfo>,
}

impl Container {
    pub(super) fn new(
        daemon: Rc<Daemon>,
        id: &str,
        isolation: Isolation,
        fork_info: Option<ForkInfo>,
    ) -> Self {
        Self {
            daemon,
            id: id.to_owned(),
            name: labels::machine(id),
            image: String::new(),
            writer: None,
            groups: Vec::new(),
            tunnel: RefCell::default(),
            isolation,
            parent: None,
            claim: None,
            init_connection: None,
            relay: RefCell::default(),
            agent_errors: AgentErrors::default(),
            has_agent: true,
            fork_info,
        }
    }

    /// One call, and none that is slow.
    pub async fn attach(daemon: Rc<Daemon>, id: &str) -> Result<Self> {
        let found = daemon.engine.container(&labels::machine(id)).await?.ok_or_else(|| {
            Error::failed(format!("the fork {id} has ended")).hint("`tmpl ps` lists those that run")
        })?;
        let labels = found.config.and_then(|config| config.labels).unwrap_or_default();
        let isolation = labels.get(labels::ISOLATION).and_then(|text| serde_json::from_str(text).ok());
        let fork_info = labels.get(labels::FORK_INFO).and_then(|text| serde_json::from_str(text).ok());
        let (writer, groups) =
            (Writer::from_labels(&labels)?, groups_of(&found.host_config.unwrap_or_default()));
        let has_agent = !lacks_agent(found.path.as_deref());
        Ok(Self {
            writer,
            groups,
            has_agent,
            ..Self::new(daemon, id, isolation.unwrap_or_default(), fork_info)
        })
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, request: &container_protocol::Request) -> Result<T> {
        let stream = self.connect_to_agent().await?;
        agent_client::explained(
            self,
            async { agent_client::receive(&mut agent_client::send(stream, request).await?).await }.await,
        )
        .await
    }

    /// For a request that may have to visit every file.
    pub(super) async fn order<T: DeserializeOwned>(
        &self,
        request: &container_protocol::Request,
    ) -> Result<T> {
        self.daemon
            .context
            .interrupt
            .guard(self.watched(within(LONGEST_WORK, self.ask(request), agent_client::silent)))
            .await
    }

    /// However the fork ends, the caller gets what root wrote in their mounts.
    pub(super) fn hand_back(&self) -> Option<Program> {
        self.writer.as_ref().filter(|writer| writer.hands_back)?;
        let argv = vec!["/bin/sh".into(), setuid_guard::HAND_BACK.into()];
        let command = Command { argv, env: guest::plain_env(), ..Command::default() };
        Some(self.program(&command, &Io::output_to(&mut |_, _| Ok(()))))
    }

    /// Drops `work` if the daemon hangs, or the container is gone: Docker 20.10 can then leave its streams open for ever.
    pub(super) async fn watched<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let vanished = async {
            loop {
                tokio::time::sleep(SILENCE).await;
                if self.is_gone().await {
                    // What is on its way may still arrive.
                    tokio::time::sleep(SILENCE / 5).await;
                    return self.lost().await;
                }
            }
        };
        let work = self.daemon.while_alive(work);
        tokio::select! {
            biased;
            done = work => done,
            error = Box::pin(vanished) => Err(error),
        }
    }

    /// A daemon that fails in another way breaks the streams too.
    async fn is_gone(&self) -> bool {
        matches!(self.daemon.engine.container(&self.name).await, Ok(None))
    }

    pub(super) async fn remove(mut self) -> Result<()> {
        let removed =
            async { self.daemon.engine.facts().await.and(self.daemon.remove_machine(&self.id).await) };
        self.daemon.while_alive(removed).await?;
        self.claim.take().map_or(Ok(()), super::sweep::release)
    }
}

pub(super) fn groups_of(host: &HostConfig) -> Vec<u32> {
    host.group_add.iter().flatten().filter_map(|group| group.parse().ok()).collect()
}

#[async_trait(?Send)]
impl Machine for Container {
    fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    fn slowdown(&self) -> u32 {
        1
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            ports: Some(self),
            host_proxy: Some(self),
            intercept: Some(self),
            plain_boot: Some(self),
            ..Abilities::default()
        }
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        self.watched(agent_client::exec(self, self.program(command, &io), io)).await
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        self.watched(agent_client::download(self, path, read)).await
    }

    async fn upload(&self, mut target: UploadTarget, write: Writing) -> Result<Vec<String>> {
        if let (UploadTarget::Copy(destination), Some(writer)) = (&mut target, &self.writer)
            && writer.stands_in(destination.owner.as_deref(), true).is_some()
        {
            destination.owner = Some(writer.ids());
        }
        self.watched(agent_client::upload(self, target, write)).await
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        agent_client::make_folder(self, path).await
    }

    async fn detach(mut self: Box<Self>) -> Result<String> {
        let told =
            within(START_TIMEOUT, self.ask::<()>(&container_protocol::Request::Detach), agent_client::silent);
        if let Err(error) = self.daemon.while_alive(told).await {
            return with_cleanup(Err(error), self.remove().await);
        }
        self.claim.take().map_or(Ok(()), super::sweep::release).map(|()| self.id)
    }

    async fn save_disk(self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let keep = async {
            let review = tokio::time::timeout(how.timeout, self.review(&how));
            let review = async { review.await.unwrap_or_else(|_| Err(how.timed_out())) };
            let amendments = self.daemon.context.interrupt.guard(review).await?;
            self.daemon.commit(&self.name, self.parent.as_ref(), &how, amendments).await
        };
        let kept = self.daemon.while_alive(keep).await;
        with_cleanup(kept, self.remove().await)
    }

    async fn discard(self: Box<Self>) -> Result<()> {
        let returned = match self.hand_back() {
            Some(_) if !self.has_agent => self.hand_back_without_agent().await,
            Some(program) => self.run_internal(program.argv).await,
            None => Ok(()),
        };
        with_cleanup(returned, self.remove().await)
    }
}

#[async_trait(?Send)]
impl AgentLink for Container {
    async fn open(&self, request: Request) -> Result<UnixStream> {
        let stream = match request {
            Request::Intercepted => self.daemon.while_alive(self.connect_to_init()).await?,
            _ => self.daemon.while_alive(self.connect_to_agent()).await?,
        };
        agent_client::explained(self, agent_client::send(stream, &request).await).await
    }

    async fn lost(&self) -> Error {
        if let Some(error) = agent_client::lease_ended(self.fork_info.as_ref()) {
            return error;
        }
        let engine = &self.daemon.engine;
        let mut error = Error::failed("the connection to the guest's agent broke").hint(
            "if a command killed every process of the fork, run it again; otherwise see the daemon's log",
        );
        // The daemon learns of an end a moment after its streams do.
        for _ in 0..20 {
            let state = match self.daemon.while_alive(engine.container(&self.name)).await {
                Ok(found) => found.and_then(|found| found.state).unwrap_or_default(),
                Err(error) => return error,
            };
            if state.running != Some(true) {
                error = Error::failed("the guest's container was removed or killed")
                    .hint("see the daemon's log; if memory ran out, give a larger `--size`");
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        locked(&self.agent_errors).lines().fold(error, Error::detail)
    }
}

#[async_trait(?Send)]
impl HostProxy for Container {
    async fn listen(&self) -> Result<ProxyListener> {
        self.watched(within(START_TIMEOUT, self.open_tunnel(), agent_client::silent)).await
    }

    async fn route(&self) -> Result<Route> {
        self.own_route().await
    }
}
