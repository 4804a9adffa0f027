//! How the host makes a connection on a guest's behalf.

use std::net::{IpAddr, SocketAddr};
use std::{fmt, io};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use url::Url;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Makes the connections that go through no upstream proxy.
#[async_trait]
pub trait Dialer: Send + Sync {
    async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>>;

    /// Whether the guest has its own meaning for this name, which an upstream proxy would not know.
    async fn knows(&self, _to: &Destination) -> io::Result<bool> {
        Ok(false)
    }
}

/// Where a guest's traffic leaves from.
pub enum Route {
    /// The host, as with a user-mode network.
    FromHost,
    FromGuest {
        dialer: Box<dyn Dialer>,
        /// Whether it is on the host's network, and so has a claim to the host's proxy.
        uses_host_proxy: bool,
    },
}

/// A server, with an address in its usual spelling: `2130706433` and `0x7f.1` are `127.0.0.1`.
pub struct Destination {
    /// Without brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Destination {
    pub fn of(url: &str) -> io::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let read = |url: Url| {
            let host = url.host_str()?.trim_matches(['[', ']']).to_owned();
            Some(Self { host, port: url.port_or_known_default()?, tls: url.scheme() == "https" })
        };
        url.and_then(read)
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "it is no http or https address"))
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    /// Whether it means "this machine" to whoever says it.
    pub fn is_loopback(&self) -> bool {
        let last_label = self.host.trim_end_matches('.').rsplit('.').next();
        last_label == Some("localhost") || self.address().is_some_and(is_loopback)
    }

    pub async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let found = tokio::net::lookup_host((self.host.as_str(), self.port)).await?;
        Ok(found.map(|found| (found.ip().to_canonical(), self.port).into()).collect())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A connection to the unspecified address ends at the loopback too.
pub fn is_loopback(address: IpAddr) -> bool {
    address.is_loopback() || address.is_unspecified()
}
