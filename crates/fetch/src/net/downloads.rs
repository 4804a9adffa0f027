//! Fetches a file once per machine, in constant memory, and hands it out only under the right hash.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Client, Response, StatusCode};
use tmpl_backend::timeout::announced;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::home::Home;
use tmpl_base::ui::Ui;
use tokio::sync::{Mutex, OnceCell};

use super::cache::{self, Entry, Part};
use super::rate_limit::Throttle;
use super::{FetchError, StallTimeout, origin, shown};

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
        Self { home: home.clone(), ui: ui.clone(), client: Arc::default(), throttles: None }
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
        let attempt = || announced(&self.ui, server.clone(), self.get_once(url, from));
        let Some(throttles) = &self.throttles else { return attempt().await };
        let throttle = throttles.lock().await.entry(server.clone()).or_default().clone();
        throttle.send(&self.ui, &server, attempt).await
    }

    async fn get_once(&self, url: &str, from: u64) -> Result<Response, FetchError> {
        let mut asked = Vec::from([url.to_owned()]);
        loop {
            let mut request = self.client().await?.get(&asked[asked.len() - 1]);
            if from > 0 {
                request = request.header(RANGE, format!("bytes={from}-"));
            }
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
        let part = match cache::claim(&self.home, &self.ui, wanted.sha256).await? {
            Entry::Whole(path) => return Ok(path),
            Entry::Missing(part) => part,
        };
        let (mut resumed, mut restarted) = (false, false);
        let (mut failures, mut furthest) = (0, part.size()?);
        loop {
            let fault = match self.append(url, &part, wanted.size, label, &mut resumed).await {
                Ok(()) => match part.keep().await? {
                    Ok(path) => return Ok(path),
                    // The earlier bytes may be at fault, so the server gets one clean try.
                    Err(_) if resumed && !restarted => {
                        (restarted, furthest) = (true, 0);
                        continue;
                    }
                    Err(actual) => return Err(FetchError::Mismatch(actual)),
                },
                Err(fault) => fault,
            };
            // A poor line that keeps making headway is not given up on.
            let size = part.size()?;
            failures = if fault.is_headway(size.saturating_sub(furthest)) { 0 } else { failures + 1 };
            furthest = furthest.max(size);
            self.pause(url, fault, failures).await?;
        }
    }

    /// Adds the rest of the file to `part`. Sets `resumed` if earlier bytes were kept.
    async fn append(
        &self,
        url: &str,
        part: &Part,
        limit: u64,
        label: Option<&str>,
        resumed: &mut bool,
    ) -> Result<(), FetchError> {
        let mut size = part.size()?;
        let (mut response, mut stall_timeout) = (self.get(url, size).await?, StallTimeout::new(TIMEOUT));
        let range = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
        let follows = range.is_some_and(|range| range.starts_with(&format!("bytes {size}-")));
        match response.status() {
            StatusCode::OK => {
                part.clear()?;
                (size, *resumed) = (0, false);
            }
            StatusCode::PARTIAL_CONTENT if size > 0 && follows => *resumed = true,
            // The part is whole already, or is not the start of this file. Its hash will tell.
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if size > 0 => {
                *resumed = true;
                return Ok(());
            }
            _ => return Err(FetchError::of_status(&response)),
        }
        let total = response.content_length().map(|rest| rest.saturating_add(size));
        let bar = label.map(|label| self.ui.transfer(label, total));
        bar.iter().for_each(|bar| bar.restart_at(size));
        while let Some(chunk) = stall_timeout.chunk(&mut response).await? {
            size += chunk.len() as u64;
            if size > limit {
                part.clear()?;
                return Err(FetchError::TooLong);
            }
            (&part.file).write_all(&chunk).context(|| part.doing())?;
            bar.iter().for_each(|bar| bar.advance(chunk.len() as u64));
        }
        Ok(())
    }

    async fn pause(&self, url: &str, fault: FetchError, failures: u32) -> Result<(), FetchError> {
        let Some(pause) = fault.pause(failures) else { return Err(fault) };
        self.ui.detail(format!("  {}: {fault}; trying again", shown(url)));
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// A small file whose hash is not known yet. Nothing is cached.
    pub async fn read(&self, url: &str, limit: u64) -> Result<Vec<u8>, FetchError> {
        let mut failures = 0;
        loop {
            match self.read_once(url, limit).await {
                Ok(bytes) => return Ok(bytes),
                Err(fault) => {
                    failures += 1;
                    self.pause(url, fault, failures).await?;
                }
            }
        }
    }

    async fn read_once(&self, url: &str, limit: u64) -> Result<Vec<u8>, FetchError> {
        let response = self.get(url, 0).await?;
        if response.status() != StatusCode::OK {
            return Err(FetchError::of_status(&response));
        }
        StallTimeout::new(TIMEOUT).body(response, limit).await
    }

    pub async fn cached(&self, sha256: Digest) -> Result<Option<PathBuf>> {
        cache::find(&self.home, sha256).await
    }

    /// Caches a file that is made here, such as an unpacked index. `make` runs on another thread.
    pub async fn derive(
        &self,
        name: &str,
        sha256: Digest,
        make: impl FnOnce(&mut File) -> io::Result<()> + Send + 'static,
    ) -> Result<PathBuf> {
        let mut part = match cache::claim(&self.home, &self.ui, sha256).await? {
            Entry::Whole(path) => return Ok(path),
            Entry::Missing(part) => part,
        };
        part.clear()?;
        let doing = || format!("cannot cache {name}");
        let work = tokio::task::spawn_blocking(move || make(&mut part.file).map(|()| part));
        let part = work.await.context(doing)?.context(doing)?;
        let wrong = |actual| Error::failed(format!("{name} has the checksum {actual}, not {sha256}"));
        part.keep().await?.map_err(wrong)
    }
}
