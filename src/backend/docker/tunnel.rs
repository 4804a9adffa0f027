//! Connections between host and guest, carried by the API's own streams. That works wherever the daemon
//! is (a Mac's virtual machine, a rootless or a remote one), needs no guest network, and opens no port
//! that another container could reach.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use bollard::container::LogOutput;
use bytes::Bytes;
use futures_util::{TryStreamExt, future};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::io::StreamReader;

use super::exec::{Output, Process, Stdin};
use super::machine::Container;
use crate::backend::{Duplex, Proxied};
use crate::error::{Context, Error, Result};
use crate::guest::Script;

const LISTENER: &str = include_str!("tunnel.pl");
const CONNECT: Script = Script { name: "tmpl", text: include_str!("connect.sh") };
const CONNECTORS: &str = "command -v perl || command -v socat || command -v nc || command -v bash";
const LARGEST_FRAME: usize = 1 << 16;

impl Container {
    /// Makes a socket on the host appear on the guest's loopback, until the next call.
    pub(super) async fn open_tunnel(&self) -> Result<Option<Proxied>> {
        let Process { output, stdin, .. } =
            self.spawn(Script { name: "tmpl", text: r#"exec perl -e "$1""# }.argv([LISTENER])).await?;
        let mut frames = stdout(output);
        let Ok(port) = frames.read_u16().await else {
            self.site
                .setting
                .ui
                .warn("the guest has no working perl-base, so its apt cannot be given the pin");
            return Ok(None);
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

    pub(super) async fn dial(&self, port: u16) -> Result<Box<dyn Duplex>> {
        let able = async || self.shell(CONNECTORS, &[]).await.map(drop);
        self.can_dial.get_or_try_init(able).await.map_err(|_| {
            Error::usage("on Docker, a forwarded port needs perl, socat, nc or bash in the guest")
                .hint("install one of them in the template")
        })?;
        let Process { output, stdin, .. } = self.spawn(CONNECT.argv([port.to_string()])).await?;
        Ok(Box::new(tokio::io::join(stdout(output), stdin)))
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
