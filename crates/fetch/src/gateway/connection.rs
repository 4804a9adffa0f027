//! From a guest's connection to its HTTP requests: plain or over TLS, and made directly or as to a proxy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::http::uri::Authority as UriAuthority;
use hyper::service::service_fn;
use hyper::{Method, Request, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use reqwest::Url;
use tmpl_agent::gateway_protocol::{GATEWAY, Outbound, Transport};
use tmpl_backend::outbound_dialer::{Destination, Duplex};
use tmpl_base::error::Error;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::io::InspectReader;

use super::authority::{Authority, HTTP2};
use super::session::Session;
use super::{refusals, response};
use crate::apt::PinnedArchive;
use crate::net::proxy_server::{self, Response};

const APT_PORT: u16 = 3142;
/// The first byte of a TLS handshake.
const TLS: u8 = 0x16;
/// An HTTP client speaks first. One that is silent on another port is waiting for a greeting, as of FTP or MySQL.
const FIRST_WORD: Duration = Duration::from_secs(5);
/// Of a request's body, which is held in memory.
const MAX_BODY: usize = 16 << 20;

pub struct Server {
    pub session: Arc<Session>,
    pub authority: Arc<Authority>,
    pub apt: Option<PinnedArchive>,
}

/// What a connection was meant for.
struct Peer {
    to: Destination,
    /// It came by way of apt's proxy.
    is_apt: bool,
}

/// Where a guest's apt finds the pinned archive.
pub fn apt_proxy_url() -> String {
    format!("http://{GATEWAY}:{APT_PORT}")
}

impl Server {
    pub async fn accept(self: Arc<Self>, outbound: Outbound, mut stream: Box<dyn Duplex>) {
        let Outbound { host, port, transport } = outbound;
        let to = Destination { host, port, tls: false };
        if transport != Transport::Tcp {
            return self.session.refuse(refusals::not_http(&to, transport));
        }
        let apt = self.apt.clone().filter(|_| to.port == APT_PORT && to.address() == Some(GATEWAY.into()));
        let is_apt = apt.is_some();
        if let Some(apt) = apt {
            stream = Box::new(InspectReader::new(stream, move |bytes| apt.look_ahead(bytes)));
        }
        self.converse(Peer { to, is_apt }, stream).await;
    }

    /// Boxed, since a tunnel or a TLS session leads here again. A connection that breaks is the client's to report.
    fn converse(self: Arc<Self>, peer: Peer, stream: Box<dyn Duplex>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut stream = BufReader::new(stream);
            let is_patient = peer.to.tls || [80, 443, APT_PORT].contains(&peer.to.port);
            let first =
                tokio::time::timeout(if is_patient { Duration::MAX } else { FIRST_WORD }, stream.fill_buf());
            match first.await {
                // Node checks the certificate only after the handshake.
                Ok(Ok([]) | Err(_)) if peer.to.tls => self.session.note_distrust(&peer.to.host),
                Ok(Ok([]) | Err(_)) => {}
                Ok(Ok([TLS, ..])) if !peer.to.tls => self.secure(peer, stream).await,
                Ok(Ok(start)) if begins_request(start) => {
                    let peer = Arc::new(peer);
                    let answer = |request| async { Ok(self.clone().answer(peer.clone(), request).await) };
                    proxy_server::converse(stream, answer).await;
                }
                _ => self.session.refuse(refusals::not_http(&peer.to, Transport::Tcp)),
            }
        })
    }

    async fn secure(self: Arc<Self>, mut peer: Peer, stream: impl Duplex + 'static) {
        let Ok(hello) = LazyConfigAcceptor::new(Default::default(), stream).await else {
            return self.session.refuse(refusals::old_tls(&peer.to));
        };
        peer.to.tls = true;
        peer.to.host = hello.client_hello().server_name().map_or(peer.to.host, str::to_owned);
        let stream = match self.authority.server(&peer.to.host) {
            Ok(config) => hello.into_stream(config).await,
            Err(error) => return self.session.refuse(error),
        };
        match stream {
            Ok(stream) if stream.get_ref().1.alpn_protocol() == Some(HTTP2) => {
                let peer = Arc::new(peer);
                let service = service_fn(move |request| {
                    let answer = self.clone().answer(peer.clone(), request);
                    async { Ok::<_, Infallible>(answer.await) }
                });
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                drop(server.serve_connection(TokioIo::new(stream), service).await);
            }
            Ok(stream) => self.converse(peer, Box::new(stream)).await,
            Err(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::PeerIncompatible(_)) => self.session.refuse(refusals::old_tls(&peer.to)),
                _ => self.session.note_distrust(&peer.to.host),
            },
        }
    }

    async fn answer(self: Arc<Self>, peer: Arc<Peer>, request: Request<Incoming>) -> Response {
        let Some(url) = address_of(&peer.to, &request) else {
            return self.refuse(refusals::not_http(&peer.to, Transport::Tcp));
        };
        if request.method() == Method::CONNECT {
            let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
            let to = Destination {
                host: host.trim_matches(['[', ']']).into(),
                port: port.unwrap_or(443),
                tls: false,
            };
            self.session.clone().spawn(async move {
                if let Ok(tunnel) = hyper::upgrade::on(request).await {
                    self.converse(Peer { to, is_apt: peer.is_apt }, Box::new(TokioIo::new(tunnel))).await;
                }
            });
            return proxy_server::bytes(Vec::new());
        }
        let apt = self.apt.as_ref().filter(|_| peer.is_apt && request.method() == Method::GET);
        if let Some(apt) = apt
            && let Some(response) = apt.answer(url.as_str()).await
        {
            return response;
        }
        let is_on_mirror = apt.is_some_and(|apt| apt.is_on_mirror(url.as_str()));
        let (head, body) = request.into_parts();
        // A request that is refused anyway may be an upload of any size.
        let body = match head.method {
            Method::POST => Limited::new(body, MAX_BODY).collect().await.ok().map(|it| it.to_bytes()),
            _ => None,
        };
        match self.session.admit(url, head, body, is_on_mirror) {
            Ok(asked) => self.session.answer(asked).await,
            Err(refusal) => self.refuse(refusal),
        }
    }

    pub fn refuse(&self, refusal: Error) -> Response {
        let response = response::refusal(403, &self.session.settings.secrets.mask(&refusal.to_string()));
        self.session.refuse(refusal);
        response
    }
}

/// Whether it is a method and a space, as far as it goes.
fn begins_request(start: &[u8]) -> bool {
    start.iter().find(|byte| !byte.is_ascii_uppercase()).is_none_or(|&byte| byte == b' ')
}

pub fn address_of<B>(to: &Destination, request: &Request<B>) -> Option<Url> {
    let uri = request.uri();
    let is_for_proxy = request.version() != Version::HTTP_2 && uri.authority().is_some();
    let url = if is_for_proxy {
        proxy_server::target(request)
    } else {
        let header =
            request.headers().get(HOST).and_then(|host| UriAuthority::try_from(host.as_bytes()).ok());
        let host = uri.host().or(header.as_ref().map(UriAuthority::host)).unwrap_or(&to.host);
        format!("{}://{host}:{}{}", if to.tls { "https" } else { "http" }, to.port, uri.path_and_query()?)
    };
    Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
