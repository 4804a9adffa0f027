//! tmpl's side of the agent's protocol. A backend only has to open a connection.

mod exec;
mod files;
mod intercept;
pub mod tar;
#[cfg(test)]
mod wire_format_tests;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tmpl_agent::protocol::{self, HEADER, Request};
use tmpl_agent::{Cause, Failure, Reply};
use tmpl_base::error::{Error, Result};
use tmpl_base::random::random_id;
use tmpl_model::guest::INTERNAL_TIMEOUT;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::machine_abilities::{PlainBoot, Ports};
use crate::outbound_dialer::Duplex;
use crate::timeout::within;
use crate::{ForkInfo, Machine};

pub use exec::{exec, program};
pub use files::{Reading, Writing, download, upload};

/// A machine that has the agent. With this, the functions here give it commands, copies and ports.
#[async_trait(?Send)]
pub trait AgentLink: Machine {
    /// A connection to the guest's agent, which has been sent `request`.
    async fn open(&self, request: Request) -> Result<UnixStream>;

    /// Why a connection ended too soon.
    async fn lost(&self) -> Error;
}

#[async_trait(?Send)]
impl<T: AgentLink> Ports for T {
    async fn connect(&self, port: u16) -> Result<Box<dyn Duplex>> {
        Ok(Box::new(ask(self, Request::Connect(port)).await?))
    }
}

#[async_trait(?Send)]
impl<T: AgentLink> PlainBoot for T {
    async fn boot_plainly(&self) -> Result<()> {
        ask(self, Request::Boot(random_id(32)?)).await.map(drop)
    }
}

pub async fn make_folder(machine: &impl AgentLink, path: &str) -> Result<()> {
    ask(machine, Request::MakeFolder(path.into())).await.map(drop)
}

/// Begins a connection.
pub async fn send(stream: std::os::unix::net::UnixStream, request: &impl Serialize) -> Reply<UnixStream> {
    let send = async {
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream)?;
        match stream.write_all(&protocol::message(request)?).await {
            // An agent that hangs up at once may have said why.
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(stream),
        }
    };
    send.await.map_err(Failure::of_connection)
}

/// Reads no further than the answer.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Reply<T> {
    let read = async {
        let mut header = [0; HEADER];
        stream.read_exact(&mut header).await?;
        let mut body = vec![0; protocol::parse(header)?.1];
        stream.read_exact(&mut body).await?;
        protocol::decode(&body)
    };
    read.await.map_err(Failure::of_connection)?
}

/// For a request that takes a moment. Returns the connection, for one that goes on.
async fn ask(machine: &impl AgentLink, request: Request) -> Result<UnixStream> {
    let ask = async {
        let mut stream = machine.open(request).await?;
        explained(machine, receive::<()>(&mut stream).await).await.map(|()| stream)
    };
    within(INTERNAL_TIMEOUT, ask, silent).await
}

/// Has the backend say why a connection broke.
pub async fn explained<T>(machine: &impl AgentLink, outcome: Reply<T>) -> Result<T> {
    match outcome {
        Err(Failure { cause: Cause::Disconnected, .. }) => Err(machine.lost().await),
        other => Ok(other?),
    }
}

/// Why a fork is gone, if that is its lease.
pub fn lease_ended(fork_info: Option<&ForkInfo>) -> Option<Error> {
    fork_info
        .filter(|fork_info| fork_info.expires <= jiff::Timestamp::now())
        .map(|_| Error::failed("the fork's lease ended").hint("give `tmpl fork` a longer `--lease`"))
}

pub fn silent(waited: String) -> Error {
    Error::failed(format!("the guest's agent has not answered for {waited}"))
        .hint("if the machine is paused or its processes are stopped, resume it; otherwise remove it")
}
