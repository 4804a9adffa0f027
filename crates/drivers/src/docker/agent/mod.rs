//! The three ways to a container's agent. The run that started it has the streams of its first process. A later
//! run has a socket, if the daemon is on this host, and otherwise has the daemon start another agent.

mod forks_without_agent;
mod socket;
mod volume;

use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::StreamExt;
use tmpl_agent::container_protocol::RELAY;
use tmpl_agent::mux::{Mux, locked};
use tmpl_base::error::{Context, Error, Result};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::JoinHandle;

use super::machine::Container;

pub use forks_without_agent::lacks_agent;
pub use socket::Handover;
pub use volume::{PROGRAM, is_missing};

/// Podman watches even a stream that is no terminal for keys that detach it. Nothing sends these, one at a time.
pub const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-]";

pub type Output = Pin<Box<dyn futures_util::Stream<Item = Result<LogOutput, bollard::errors::Error>> + Send>>;
pub type Stdin = Pin<Box<dyn AsyncWrite + Send>>;
/// What the runtime or the agent has written to stderr.
pub type AgentErrors = Arc<Mutex<String>>;

/// The streams of a container's first process, which ends when they close unless it is detached.
pub struct InitConnection {
    pub streams: Streams,
    carrier: JoinHandle<()>,
}

#[derive(Clone)]
pub struct Streams {
    mux: Arc<Mux>,
    last: Arc<AtomicU32>,
}

impl InitConnection {
    pub fn new(init: AttachContainerResults, agent_errors: AgentErrors) -> Result<Self> {
        let join = || {
            let (port, carrier) = carry(init.output, init.input, agent_errors)?;
            let mux = Mux::new(OwnedFd::from(port.try_clone()?).into());
            let same = mux.clone();
            std::thread::Builder::new().spawn(move || {
                // However the port ends, its streams' callers ask the daemon why.
                _ = same.serve(BufReader::with_capacity(1 << 16, port), None);
                same.hang_up();
            })?;
            Ok::<_, std::io::Error>(Self { streams: Streams { mux, last: Arc::default() }, carrier })
        };
        join().context(|| "cannot connect to the container")
    }
}

impl Streams {
    pub fn connect(&self) -> std::io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.mux.open(self.last.fetch_add(1, Ordering::Relaxed) + 1, theirs).map(|()| ours)
    }
}

impl Drop for InitConnection {
    fn drop(&mut self) {
        self.carrier.abort();
    }
}

impl Container {
    pub(super) async fn connect_to_agent(&self) -> Result<UnixStream> {
        let doing = || "cannot connect to the container";
        if let Some(init_connection) = &self.init_connection {
            return init_connection.streams.connect().context(doing);
        } else if let Ok(stream) = self.daemon.connect_directly(&self.id) {
            return Ok(stream);
        }
        let argv =
            if self.has_agent { vec![PROGRAM.into(), "serve".into()] } else { self.install_agent().await? };
        let (output, stdin) = self.launch(argv).await?;
        carry(output, stdin, self.agent_errors.clone()).map(|(stream, _)| stream).context(doing)
    }

    /// For `Request::Intercepted`, which no agent but the first process can answer.
    pub(super) async fn connect_to_init(&self) -> Result<UnixStream> {
        if self.init_connection.is_some() {
            return self.connect_to_agent().await;
        } else if let Ok(stream) = self.daemon.connect_directly(&self.id) {
            return Ok(stream);
        }
        let relay = match self.relay.take().filter(|relay| !relay.carrier.is_finished()) {
            Some(relay) => relay,
            None => {
                let (output, input) = self.launch(vec![PROGRAM.into(), RELAY.into()]).await?;
                InitConnection::new(AttachContainerResults { output, input }, self.agent_errors.clone())?
            }
        };
        let stream = relay.streams.connect().context(|| "cannot connect to the container");
        self.relay.replace(Some(relay));
        stream
    }

    /// Has the daemon start a program as root.
    pub(super) async fn launch(&self, argv: Vec<String>) -> Result<(Output, Stdin)> {
        let engine = &self.daemon.engine;
        engine.facts().await?;
        let config = ExecConfig {
            cmd: Some(argv),
            user: Some("0".into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            working_dir: Some("/".into()),
            detach_keys: Some(DETACH_KEYS.into()),
            ..Default::default()
        };
        let cannot = engine.cannot("run a command");
        let id = engine.api.create_exec(&self.name, config).await.map_err(&cannot)?.id;
        let options = StartExecOptions { detach: false, tty: false, output_capacity: Some(1 << 16) };
        match engine.api.start_exec(&id, Some(options)).await.map_err(&cannot)? {
            StartExecResults::Attached { output, input } => Ok((output, input)),
            StartExecResults::Detached => Err(Error::failed("Docker did not attach to the command")),
        }
    }
}

/// Makes a socket of a process's stdin and stdout, for as long as the task runs.
fn carry(
    mut output: Output,
    mut stdin: Stdin,
    agent_errors: AgentErrors,
) -> std::io::Result<(UnixStream, JoinHandle<()>)> {
    let (ours, theirs) = UnixStream::pair()?;
    theirs.set_nonblocking(true)?;
    let (reader, mut writer) = tokio::net::UnixStream::from_std(theirs)?.into_split();
    let inward = async move {
        // A process that no longer reads has ended, which its output shows.
        _ = tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 18, reader), &mut stdin).await;
        _ = stdin.shutdown().await;
        std::future::pending().await
    };
    let outward = async move {
        while let Some(Ok(frame)) = output.next().await {
            match frame {
                LogOutput::StdErr { message } if locked(&agent_errors).len() < 4096 => {
                    locked(&agent_errors).push_str(&String::from_utf8_lossy(&message));
                }
                LogOutput::StdErr { .. } => {}
                other if writer.write_all(other.as_ref()).await.is_ok() => {}
                _ => break,
            }
        }
    };
    let both = async {
        tokio::select! {
            () = inward => {}
            () = outward => {}
        }
    };
    Ok((ours, tokio::spawn(both)))
}
