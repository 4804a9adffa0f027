//! Fetches a file once per machine, in constant memory, and hands it out only under the right hash.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use tmpl_agent::mux::locked;
use tmpl_backend::timeout::announced;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_base::ui::{Transfer, Ui};
use tmpl_model::fetches::{self, Fetches};
use tokio::sync::{Mutex, OnceCell};

use super::cache::{self, Entry, NewEntry, Part};
use super::rate_limit::Throttle;
use super::resume::{self, Resumable, starting_at};
use super::{FetchError, StallTimeout, VendorFolder, origin, retry, shown};

/// How long a server may stay silent. A transfer that keeps moving has no limit here.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Downloads {
    home: Home,
    ui: Ui,
    client: Arc<OnceCell<Client>>,
    /// By server. Absent unless busy servers are waited for.
    throttles: Option<Arc<Throttles>>,
    is_offline: bool,
    /// A second place to look, after the cache.
    vendor: Option<VendorFolder>,
    usage: Arc<std::sync::Mutex<Usage>>,
}

/// The files that have been handed out by their hashes.
#[derive(Clone, Default)]
struct Usage {
    files: BTreeSet<Digest>,
    /// The compressed form of each that is made from one.
    packed: BTreeMap<Digest, Digest>,
    /// By the digest of a step's entries in its lock.
    substitutes: BTreeMap<Digest, Fetches>,
}

type Throttles = Mutex<HashMap<String, Arc<Throttle>>>;

/// What is known of a file before it is fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub sha256: Digest,
    /// A server that sends more than this is cut off.
    pub size: u64,
}

impl Downloads {
    pub fn new(home: &Home, ui: &Ui) -> Self {
        let (client, throttles, is_offline, vendor, usage) = Default::default();
        Self { home: home.clone(), ui: ui.clone(), client, throttles, is_offline, vendor, usage }
    }

    /// One that asks no server.
    pub fn offline(self) -> Self {
        Self { is_offline: true, ..self }
    }

    pub fn with_vendor(self, vendor: Option<VendorFolder>) -> Self {
        Self { vendor, ..self }
    }

    pub fn is_offline(&self) -> bool {
        self.is_offline
    }

    /// For a file that an offline build needs, and `cached` did not give.
    pub fn lacks(&self, what: &str, sha256: Digest) -> Error {
        match &self.vendor {
            Some(vendor) => vendor.lacks(what, sha256),
            None => Error::failed(format!("{what} is not in the cache"))
                .hint("build once without `--offline`, or with `--vendor DIR`"),
        }
    }

    /// For whoever is about to ask `server`.
    pub(crate) fn refuse_offline(&self, server: &str) -> Result<()> {
        match self.is_offline {
            true => Err(Error::failed(format!("cannot ask {server}, since this build is offline"))
                .hint("build without `--offline`, `--vendor` and TMPL_VENDOR")),
            false => Ok(()),
        }
    }

    pub(crate) fn note_packed(&self, plain: Digest, packed: Digest) {
        locked(&self.usage).packed.insert(plain, packed);
    }

    pub(crate) fn note_substitutes(&self, entries: &Fetches, answers: Fetches) {
        locked(&self.usage).substitutes.insert(fetches::digest(entries), answers);
    }

    /// What a step with these entries was given, if that had newer indexes: in this run, or else when it was vendored.
    pub fn substitutes(&self, entries: &Fetches) -> Result<Fetches> {
        let Some(vendor) = &self.vendor else { return Ok(Fetches::new()) };
        let noted = locked(&self.usage).substitutes.get(&fetches::digest(entries)).cloned();
        noted.map_or_else(|| vendor.substitutes(entries), Ok)
    }

    fn noted(&self, sha256: Digest, path: PathBuf) -> PathBuf {
        locked(&self.usage).files.insert(sha256);
        path
    }

    /// The files that it has handed out so far, each in its smallest form that is at hand.
    pub async fn used(&self) -> Result<BTreeSet<Digest>> {
        let Usage { mut files, packed, .. } = locked(&self.usage).clone();
        for (plain, packed) in packed {
            if files.contains(&plain) && self.cached(packed).await?.is_some() {
                files.remove(&plain);
                files.insert(packed);
            }
        }
        Ok(files)
    }

    /// One that waits for minutes while a server throttles it, for files that no other server has.
    pub fn patient(&self) -> Self {
        Self { throttles: Some(Arc::default()), ..self.clone() }
    }

    async fn client(&self) -> Result<&Client> {
        self.client.get_or_try_init(async || super::client_with(|builder| builder)).await
    }

    /// Asks for the file from that byte on.
    async fn get(&self, url: &str, from: u64) -> Result<Response, FetchError> {
        let server = origin(url);
        self.refuse_offline(&server)?;
        let attempt = || announced(&self.ui, server.clone(), self.get_once(url, from));
        let Some(throttles) = &self.throttles else { return attempt().await };
        let throttle = throttles.lock().await.entry(server.clone()).or_default().clone();
        throttle.send(&self.ui, &server, attempt).await
    }

    async fn get_once(&self, url: &str, from: u64) -> Result<Response, FetchError> {
        let mut asked = Vec::from([url.to_owned()]);
        loop {
            let request = starting_at(self.client().await?.get(&asked[asked.len() - 1]), from);
            let response = StallTimeout::new(TIMEOUT).send(request).await?;
            // reqwest drops the proxy's password when it follows a redirect to another plain HTTP server.
            let reached = response.url().to_string();
            let is_refused = response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            if !is_refused || asked.contains(&reached) || asked.len() > MAX_REDIRECTS {
                return Ok(response);
            }
            asked.push(reached);
        }
    }

    /// The path of the file in the cache, which callers must not change.
    pub async fn fetch(&self, url: &str, sha256: &Digest) -> Result<PathBuf> {
        let wanted = Wanted { sha256: *sha256, size: u64::MAX };
        let address = shown(url);
        self.try_fetch(url, wanted, address.rsplit('/').next()).await.map_err(|fault| match fault {
            FetchError::Local(error) => error,
            FetchError::Mismatch(actual) => Error::failed(format!("the checksum of {address} is wrong"))
                .detail(format!("expected {sha256}"))
                .detail(format!("received {actual}"))
                .hint("if the file was meant to change, check it and set `sha256` to what was received"),
            other => Error::failed(format!("cannot download {address}: {other}")).hint(other.hint()),
        })
    }

    /// Like `fetch`, for a caller that has other addresses to try. Without a label there is no bar.
    pub async fn try_fetch(
        &self,
        url: &str,
        wanted: Wanted,
        label: Option<&str>,
    ) -> Result<PathBuf, FetchError> {
        if self.is_offline || self.vendor.is_some() {
            match self.cached(wanted.sha256).await? {
                Some(path) => return Ok(path),
                None if self.is_offline => return Err(self.lacks(&shown(url), wanted.sha256).into()),
                None => {}
            }
        }
        let part = match cache::claim(&self.home, &self.ui, wanted.sha256).await? {
            Entry::Whole(path) => return Ok(self.noted(wanted.sha256, path)),
            Entry::Missing(part) => part,
        };
        let file = ToCache { downloads: self, url, part, limit: wanted.size, label };
        resume::download(&self.ui, &shown(url), &file).await.map(|path| self.noted(wanted.sha256, path))
    }

    /// A small file whose hash is not known yet. Nothing is cached.
    pub async fn read(&self, url: &str, limit: u64) -> Result<Vec<u8>, FetchError> {
        retry(&self.ui, shown(url), || self.read_once(url, limit)).await
    }

    async fn read_once(&self, url: &str, limit: u64) -> Result<Vec<u8>, FetchError> {
        let response = self.get(url, 0).await?;
        if response.status() != StatusCode::OK {
            return Err(FetchError::of_status(&response));
        }
        StallTimeout::new(TIMEOUT).body(response, limit).await
    }

    pub async fn cached(&self, sha256: Digest) -> Result<Option<PathBuf>> {
        let found = match (cache::find(&self.home, sha256).await?, &self.vendor) {
            (None, Some(vendor)) => vendor.find(sha256).await?,
            (found, _) => found,
        };
        Ok(found.map(|path| self.noted(sha256, path)))
    }

    pub(crate) fn new_entry(&self) -> Result<NewEntry> {
        NewEntry::create(&self.home)
    }

    pub(crate) fn ui(&self) -> &Ui {
        &self.ui
    }

    /// Caches a file that is made here, such as an unpacked index. `make` runs on another thread.
    pub async fn derive(
        &self,
        name: &str,
        sha256: Digest,
        make: impl FnOnce(&mut File) -> io::Result<()> + Send + 'static,
    ) -> Result<PathBuf> {
        let mut part = match cache::claim(&self.home, &self.ui, sha256).await? {
            Entry::Whole(path) => return Ok(self.noted(sha256, path)),
            Entry::Missing(part) => part,
        };
        part.clear()?;
        let doing = || format!("cannot cache {name}");
        let work = tokio::task::spawn_blocking(move || make(&mut part.file).map(|()| part));
        let part = work.await.context(doing)?.context(doing)?;
        let wrong = |actual| Error::failed(format!("{name} has the checksum {actual}, not {sha256}"));
        part.keep().await?.map(|path| self.noted(sha256, path)).map_err(wrong)
    }
}

/// A file on its way into the cache.
struct ToCache<'a> {
    downloads: &'a Downloads,
    url: &'a str,
    part: Part,
    limit: u64,
    label: Option<&'a str>,
}

impl Resumable for ToCache<'_> {
    type Output = PathBuf;
    type Error = FetchError;
    const TIMEOUT: Duration = TIMEOUT;

    async fn request(&self, from: u64) -> Result<Response, FetchError> {
        let response = self.downloads.get(self.url, from).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if from > 0 => Ok(response),
            _ => Err(FetchError::of_status(&response)),
        }
    }

    fn limit(&self) -> u64 {
        self.limit
    }

    fn bar(&self, total: Option<u64>) -> Option<impl Borrow<Transfer>> {
        self.label.map(|label| self.downloads.ui.transfer(label, total))
    }

    fn size(&self) -> Result<u64> {
        self.part.size()
    }

    fn append(&self, bytes: &[u8]) -> Result<()> {
        (&self.part.file).write_all(bytes).context(|| self.part.doing())
    }

    fn clear(&self) -> Result<()> {
        self.part.clear()
    }

    async fn finish(&self) -> Result<Result<PathBuf, Digest>> {
        self.part.keep().await
    }
}
