//! The HTTP proxy through which a guest's apt sees exactly the pinned state. Beyond the pin it reaches the
//! archives on the configured mirrors, and otherwise only what the guest could reach by itself.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Method, Request, StatusCode, header};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;
use tmpl_model::pin::AptPin;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::io::{InspectReader, ReaderStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dependencies::Catalogue;
use super::pinned_files::Pinned;
use super::route::Route;
use super::shared_state::{Archives, locked};
use crate::net::egress::Egress;
use crate::net::proxy_server::{self, Response};
use crate::net::{origin, shown};

const EARLY_DOWNLOADS: usize = 6;
/// A guest can cause any number.
const MAX_FAILURES: usize = 100;

/// Stops, with all its connections and downloads, when it is dropped.
pub struct Proxy {
    server: Arc<Server>,
    _stop: DropGuard,
}

#[derive(Debug, Default)]
pub struct Served {
    /// The sources that apt used outside the pin, sorted.
    pub unpinned: Vec<String>,
    /// What apt asked for and could not be given. It explains a step that failed.
    pub failures: Vec<Error>,
}

/// The same state for the gateway, which has its own way to all else.
#[derive(Clone)]
pub(crate) struct PinnedArchive(Arc<Server>);

struct Server {
    pinned: Pinned,
    stop: CancellationToken,
    early: Semaphore,
    unpinned: Mutex<BTreeSet<String>>,
    failures: Mutex<Vec<Error>>,
}

impl Archives {
    /// It does no work until apt asks for something.
    pub fn proxy(&self, pin: &AptPin, arch: Arch) -> Result<Proxy> {
        self.forgive();
        let server = Arc::new(Server {
            pinned: Pinned::new(self, pin, arch)?,
            stop: CancellationToken::new(),
            early: Semaphore::new(EARLY_DOWNLOADS),
            unpinned: Mutex::default(),
            failures: Mutex::default(),
        });
        Ok(Proxy { _stop: server.stop.clone().drop_guard(), server })
    }
}

impl PinnedArchive {
    pub fn look_ahead(&self, bytes: &[u8]) {
        self.0.look_ahead(bytes);
    }

    /// `None` if the pin does not cover that address.
    pub async fn answer(&self, url: &str) -> Option<Response> {
        self.0.answer_from_pin(url).await
    }

    pub fn is_on_mirror(&self, url: &str) -> bool {
        self.0.pinned.is_on_mirror(url)
    }
}

impl Proxy {
    /// Serves on the current runtime. `egress` is the guest's own way out.
    pub fn listen(&self, listener: std::net::TcpListener, egress: Egress) -> Result<()> {
        let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
        let listener = listener.context(|| "cannot start the apt proxy")?;
        self.server.spawn(self.server.clone().accept(listener, Arc::new(egress)));
        Ok(())
    }

    pub(crate) fn archive(&self) -> PinnedArchive {
        PinnedArchive(self.server.clone())
    }

    /// The files that make a guest's apt use this proxy, which it reaches at `url`.
    pub fn guest_files(&self, url: &str) -> [(&'static str, u32, String); 5] {
        super::guest_config::files(url, &self.server.pinned.pin, &self.server.pinned.hosts())
    }

    pub fn finish(self) -> Served {
        let noted = std::mem::take(&mut *locked(&self.server.unpinned));
        // A bare server says nothing that a suite of it does not.
        let exact = |source: &&String| {
            !noted
                .iter()
                .any(|other| other.strip_prefix(*source).is_some_and(|rest| rest.starts_with(['/', ' '])))
        };
        let unpinned = noted.iter().filter(exact).cloned().collect();
        Served { unpinned, failures: std::mem::take(&mut locked(&self.server.failures)) }
    }
}

impl Server {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, egress: Arc<Egress>) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.spawn(self.clone().converse(stream, egress.clone())),
                Err(error) => {
                    self.fail(Error::failed(format!("the apt proxy cannot take a connection: {error}")));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, egress: Arc<Egress>) {
        // Only speed depends on it.
        drop(stream.set_nodelay(true));
        let server = self.clone();
        let stream = InspectReader::new(stream, move |bytes| server.look_ahead(bytes));
        proxy_server::converse(stream, |request| async { Ok(self.answer(request, &egress).await) }).await;
    }

    /// apt sends many requests at once, and hyper hands them over one by one. Starting on them as
    /// they arrive makes the downloads parallel. A failure here is met again when the request's turn comes.
    fn look_ahead(self: &Arc<Self>, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes);
        for url in text.lines().filter_map(|line| line.strip_prefix("GET ")?.strip_suffix(" HTTP/1.1")) {
            let (server, url) = (self.clone(), url.to_owned());
            self.spawn(async move {
                let _lock = server.early.acquire().await;
                if let Ok(Route::Release(_)) = server.pinned.route(&url).await {
                    drop(Catalogue::open(&server.pinned).await);
                }
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>, egress: &Egress) -> Response {
        let url = request.uri().to_string();
        match *request.method() {
            Method::GET => match self.answer_from_pin(&url).await {
                Some(response) => response,
                None if self.pinned.is_on_mirror(&url) => {
                    self.pass_on(&Egress::unrestricted(), request).await
                }
                None => self.pass_on(egress, request).await,
            },
            Method::CONNECT => self.pass_on(egress, request).await,
            _ => proxy_server::refusal(StatusCode::METHOD_NOT_ALLOWED, "This proxy is for apt only"),
        }
    }

    async fn answer_from_pin(&self, url: &str) -> Option<Response> {
        self.get(url).await.unwrap_or_else(|error| {
            // Not a 5xx, which apt would retry: that has been done here.
            let response = proxy_server::refusal(StatusCode::FAILED_DEPENDENCY, &format!("tmpl: {error}"));
            self.fail(error);
            Some(response)
        })
    }

    async fn get(&self, url: &str) -> Result<Option<Response>> {
        match self.pinned.route(url).await? {
            Route::Release(bytes) => Ok(Some(proxy_server::bytes(bytes))),
            Route::File(path) => file(&path).await.map(Some),
            Route::Absent => {
                Ok(Some(proxy_server::refusal(StatusCode::NOT_FOUND, "Not in the pinned archive")))
            }
            Route::Elsewhere
                if self.pinned.is_snapshot(url) && !self.pinned.archives.mirrors.allow_snapshots() =>
            {
                Err(Error::failed(format!("{} is not pinned, and TMPL_APT_SNAPSHOT is off", shown(url)))
                    .hint("add its suite to the image's `extra_suites`"))
            }
            Route::Elsewhere => Ok(None),
        }
    }

    async fn pass_on(&self, egress: &Egress, request: Request<Incoming>) -> Response {
        let source = source_of(&shown(&proxy_server::target(&request)));
        match proxy_server::pass_on(egress, request, &self.stop).await {
            Ok(response) => {
                locked(&self.unpinned).insert(source);
                response
            }
            Err(error) => proxy_server::failure(&error),
        }
    }

    fn fail(&self, error: Error) {
        let mut failures = locked(&self.failures);
        if failures.len() < MAX_FAILURES
            && failures.iter().all(|known| known.report().message != error.report().message)
        {
            failures.push(error);
        }
    }
}

async fn file(path: &Path) -> Result<Response> {
    let doing = || format!("cannot read {}", path.display());
    let file = tokio::fs::File::open(path).await.context(doing)?;
    let length = file.metadata().await.context(doing)?.len();
    let chunks = ReaderStream::with_capacity(file, 1 << 18).map_ok(Frame::data);
    let mut response = Response::new(StreamBody::new(chunks).boxed_unsync());
    response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    Ok(response)
}

/// The archive and suite of `url`, or else only its server.
fn source_of(url: &str) -> String {
    match url.split_once("/dists/") {
        Some((archive, rest)) => format!("{archive} {}", rest.split('/').next().unwrap_or_default()),
        None => origin(url),
    }
}
