//! Answers `relay.py`, which serves the connections of a guest that is far away. Every request comes here, to the same
//! session as any other guest's. A large public body does not go back: the relay is told its address and its hash.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use http_body_util::BodyExt;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tmpl_agent::gateway_protocol::{Outbound, Transport, pem};
use tmpl_agent::protocol::{self, DATA, HEADER, MESSAGE};
use tmpl_agent::{Failure, Reply};
use tmpl_backend::outbound_dialer::{Destination, Duplex};
use tmpl_base::error::Error;
use tmpl_base::ui::Ui;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::connection::{Server, address_of};
use super::request::Asked;
use super::{Gateway, refusals};
use crate::net::proxy_server::Response;

pub const PROGRAM: &str = include_str!("relay.py");
/// A smaller body goes with its head, which takes no longer than a request of the relay's own.
const SMALL: u64 = 64 << 10;
/// The user is told why a body of this size is sent.
const NOTABLE: u64 = 1 << 20;
const QUEUED_FRAMES: usize = 16;
const EARLY_CERTIFICATES: usize = 100;

pub struct RelaySettings {
    /// What the addresses in apt's pinned archive begin with. The relay fetches those without asking.
    pub archives: Vec<String>,
    /// Why an address is not to be given to another's machine, if it is not.
    pub why_private: fn(&str) -> Option<&'static str>,
    pub ui: Ui,
}

/// One relay's conversation with the gateway.
pub struct Relaying {
    answerer: Arc<Answerer>,
    /// The agent's last word.
    ended: oneshot::Receiver<Reply<()>>,
}

struct Answerer {
    server: Arc<Server>,
    settings: RelaySettings,
    frames: mpsc::Sender<Vec<u8>>,
    was_used: AtomicBool,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum FromRelay {
    Settings { id: u64 },
    Certificate { id: u64, host: String },
    Request(Relayed),
    NotHttp(Outbound),
    OldTls { to: Peer },
    Distrust { to: Peer },
    Fault { why: String },
}

#[derive(Deserialize)]
struct Relayed {
    id: u64,
    to: Peer,
    method: String,
    target: String,
    headers: Headers,
    has_body: bool,
    /// Why the relay could not fetch the body itself.
    failure: Option<String>,
}

#[derive(Deserialize)]
struct Peer {
    host: String,
    port: u16,
    tls: bool,
}

/// Each character of a value is a byte.
type Headers = Vec<(String, String)>;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum ToRelay<'a> {
    /// The certificates are for the hosts in the lock, and save a round trip each.
    Settings {
        archives: &'a [String],
        certificates: BTreeMap<String, Option<String>>,
    },
    Certificate {
        pem: Option<String>,
    },
    /// `Data` follows unless it has a source, and then `End` or `Break`.
    Head {
        status: u16,
        reason: String,
        headers: Headers,
        source: Option<Source>,
    },
    /// With some of the body, compressed.
    Data,
    End {
        sha256: String,
    },
    Break,
}

#[derive(Serialize)]
struct Source {
    url: String,
    headers: Headers,
}

impl Gateway {
    /// `stream` is a connection to the agent, which has answered `Request::Relay`.
    pub fn serve_relay(&self, stream: Box<dyn Duplex>, settings: RelaySettings) -> Relaying {
        let ((frames, queued), (tell, ended)) = (mpsc::channel(QUEUED_FRAMES), oneshot::channel());
        let (server, was_used) = (self.server.clone(), AtomicBool::new(false));
        let answerer = Arc::new(Answerer { server, settings, frames, was_used });
        let ((reader, writer), same) = (tokio::io::split(stream), answerer.clone());
        self.server.session.spawn(write_frames(queued, writer));
        self.server.session.spawn(async move { drop(tell.send(same.read_frames(reader).await)) });
        Relaying { answerer, ended }
    }
}

impl Relaying {
    /// Returns once the agent has said its last or hung up. It must not be called again after that.
    pub async fn ended(&mut self) -> Reply<()> {
        (&mut self.ended).await.map_err(|error| Failure::of_connection(std::io::Error::other(error)))?
    }

    /// After this, the gateway has heard of all that the step tried, and the guest no longer trusts it.
    pub async fn end(&mut self) -> Reply<()> {
        // If the agent has hung up, it may have said why.
        _ = self.answerer.frames.send(protocol::message(&()).map_err(Failure::of_connection)?).await;
        self.ended().await
    }

    /// Whether the step has needed the gateway.
    pub fn was_used(&self) -> bool {
        self.answerer.was_used.load(Ordering::Relaxed)
    }
}

/// A connection that breaks is the reader's to report.
async fn write_frames(mut queued: mpsc::Receiver<Vec<u8>>, mut writer: impl AsyncWrite + Unpin) {
    while let Some(frame) = queued.recv().await {
        if writer.write_all(&frame).await.is_err() || frame[0] == MESSAGE {
            return;
        }
    }
}

impl Answerer {
    async fn read_frames(self: Arc<Self>, mut reader: impl AsyncRead + Unpin) -> Reply<()> {
        let read = async {
            loop {
                let mut header = [0; HEADER];
                reader.read_exact(&mut header).await?;
                let (tag, length) = protocol::parse(header)?;
                let mut body = vec![0; length];
                reader.read_exact(&mut body).await?;
                if tag == MESSAGE {
                    // Once the agent has hung up, its interceptor is gone.
                    return reader.read(&mut header).await.and_then(|_| protocol::decode(&body));
                }
                let mut line = Bytes::from(body);
                let data = line.split_off(memchr::memchr(b'\n', &line).map_or(0, |end| end + 1));
                self.take(protocol::decode(&line)?, data);
            }
        };
        read.await.map_err(Failure::of_connection)?
    }

    fn take(self: &Arc<Self>, message: FromRelay, data: Bytes) {
        let (session, this) = (&self.server.session, self.clone());
        self.was_used.store(true, Ordering::Relaxed);
        match message {
            FromRelay::Settings { id } => session.spawn(async move { this.send_settings(id).await }),
            FromRelay::Certificate { id, host } => session.spawn(async move {
                this.send(id, ToRelay::Certificate { pem: this.certificate(&host) }, &[]).await;
            }),
            FromRelay::Request(request) => session.spawn(async move { this.answer(request, data).await }),
            FromRelay::NotHttp(Outbound { host, port, transport }) => {
                session.refuse(refusals::not_http(&Destination { host, port, tls: false }, transport));
            }
            FromRelay::OldTls { to } => session.refuse(refusals::old_tls(&to.destination())),
            FromRelay::Distrust { to } => session.note_distrust(&to.host),
            FromRelay::Fault { why } => {
                let why = session.settings.secrets.mask(&why);
                drop(
                    session.fail(Error::failed(format!("the gateway's relay in the sandbox failed: {why}"))),
                );
            }
        }
    }

    async fn send(&self, id: u64, message: ToRelay<'_>, data: &[u8]) {
        let mut line = serde_json::json!(message);
        line["id"] = id.into();
        // If the relay has ended, nobody waits for this.
        _ = self.frames.send(protocol::frame(DATA, &[format!("{line}\n").as_bytes(), data].concat())).await;
    }

    async fn send_settings(&self, id: u64) {
        let locked =
            self.server.session.settings.locked.keys().filter_map(|key| Destination::of(key.url()).ok());
        let hosts: BTreeSet<_> = locked.filter(|to| to.tls).map(|to| to.host).collect();
        let hosts = hosts.into_iter().take(EARLY_CERTIFICATES);
        let certificates = hosts.map(|host| (host.clone(), self.certificate(&host))).collect();
        self.send(id, ToRelay::Settings { archives: &self.settings.archives, certificates }, &[]).await;
    }

    /// With its own key, and never the authority's.
    fn certificate(&self, host: &str) -> Option<String> {
        let issued = self.server.authority.issue(host).map_err(|error| self.server.session.refuse(error));
        let (certificate, key) = issued.ok()?;
        Some(pem(&certificate) + &pem(key.secret_pkcs8_der()).replace(" CERTIFICATE-", " PRIVATE KEY-"))
    }

    async fn answer(&self, relayed: Relayed, body: Bytes) {
        let (session, id) = (&self.server.session, relayed.id);
        let admitted = relayed
            .parsed()
            .ok_or_else(|| refusals::not_http(&relayed.to.destination(), Transport::Tcp))
            .and_then(|(url, head)| session.admit(url, head, relayed.has_body.then_some(body), false));
        let asked = match admitted {
            Ok(asked) => asked,
            Err(refusal) => return self.send_response(id, self.server.refuse(refusal), None).await,
        };
        let (shown, is_head) = (asked.key.shown(), asked.method == Method::HEAD);
        let source = relayed.failure.map_or_else(|| self.source_of(&asked).map_err(String::from), Err);
        let response = session.answer(asked).await;
        let length = response.headers().get(header::CONTENT_LENGTH);
        let size = length.and_then(|it| it.to_str().ok()?.parse().ok()).unwrap_or(u64::MAX);
        let size = if is_head || !response.status().is_success() { 0 } else { size };
        if let (Err(why), NOTABLE..) = (&source, size) {
            let note = format!("sending {shown} from this machine: {why}");
            self.settings.ui.note(session.settings.secrets.mask(&note));
        }
        self.send_response(id, response, source.ok().filter(|_| size >= SMALL)).await;
    }

    fn source_of(&self, asked: &Asked) -> Result<Source, &'static str> {
        let url = asked.url.as_str();
        if asked.is_private {
            return Err("it needs credentials");
        } else if asked.method != Method::GET {
            return Err("it is the answer to a POST");
        } else if self.server.session.settings.mirrors.mirrored(url).is_some() {
            return Err("it comes from a mirror");
        }
        let header = |name: &str| Some((name.to_owned(), asked.key.get(name)?.to_owned()));
        let headers = ["accept", "range"].into_iter().filter_map(header).collect();
        (self.settings.why_private)(url).map_or(Ok(Source { url: url.into(), headers }), Err)
    }

    /// With a source, the relay fetches the body while it is read here, and is sent only its hash.
    async fn send_response(&self, id: u64, response: Response, source: Option<Source>) {
        let ((head, mut body), is_sent, mut sha256) =
            (response.into_parts(), source.is_none(), Sha256::new());
        let text = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
        let usual = head.status.canonical_reason().unwrap_or_default().as_bytes();
        let reason = text(head.extensions.get::<ReasonPhrase>().map_or(usual, ReasonPhrase::as_bytes));
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes())));
        let (status, headers) = (head.status.as_u16(), headers.collect());
        self.send(id, ToRelay::Head { status, reason, headers, source }, &[]).await;
        while let Some(frame) = body.frame().await {
            let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
            match chunk.and_then(|chunk| Ok((is_sent.then(|| compressed(&chunk)).transpose()?, chunk))) {
                Ok((Some(data), _)) => self.send(id, ToRelay::Data, &data).await,
                Ok((None, chunk)) => sha256.update(chunk),
                Err(_) => return self.send(id, ToRelay::Break, &[]).await,
            }
        }
        self.send(id, ToRelay::End { sha256: hex::encode(sha256.finalize()) }, &[]).await;
    }
}

fn compressed(chunk: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(chunk).and_then(|()| encoder.finish())
}

impl Peer {
    fn destination(&self) -> Destination {
        Destination { host: self.host.clone(), port: self.port, tls: self.tls }
    }
}

impl Relayed {
    fn parsed(&self) -> Option<(Url, hyper::http::request::Parts)> {
        let mut request = Request::builder().method(self.method.as_str()).uri(&self.target);
        for (name, value) in &self.headers {
            let bytes: Vec<_> = value.chars().map(u8::try_from).collect::<Result<_, _>>().ok()?;
            request = request.header(name, HeaderValue::from_bytes(&bytes).ok()?);
        }
        let request = request.body(()).ok()?;
        Some((address_of(&self.to.destination(), &request)?, request.into_parts().0))
    }
}
