//! Judges one connection of the guest's, and carries it.
//!
//! Many sites may share the address of one that is allowed. So the name in a TLS hello, and that in every plain HTTP
//! request, is judged too. On the ports of the web nothing else passes, since a server might read a name in it.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::uri::Authority;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tmpl_agent::gateway_protocol::{Outbound, Transport};
use tmpl_agent::mux::locked;
use tmpl_backend::outbound_dialer::{Destination, Duplex};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::PinnedApt;
use super::opening::{self, Opening};
use super::refusals::{Log, Refusal};
use super::rule::{Rule, canonical};
use crate::apt::PinnedArchive;
use crate::gateway::apt_proxy_url;
use crate::net::egress::Egress;
use crate::net::proxy_server::{self, Response};

const WEB_PORTS: [u16; 2] = [80, 443];
/// A client that is silent for this long may be waiting for the server's greeting.
const GREETING: Duration = Duration::from_millis(100);
const OPENING_TIMEOUT: Duration = Duration::from_secs(60);
/// For a client that is refused to say what it speaks, and so to be told in those terms.
const LAST_WORD: Duration = Duration::from_secs(1);
/// The fatal alert `access_denied`.
const TLS_DENIED: [u8; 7] = [0x15, 3, 3, 0, 2, 2, 49];
const BUFFER: usize = 1 << 16;

pub struct Filter {
    pub rules: Vec<Rule>,
    pub apt: Option<PinnedApt>,
    pub log: Log,
    pub egress: Egress,
    pub stop: CancellationToken,
}

/// A `CONNECT` that has been granted.
type Tunnel = (Destination, OnUpgrade);

impl Filter {
    /// A connection that breaks is the client's to report.
    pub async fn accept(&self, Outbound { host, port, transport }: Outbound, stream: Box<dyn Duplex>) {
        if transport != Transport::Tcp {
            let protocol = if transport == Transport::Udp { "UDP" } else { "ICMP" };
            return drop(self.refuse(&host, port, &format!("only TCP is carried, and this is {protocol}")));
        }
        let tunnel = if format!("http://{host}:{port}") == apt_proxy_url() {
            self.serve_apt(Destination { host, port, tls: false }, stream).await
        } else {
            match self.judge(&host, port) {
                Ok(to) => self.carry(to, stream).await,
                Err(refusal) => turn_away(stream, &refusal).await,
            }
        };
        // A tunnel within that one is dropped, or the guest could pile them up.
        if let Ok(Some((to, upgrade))) = tunnel
            && let Ok(stream) = upgrade.await
        {
            drop(self.carry(to, Box::new(TokioIo::new(stream))).await);
        }
    }

    fn judge(&self, host: &str, port: u16) -> Result<Destination, Refusal> {
        let host = canonical(host).ok_or_else(|| self.refuse(host, port, "it is no host's name"))?;
        // What is not plain HTTP goes by the proxy for https.
        let to = Destination { host, port, tls: true };
        match self.rules.iter().any(|rule| rule.allows(&to)) {
            true => Ok(to),
            false => Err(self.refuse(&to.host, port, "it is not allowed")),
        }
    }

    /// It is logged before the guest hears of it.
    fn refuse(&self, host: &str, port: u16, reason: &str) -> Refusal {
        let refusal = Refusal::new(host, port, reason);
        self.log.add(&refusal);
        refusal
    }

    async fn carry(&self, to: Destination, stream: Box<dyn Duplex>) -> io::Result<Option<Tunnel>> {
        let (is_web, mut guest, mut early) = (WEB_PORTS.contains(&to.port), BufReader::new(stream), None);
        if !is_web && timeout(GREETING, guest.fill_buf()).await.is_err() {
            let mut server = BufReader::new(self.connect(&to).await?);
            tokio::select! {
                biased;
                _ = guest.fill_buf() => early = Some(server),
                _ = server.fill_buf() => return splice(guest, server).await,
            }
        }
        let (opening, guest) = timeout(OPENING_TIMEOUT, opening::read(guest)).await??;
        let refuse = |reason| Err(self.refuse(&to.host, to.port, reason));
        let judged = match opening {
            Opening::WebSocket(name) if !is_web => self.judge(&name, to.port).map(drop),
            Opening::Http | Opening::WebSocket(_) => {
                drop(early);
                return Ok(self.converse(&to, None, guest).await);
            }
            Opening::Tls(Some(name)) => self.judge(&name, to.port).map(drop),
            Opening::Tls(None) if is_web && to.address().is_none() => refuse("its TLS names no server"),
            Opening::Other if is_web => refuse("only HTTP and TLS pass on this port"),
            Opening::Unreadable => refuse("the name of the server that it asks for cannot be read"),
            Opening::Tls(None) | Opening::Other => Ok(()),
        };
        match (judged, early) {
            (Err(refusal), _) => turn_away(guest, &refusal).await,
            (Ok(()), Some(server)) => splice(guest, server).await,
            (Ok(()), None) => splice(guest, self.connect(&to).await?).await,
        }
    }

    /// The guest sees only a connection that ends, so the log has the cause.
    async fn connect(&self, to: &Destination) -> io::Result<Box<dyn Duplex>> {
        let connected = self.egress.connect(to).await;
        connected
            .inspect_err(|error| drop(self.refuse(&to.host, to.port, &format!("no connection: {error}"))))
    }

    async fn serve_apt(&self, to: Destination, stream: Box<dyn Duplex>) -> io::Result<Option<Tunnel>> {
        // One for each connection, so that a mirror that was down is asked again.
        let proxy = match self.apt.as_ref().map(|it| it.archives.proxy(&it.pin, it.arch)) {
            Some(proxy) => proxy.map_err(|error| error.to_string()),
            None => Err("apt's proxy needs `--apt-mirror`".into()),
        };
        match proxy {
            Ok(proxy) => Ok(self.converse(&to, Some(&proxy.archive()), stream).await),
            Err(reason) => turn_away(stream, &self.refuse(&to.host, to.port, &reason)).await,
        }
    }

    /// Boxed, since the compiler cannot follow futures that are nested so deeply.
    fn converse<'a>(
        &'a self,
        to: &'a Destination,
        apt: Option<&'a PinnedArchive>,
        guest: Box<dyn Duplex>,
    ) -> BoxFuture<'a, Option<Tunnel>> {
        Box::pin(async move {
            let tunnel = Mutex::new(None);
            let forbidden = |refusal| proxy_server::refusal(StatusCode::FORBIDDEN, &told(&refusal));
            proxy_server::converse(guest, |request| async {
                Ok(self.answer(to, apt, request, &tunnel).await.unwrap_or_else(forbidden))
            })
            .await;
            locked(&tunnel).take()
        })
    }

    /// The request goes to the server that it names, whichever the connection was made to.
    async fn answer(
        &self,
        peer: &Destination,
        apt: Option<&PinnedArchive>,
        mut request: Request<Incoming>,
        tunnel: &Mutex<Option<Tunnel>>,
    ) -> Result<Response, Refusal> {
        let malformed = || self.refuse(&peer.host, peer.port, "its request names no http or https address");
        let url = address_of(peer, &request).ok_or_else(malformed)?;
        if let Some(apt) = apt.filter(|_| request.method() == Method::GET)
            && let Some(response) = apt.answer(&url).await
        {
            return Ok(response);
        }
        let named = Destination::of(&url).map_err(|_| malformed())?;
        let to = self.judge(&named.host, named.port)?;
        if request.method() == Method::CONNECT {
            *locked(tunnel) = Some((to, hyper::upgrade::on(request)));
            return Ok(proxy_server::bytes(Vec::new()));
        }
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let judged = format!("{}://{to}{path}", if named.tls { "https" } else { "http" });
        *request.uri_mut() = judged.parse().map_err(|_| malformed())?;
        Ok(proxy_server::pass_on(&self.egress, request, &self.stop).await.unwrap_or_else(|error| {
            self.refuse(&to.host, to.port, &error.to_string().replacen(&format!(" to {to}"), "", 1));
            proxy_server::failure(&error)
        }))
    }
}

fn address_of(peer: &Destination, request: &Request<Incoming>) -> Option<String> {
    if request.uri().authority().is_some() {
        return Some(proxy_server::target(request));
    }
    let header =
        request.headers().get(HOST).map(|host| Authority::try_from(host.as_bytes())).transpose().ok()?;
    let path = request.uri().path_and_query().filter(|path| path.as_str().starts_with('/'))?;
    Some(format!("http://{}:{}{path}", header.as_ref().map_or(&*peer.host, Authority::host), peer.port))
}

async fn splice(mut guest: impl Duplex, mut server: impl Duplex) -> io::Result<Option<Tunnel>> {
    tokio::io::copy_bidirectional_with_sizes(&mut guest, &mut server, BUFFER, BUFFER).await.map(|_| None)
}

async fn turn_away(guest: Box<dyn Duplex>, refusal: &Refusal) -> io::Result<Option<Tunnel>> {
    let tell = async {
        let (opening, mut guest) = opening::read(guest).await?;
        let words = told(refusal);
        let response = format!(
            "HTTP/1.1 403 {words}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{words}\n",
            words.len() + 1
        );
        match opening {
            Opening::Tls(_) => guest.write_all(&TLS_DENIED).await?,
            Opening::Http | Opening::WebSocket(_) => guest.write_all(response.as_bytes()).await?,
            Opening::Unreadable | Opening::Other => return Ok(()),
        }
        // What is left unread would reset the connection before the client has read that.
        guest.shutdown().await?;
        tokio::io::copy(&mut guest, &mut tokio::io::sink()).await.map(drop)
    };
    timeout(LAST_WORD, tell).await?.map(|()| None)
}

fn told(refusal: &Refusal) -> String {
    format!("tmpl refused {refusal}")
}
