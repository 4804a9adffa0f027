//! Connections between host and guest, carried by the API's own streams. That works wherever the daemon
//! is (a Mac's virtual machine, a rootless or a remote one), needs no guest network, and opens no port
//! that another container could reach.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use async_trait::async_trait;
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bytes::Bytes;
use futures_util::{TryStreamExt, future};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::StreamReader;

use super::agent::{Output, Stdin};
use super::engine::if_found;
use super::exec::START_PATIENCE;
use super::machine::Container;
use crate::backend::{Duplex, Machine, Proxied};
use crate::error::{Context, Error, Result};
use crate::guest::{self, Script};
use crate::net::egress::{Destination, Dialer, Egress};

const LISTENER: &str = include_str!("tunnel.pl");
const DIAL: &str = include_str!("tunnel.dial.pl");
const PERL: Script = Script { name: "tmpl", text: r#"code=$1; shift; exec perl -e "$code" -- "$@""# };
const LARGEST_FRAME: usize = 1 << 16;

impl Container {
    /// Makes a socket on the host appear on the guest's loopback, until the next call.
    pub(super) async fn open_tunnel(&self) -> Result<Option<Proxied>> {
        let (output, stdin) = self.launch(PERL.argv([LISTENER])).await?;
        let mut frames = stdout(output);
        let Ok(Ok(port)) = tokio::time::timeout(START_PATIENCE, frames.read_u16()).await else {
            return self.without_perl().await;
        };
        let doing = || "cannot listen for the guest's apt";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(doing)?;
        let (outbox, waiting) = mpsc::channel(8);
        // A break ends the guest's connections, and its apt reports that.
        let mut tasks = JoinSet::new();
        tasks.spawn(receive(frames, listener.local_addr().context(doing)?, outbox));
        tasks.spawn(send(waiting, stdin));
        self.tunnel.replace(tasks);
        Ok(Some(Proxied { listener, url: format!("http://127.0.0.1:{port}") }))
    }

    /// A guest that has no apt needs no pin. Any other would take whatever its sources hold today.
    async fn without_perl(&self) -> Result<Option<Proxied>> {
        if self.shell("command -v apt-get || command -v apt || :", &[]).await?.is_empty() {
            return Ok(None);
        }
        Err(Error::failed("the guest has no working perl, so on Docker its apt cannot be given the pin").hint(
            "keep `perl-base` in the guest, give this step `network = false`, or build with `--backend local`",
        ))
    }

    /// The container dials by itself, so its network, its firewall and its daemon's machine decide what it reaches.
    pub(super) async fn own_egress(&self) -> Result<Egress> {
        let engine = &self.site.engine;
        let egress = Egress::new(FromContainer { api: engine.api.clone(), name: self.name.clone() });
        let is_here = engine.is_on_this_host().await?;
        let is_open = match self.isolation().network.as_str() {
            "bridge" => true,
            "none" => false,
            name => if_found(engine.api.inspect_network(name, None).await)
                .map_err(engine.cannot(format!("inspect the network `{name}`")))?
                .is_some_and(|network| network.internal != Some(true)),
        };
        Ok(if is_here && is_open { egress } else { egress.without_upstream() })
    }
}

struct FromContainer {
    api: Docker,
    name: String,
}

#[async_trait]
impl Dialer for FromContainer {
    async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        let config = ExecConfig {
            cmd: Some(PERL.argv([DIAL, &to.host, &to.port.to_string()])),
            env: Some(guest::plain_env().iter().map(|(name, value)| format!("{name}={value}")).collect()),
            user: Some("0".into()),
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            ..Default::default()
        };
        let id = self.api.create_exec(&self.name, config).await.map_err(io::Error::other)?.id;
        let started = self.api.start_exec(&id, None).await.map_err(io::Error::other)?;
        let StartExecResults::Attached { output, input } = started else {
            return Err(io::Error::other("Docker did not attach to the command"));
        };
        let (mut server, mut said) = (BufReader::new(stdout(output)), String::new());
        (&mut server).take(1 << 10).read_line(&mut said).await?;
        match said.as_str() {
            "\n" => Ok(Box::new(tokio::io::join(server, input))),
            "" => Err(io::Error::other("the guest's perl lacks IO::Socket::IP; install `perl-base`")),
            why => Err(io::Error::other(why.trim())),
        }
    }
}

fn stdout(output: Output) -> impl AsyncRead + Unpin + Send {
    let wanted = |frame| if let LogOutput::StdOut { message } = frame { message } else { Bytes::new() };
    let chunks = output.map_ok(wanted).try_filter(|bytes| future::ready(!bytes.is_empty()));
    StreamReader::new(chunks.map_err(io::Error::other))
}

async fn receive(
    mut frames: impl AsyncRead + Unpin,
    server: SocketAddr,
    outbox: mpsc::Sender<Vec<u8>>,
) -> io::Result<()> {
    let (mut open, mut answers) = (HashMap::new(), JoinSet::new());
    let mut buffer = vec![0; LARGEST_FRAME];
    loop {
        let (number, length) = (frames.read_u32().await?, frames.read_u32().await?);
        let bytes = buffer.get_mut(..length as usize).ok_or(io::ErrorKind::InvalidData)?;
        if frames.read_exact(bytes).await? == 0 {
            open.remove(&number);
            continue;
        }
        let connection = match open.get_mut(&number) {
            Some(connection) => connection,
            None => {
                let connection = TcpStream::connect(server).await?;
                connection.set_nodelay(true)?;
                let (reader, writer) = connection.into_split();
                answers.spawn(answer(number, reader, outbox.clone()));
                open.entry(number).or_insert(writer)
            }
        };
        // If the server has hung up, `answer` tells the guest.
        _ = connection.write_all(bytes).await;
    }
}

async fn answer(number: u32, mut server: OwnedReadHalf, outbox: mpsc::Sender<Vec<u8>>) {
    let mut buffer = vec![0; LARGEST_FRAME];
    loop {
        let length = server.read(&mut buffer).await.unwrap_or(0);
        let frame = [&number.to_be_bytes(), &(length as u32).to_be_bytes(), &buffer[..length]].concat();
        if outbox.send(frame).await.is_err() || length == 0 {
            return;
        }
    }
}

async fn send(mut frames: mpsc::Receiver<Vec<u8>>, mut guest: Stdin) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        guest.write_all(&frame).await?;
    }
    Ok(())
}
