//! Connections that tmpl makes on a guest's behalf. They lead nowhere that the guest could not go by itself.
//!
//! A name is resolved once, and the addresses that were judged are the ones that are connected to.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::select_ok;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tmpl_backend::outbound_dialer::{Destination, Dialer, Duplex, Route, is_loopback};
use tokio::net::TcpStream;

use super::proxies::{Proxy, proxy_for};
use super::{CONNECT_TIMEOUT, tunnel};

/// The head start of each of a name's addresses over the next, as in RFC 8305.
const STAGGER: Duration = Duration::from_millis(250);

pub struct Egress {
    /// Absent for servers that the user chose, which may be anywhere.
    dialer: Option<Box<dyn Dialer>>,
    /// Whether the host's proxy variables count.
    upstream: bool,
}

impl Egress {
    /// Through the proxy that the host's variables name, or else by `dialer`.
    pub fn new(dialer: impl Dialer + 'static) -> Self {
        Self { dialer: Some(Box::new(dialer)), ..Self::unrestricted() }
    }

    /// As far as tmpl itself reaches. Never for a server that a guest chose.
    pub fn unrestricted() -> Self {
        Self { dialer: None, upstream: true }
    }

    /// A raw connection.
    pub(crate) async fn connect(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        match self.upstream_for(to).await? {
            Some(proxy) => tokio::time::timeout(CONNECT_TIMEOUT * 2, tunnel::through(proxy, to)).await?,
            None => self.dial(to).await,
        }
    }

    pub(super) async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        match &self.dialer {
            Some(dialer) => dialer.dial(to).await,
            None => connect_any(to.resolve().await?, TcpStream::connect).await,
        }
    }

    pub(crate) async fn is_proxied(&self, to: &Destination) -> io::Result<bool> {
        Ok(self.upstream_for(to).await?.is_some())
    }

    pub(super) async fn upstream_for(&self, to: &Destination) -> io::Result<Option<&'static Proxy>> {
        let chosen = proxy_for(to);
        if !self.upstream || matches!(chosen, Ok(None)) {
            return Ok(None);
        }
        let Some(dialer) = &self.dialer else { return chosen };
        if to.is_loopback() || dialer.knows(to).await? {
            return Ok(None);
        }
        let Some(proxy) = chosen? else { return Ok(None) };
        // A proxy on this machine reaches its loopback. One elsewhere may be alone in resolving outside names.
        if to.address().is_some() || any_off_limits(&proxy.at.resolve().await?)? {
            return Ok((!any_off_limits(&to.resolve().await.unwrap_or_default())?).then_some(proxy));
        }
        Ok(Some(proxy))
    }
}

impl From<Route> for Egress {
    fn from(route: Route) -> Self {
        match route {
            Route::FromHost => Self::new(ExternalOnlyDialer),
            Route::FromGuest { dialer, uses_host_proxy } => {
                Self { dialer: Some(dialer), upstream: uses_host_proxy }
            }
        }
    }
}

/// Dials from the host, but only other machines.
pub struct ExternalOnlyDialer;

#[async_trait]
impl Dialer for ExternalOnlyDialer {
    async fn dial(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        Self::connect(to.resolve().await?).await
    }
}

impl ExternalOnlyDialer {
    pub async fn connect(addresses: Vec<SocketAddr>) -> io::Result<Box<dyn Duplex>> {
        connect_any(only_external(addresses)?, TcpStream::connect).await
    }
}

/// The same for an HTTP client. That does not ask it about an address in numbers.
pub(crate) struct ExternalOnlyResolver;

impl ExternalOnlyResolver {
    pub async fn resolve_here(to: &Destination) -> io::Result<Vec<SocketAddr>> {
        only_external(to.resolve().await?)
    }
}

impl Resolve for ExternalOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let to = Destination { host: name.as_str().to_owned(), port: 0, tls: false };
        Box::pin(async move { Ok(Box::new(Self::resolve_here(&to).await?.into_iter()) as Addrs) })
    }
}

fn only_external(addresses: Vec<SocketAddr>) -> io::Result<Vec<SocketAddr>> {
    if any_off_limits(&addresses)? {
        let why = "it is the host's own address or link-local, which no guest may reach; \
                   serve it from another machine, or from within the guest";
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    Ok(addresses)
}

/// The first connection that any of the addresses takes.
pub async fn connect_any<F: Future<Output = io::Result<TcpStream>>>(
    addresses: Vec<SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<Box<dyn Duplex>> {
    if addresses.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    let attempts = (0..).zip(addresses).map(|(position, address)| {
        let attempt = connect(address);
        Box::pin(async move {
            if position > 0 {
                tokio::time::sleep(STAGGER * position).await;
            }
            attempt.await
        })
    });
    let (stream, _) = tokio::time::timeout(CONNECT_TIMEOUT, select_ok(attempts)).await??;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

fn any_off_limits(addresses: &[SocketAddr]) -> io::Result<bool> {
    for address in addresses.iter().map(SocketAddr::ip) {
        if is_never_reached(address) || is_own(address)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether it is off limits on every host.
pub(crate) fn is_never_reached(address: IpAddr) -> bool {
    let special = match address {
        IpAddr::V4(v4) => v4.octets()[0] == 0 || v4.is_link_local() || v4.is_broadcast(),
        IpAddr::V6(v6) => v6.segments()[0] == 0 || v6.is_unicast_link_local(),
    };
    special || is_loopback(address) || address.is_multicast()
}

/// Asks the kernel's routes, which know every address and range of this machine. Nothing is sent.
pub fn is_own(address: IpAddr) -> io::Result<bool> {
    // Binding alone would not tell, since `ip_nonlocal_bind` allows any address. IPv4 then finds no route from
    // a foreign one. IPv6 does find one, but picks an address of its own as the source for that address.
    let source = if address.is_ipv4() { address } else { std::net::Ipv6Addr::UNSPECIFIED.into() };
    let routed =
        UdpSocket::bind((source, 0)).and_then(|socket| socket.connect((address, 9)).and(socket.local_addr()));
    let foreign =
        [libc::EADDRNOTAVAIL, libc::ENETUNREACH, libc::EHOSTUNREACH, libc::EINVAL, libc::EAFNOSUPPORT];
    match routed {
        Ok(source) => Ok(source.ip() == address),
        Err(error) if error.raw_os_error().is_some_and(|number| foreign.contains(&number)) => Ok(false),
        Err(error) => Err(error),
    }
}
