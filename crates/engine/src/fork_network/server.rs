//! The process that carries a detached fork's connections: this binary, run again. It ends with its fork, and a fork
//! that loses it has no network.
//!
//! It reads its order from stdin, and answers on stdout once it serves. Until a second line says that the fork is
//! ready, the end of stdin means that tmpl was killed, and it then removes the fork.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_backend::Machine;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_base::fs::remove_if_present;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_fetch::allowlist::Allowlist;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines, Stdin};
use tokio::process::ChildStdin;

use super::{Reach, carry};
use crate::Workspace;

/// Its `argv[0]`. The fork's id follows, for whoever lists processes.
pub const NETWORK_SERVER: &str = "tmpl-network";
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Docker may leave the streams of a container open after its end.
const POLL: Duration = Duration::from_secs(5);

/// Proxies and their passwords are in its environment, which is tmpl's.
#[derive(Serialize, Deserialize)]
pub struct ServerOrder {
    pub project_folder: PathBuf,
    pub backend: BackendKind,
    pub arch: Arch,
    id: String,
    expires: Timestamp,
    reach: Reach,
}

/// Dropping it has the fork removed.
pub struct Server(ChildStdin);

impl Server {
    /// Returns once it serves.
    pub(crate) async fn start(
        workspace: &Workspace,
        id: &str,
        expires: Timestamp,
        reach: Reach,
    ) -> Result<Self> {
        let doing = || "cannot start the process that carries the fork's network";
        let (project_folder, backend) = (workspace.project.folder.clone(), workspace.backend.kind);
        let order = ServerOrder {
            project_folder,
            backend,
            arch: workspace.context.arch,
            id: id.into(),
            expires,
            reach,
        };
        let order = serde_json::to_string(&order).context(doing)? + "\n";
        let mut command = Command::new(std::env::current_exe().context(doing)?);
        command
            .arg0(NETWORK_SERVER)
            .arg(id)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        tmpl_sys::detach(&mut command).context(doing)?;
        let mut child = tokio::process::Command::from(command).spawn().context(doing)?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).ok_or_else(|| Error::failed(doing()))?;
        let answer = async {
            stdin.write_all(order.as_bytes()).await.context(doing)?;
            BufReader::new(stdout).lines().next_line().await.context(doing)
        };
        let late = |limit| Error::failed(format!("{}: it has not answered for {limit}", doing()));
        match within(START_TIMEOUT, answer, late).await?.as_deref() {
            Some("") => Ok(Self(stdin)),
            why => Err(Error::failed(format!("{}: {}", doing(), why.unwrap_or("it has ended")))),
        }
    }

    /// From now on the fork outlives this process.
    pub(crate) async fn let_go(&mut self) -> Result<()> {
        self.0.write_all(b"\n").await.context(|| "the process that carries the fork's network has ended")
    }
}

/// All that the server does.
pub async fn serve_network(open: impl FnOnce(&ServerOrder) -> Result<Workspace>) -> Result<()> {
    let mut caller = BufReader::new(tokio::io::stdin()).lines();
    let doing = || "cannot read its order";
    let prepare = async {
        let line = caller.next_line().await.context(doing)?.unwrap_or_default();
        let order: ServerOrder = serde_json::from_str(&line).context(doing)?;
        let workspace = open(&order)?;
        let machine = workspace.backend.runtime.attach(&order.id).await?;
        let allowlist = order.reach.open(&workspace, workspace.create_refusal_log(&order.id)?);
        Ok((order, workspace, machine, allowlist))
    };
    let prepared: Result<_> = prepare.await;
    let answer =
        prepared.as_ref().err().map(|error| error.to_string().replace('\n', " ")).unwrap_or_default();
    let mut stdout = tokio::io::stdout();
    // If tmpl has gone, its end of stdin shows that.
    _ = stdout.write_all((answer + "\n").as_bytes()).await.and(stdout.flush().await);
    let (order, workspace, machine, allowlist) = prepared?;
    let served = serve(&workspace, &order, machine, &allowlist, caller).await;
    with_cleanup(served, remove_if_present(&workspace.refusal_log_path(&order.id)))
}

async fn serve(
    workspace: &Workspace,
    ServerOrder { id, expires, .. }: &ServerOrder,
    machine: Box<dyn Machine>,
    allowlist: &Allowlist,
    mut caller: Lines<BufReader<Stdin>>,
) -> Result<()> {
    // A daemon that fails to answer may come back with the fork.
    let has_ended =
        async || Timestamp::now() >= *expires || matches!(workspace.backend.runtime.fork(id).await, Ok(None));
    let ended = async {
        while !has_ended().await {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::select! {
        _ = carry(allowlist, &*machine, &has_ended) => return Ok(()),
        () = ended => return Ok(()),
        Ok(None) | Err(_) = caller.next_line() => {}
    }
    machine.discard().await
}
