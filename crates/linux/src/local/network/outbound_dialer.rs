//! Connections for a guest, as the guest itself would have them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tmpl_backend::outbound_dialer::{Destination, Dialer, Duplex, is_loopback};
use tmpl_base::error::{Error, Result};
use tmpl_fetch::net::egress::{ExternalOnlyDialer, connect_any};
use tokio::net::{TcpSocket, TcpStream};

use crate::local::machine::channel_to;
use crate::local::protocol::{Request, SocketKind};

pub struct GuestDialer {
    /// The machine's.
    pub folder: PathBuf,
    /// Whether its own sockets lead anywhere but to its loopback.
    pub routed: bool,
}

impl GuestDialer {
    /// The addresses that the guest has for a host, with no name server.
    async fn look_up(&self, to: &Destination) -> io::Result<Vec<IpAddr>> {
        if let Some(address) = to.address() {
            return Ok(vec![address]);
        }
        if to.is_loopback() {
            return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        }
        let asked = async { channel_to(&self.folder)?.ask(&Request::LookUp(to.host.clone()), &[]).await };
        asked.await.map(|(addresses, _)| addresses).map_err(io::Error::other)
    }

    async fn connect_within(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let kind = if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 };
        let socket = std::net::TcpStream::from(socket(&self.folder, kind).await.map_err(io::Error::other)?);
        socket.set_nonblocking(true)?;
        TcpSocket::from_std_stream(socket).connect(address).await
    }
}

#[async_trait]
impl Dialer for GuestDialer {
    async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        let known = self.look_up(to).await?;
        let within = self.routed || known.iter().copied().any(is_loopback);
        let addresses = match known.is_empty() {
            true => to.resolve().await?,
            false => known.into_iter().map(|address| (address, to.port).into()).collect(),
        };
        match within {
            true => connect_any(addresses, |address| self.connect_within(address)).await,
            false => ExternalOnlyDialer::connect(addresses).await,
        }
    }

    async fn knows(&self, to: &Destination) -> io::Result<bool> {
        Ok(to.address().is_none() && !self.look_up(to).await?.is_empty())
    }
}

/// A new socket in the network namespace of the machine in `folder`.
pub async fn socket(folder: &Path, kind: SocketKind) -> Result<OwnedFd> {
    let ((), mut files) = channel_to(folder)?.ask(&Request::Socket(kind), &[]).await?;
    files.pop().ok_or_else(|| Error::failed("the machine sent no socket"))
}
