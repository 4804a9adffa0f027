//! Connections between host and guest, carried by the API's own streams. That works wherever the daemon
//! is (a Mac's virtual machine, a rootless or a remote one), needs no guest network, and opens no port
//! that another container could reach.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::container_protocol::Request;
use tmpl_agent::{Failure, Reply};
use tmpl_backend::machine_abilities::ProxyListener;
use tmpl_backend::outbound_dialer::{Destination, Dialer, Duplex, Route};
use tmpl_backend::{Machine, agent_client};
use tmpl_base::error::{Context, Error, Result};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;

use super::agent::Streams;
use super::errors::if_found;
use super::machine::Container;

/// For the resolver's own retries, and then a connection.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);

impl Container {
    /// Makes a socket on the host appear on the guest's loopback, until the next call.
    pub(super) async fn open_tunnel(&self) -> Result<ProxyListener> {
        let (streams, port) = (self.streams()?, self.ask::<u16>(&Request::Listen).await?);
        let doing = || "cannot listen for the guest's apt";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context(doing)?;
        let mut tasks = JoinSet::new();
        tasks.spawn(forward(streams, listener.local_addr().context(doing)?));
        self.tunnel.replace(tasks);
        Ok(ProxyListener { listener, url: format!("http://127.0.0.1:{port}") })
    }

    fn streams(&self) -> Result<Streams> {
        let streams = self.init_connection.as_ref().map(|init_connection| init_connection.streams.clone());
        streams.ok_or_else(|| Error::failed("only the run that started a container can serve its apt"))
    }

    /// The container dials by itself, so its network, its firewall and its daemon's machine decide what it reaches.
    pub(super) async fn own_route(&self) -> Result<Route> {
        let engine = &self.daemon.engine;
        let dialer = Box::new(self.streams()?);
        let is_here = engine.is_on_this_host().await?;
        let is_open = match self.isolation().network.as_str() {
            "bridge" => true,
            "none" => false,
            name => if_found(engine.api.inspect_network(name, None).await)
                .map_err(engine.cannot(format!("inspect the network `{name}`")))?
                .is_some_and(|network| network.internal != Some(true)),
        };
        Ok(Route::FromGuest { dialer, uses_host_proxy: is_here && is_open })
    }
}

#[async_trait]
impl Dialer for Streams {
    async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        let dialled = joined(self, Request::Dial { host: to.host.clone(), port: to.port });
        let stream = tokio::time::timeout(DIAL_TIMEOUT, dialled).await?;
        Ok(Box::new(stream.map_err(|failure| io::Error::other(failure.message))?))
    }
}

/// The connection that a request's stream becomes.
async fn joined(streams: &Streams, request: Request) -> Reply<UnixStream> {
    let mut stream = agent_client::send(streams.connect().map_err(Failure::of_connection)?, &request).await?;
    agent_client::receive::<()>(&mut stream).await.map(|()| stream)
}

/// A connection that breaks ends in the guest too, whose apt reports that.
async fn forward(streams: Streams, server: SocketAddr) {
    let mut connections = JoinSet::new();
    loop {
        match joined(&streams, Request::Accept).await {
            Ok(mut guest) => drop(connections.spawn(async move {
                let mut server = TcpStream::connect(server).await?;
                server.set_nodelay(true)?;
                tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut server, 1 << 16, 1 << 16).await
            })),
            // The guest is out of threads or descriptors, which may pass. If it has ended, this is dropped soon.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}
