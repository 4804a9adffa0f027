//! A running sandbox. One runs all of a template's steps, since every start is counted.

mod abilities;
mod save;

use std::cell::Cell;
use std::rc::Rc;

use async_trait::async_trait;
use jiff::Timestamp;
use tmpl_agent::protocol::Request;
use tmpl_archive::Entry;
use tmpl_backend::agent_client::{self, AgentLink, Reading, Writing};
use tmpl_backend::machine_abilities::Abilities;
use tmpl_backend::{Command, Exit, GATEWAY_NETWORK, Io, Machine, Purpose, SaveOptions, Spec, UploadTarget};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_base::json::to_json;
use tmpl_model::guest::{STAGE, boat};
use tmpl_model::receipt::{Isolation, SnapshotId};
use tokio::net::UnixStream;

use super::agent::Agent;
use super::exec::Shell;
use super::forks::FORK_INFO;
use super::lease::Lease;
use super::quota::Kind;
use super::sandbox::Sandbox;
use super::sandbox_name::{Name, Stage};
use super::{Account, hold_start_hook};

/// Waits for the outcome of `start`, and runs it if systemd has not.
pub const BOOT: [&str; 2] = ["/etc/tmpl/boat-start", "restored"];

pub struct BoatMachine {
    shell: Rc<Shell>,
    agent: Agent,
    spec: Spec,
    kind: Kind,
    /// Absent where the fork has a lease of its own.
    lease: Option<Lease>,
    /// When that one ends, by boat's clock.
    expires: Option<Timestamp>,
    has_caches: Cell<bool>,
    /// Whether the last job was behind the gateway.
    was_relayed: Cell<bool>,
    /// From a relay's start until it has removed the gateway's certificate.
    is_trusting: Cell<bool>,
}

impl BoatMachine {
    pub fn of(account: Rc<Account>, sandbox: &Sandbox, spec: Spec, kind: Kind) -> Self {
        account.machines.update(|running| running + 1);
        let shell = Rc::new(Shell::new(account, &sandbox.id));
        shell.offline.set(sandbox.offline());
        let (agent, expires) = (Agent::new(shell.clone()), sandbox.expires());
        let (has_caches, was_relayed, is_trusting) = Default::default();
        Self { shell, agent, spec, kind, lease: None, expires, has_caches, was_relayed, is_trusting }
    }

    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    pub async fn start(account: Rc<Account>, from: Option<&SnapshotId>, spec: &Spec) -> Result<Self> {
        let kind = account.kind_for(spec.size).await?;
        let too_late = format!("boat ran a `start` for `{}` before tmpl could hold it back", spec.template);
        for last in [false, true] {
            let sandbox = account.create(from, spec, kind).await?;
            let mut machine = Self::of(account.clone(), &sandbox, spec.clone(), kind);
            machine.agent.may_be_installed.set(false);
            match account.context.interrupt.guard(machine.prepare(sandbox, from.is_some())).await {
                Ok(true) => return Ok(machine),
                Ok(false) => Box::new(machine).discard().await?,
                Err(error) => return machine.give_up(error).await,
            }
            if !last {
                account.context.ui.note(format!("{too_late}; taking another sandbox"));
            }
        }
        let harm = match spec.purpose {
            Purpose::Build => "what it wrote would have been in the build",
            _ => "it had the network",
        };
        Err(Error::capacity(format!("{too_late}, twice; {harm}")).hint("try again"))
    }

    /// Returns whether the sandbox is fit for use, which it is not if `start` ran too soon.
    async fn prepare(&mut self, sandbox: Sandbox, restoring: bool) -> Result<bool> {
        let (account, building) = (self.shell.account.clone(), self.spec.purpose == Purpose::Build);
        let hold = restoring && hold_start_hook::is_needed(&self.spec);
        self.lease = self.spec.fork_info.is_none().then(|| account.lease(&self.shell.id)).transpose()?;
        self.agent.is_leased.set(self.lease.is_some());
        if hold {
            self.shell.hold().await?;
        }
        self.mark(Stage::Working).await?;
        if restoring {
            account.restored(sandbox).await?;
            self.shell.reclaim_home().await?;
        }
        if hold && !self.shell.was_held().await? {
            return Ok(false);
        }
        if building {
            // Each step sets the network for itself.
            self.shell.run_internal(boat::ENTER.argv([""; 0])).await?;
        } else if !self.spec.sandbox.network {
            self.shell.set_network(false).await?;
            self.shell.release().await?;
        }
        Ok(true)
    }

    async fn mark(&self, stage: Stage) -> Result<()> {
        self.shell.account.rename(&self.shell.id, &self.spec.template, &Name::at(stage)).await
    }

    async fn give_up<T>(mut self, error: Error) -> Result<T> {
        self.lease = None;
        with_cleanup(Err(error), self.shell.account.erase(&self.spec.template, &self.shell.id).await)
    }

    /// A build can be tried again, and a user's command may not be: there, what boat lost is the fork's failure.
    async fn explain(&self, error: Error) -> Error {
        match self.spec.purpose {
            Purpose::Fork => self.shell.account.why_lost(&self.shell.id, self.expires, error).await,
            _ => error,
        }
    }
}

impl Drop for BoatMachine {
    fn drop(&mut self) {
        self.shell.account.machines.update(|running| running - 1);
    }
}

#[async_trait(?Send)]
impl Machine for BoatMachine {
    fn isolation(&self) -> Isolation {
        let network = if self.shell.offline.get() { "none" } else { "open" };
        Isolation {
            runtime: format!("boat {}", self.kind.name),
            network: if self.was_relayed.get() { GATEWAY_NETWORK } else { network }.into(),
            protections: vec!["virtual-machine".into(), "no-account-secrets".into()],
            cores: Some(self.kind.size.cores),
            memory_bytes: Some(self.kind.size.bytes()),
            ..Isolation::default()
        }
    }

    fn slowdown(&self) -> u32 {
        1
    }

    fn abilities(&self) -> Abilities<'_> {
        Abilities {
            many_steps: Some(self),
            relay: Some(self),
            downloads: Some(self),
            provider: Some(self),
            ..Abilities::default()
        }
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        // boat keeps a build's output, so there it must be text with its secrets masked.
        if io.input.is_none() && command.terminal.is_none() && !command.split_output {
            return self.shell.exec(command, io).await;
        }
        self.agent.has_secrets.update(|has| has || !command.secrets.is_empty());
        let mut program = agent_client::program(command, &io);
        // This saves the upload that would say so.
        program.has_input &= !io.input.as_ref().is_some_and(|it| it.bytes.is_closed() && it.bytes.is_empty());
        agent_client::exec(self, program, io).await
    }

    async fn upload(&self, target: UploadTarget, write: Writing) -> Result<Vec<String>> {
        // With this file, tmpl's scripts copy a job's folders into place: boat can lose a folder's rename.
        let is_stage = matches!(&target, UploadTarget::Unpack(folder) if folder == STAGE);
        self.was_relayed.update(|was| was && !is_stage);
        let mark = is_stage.then(|| Entry::plain("no-rename".into(), tmpl_archive::Kind::file(0), 0o644));
        let write: Writing = Box::new(|out| {
            write(out)?;
            mark.map_or(Ok(()), |mark| out.entry(&mark.into()))
        });
        agent_client::upload(self, target, write).await
    }

    async fn download(&self, path: &str, read: Reading) -> Result<Vec<String>> {
        agent_client::download(self, path, read).await
    }

    async fn make_folder(&self, path: &str) -> Result<()> {
        agent_client::make_folder(self, path).await
    }

    async fn detach(self: Box<Self>) -> Result<String> {
        let work = async {
            // A resume would run it before tmpl could cut the network again.
            if self.shell.offline.get() {
                self.shell.disable_start().await?;
            }
            self.shell.upload(FORK_INFO, to_json(&self.spec.fork_info)?).await?;
            self.mark(Stage::Fork).await
        };
        match work.await {
            Ok(()) => Ok(self.shell.id.clone()),
            Err(error) => self.give_up(error).await,
        }
    }

    async fn save_disk(mut self: Box<Self>, how: SaveOptions<'_>) -> Result<SnapshotId> {
        let interrupt = self.shell.account.context.interrupt.clone();
        match interrupt.guard(self.save(how)).await {
            Ok(snapshot) => Ok(snapshot),
            Err(error) => self.give_up(error).await,
        }
    }

    async fn discard(mut self: Box<Self>) -> Result<()> {
        self.lease = None;
        self.shell.account.remove(&self.shell.id).await
    }
}

#[async_trait(?Send)]
impl AgentLink for BoatMachine {
    async fn open(&self, request: Request) -> Result<UnixStream> {
        match self.agent.open(&request).await {
            Err(error) => Err(self.explain(error).await),
            opened => opened,
        }
    }

    async fn lost(&self) -> Error {
        self.explain(self.agent.failure()).await
    }
}
