//! Asks the real server, or its mirror, and puts the body in the cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flate2::write::MultiGzDecoder;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::redirect::Policy;
use reqwest::{Client, Response, Url};
use tmpl_backend::outbound_dialer::Destination;
use tmpl_base::error::{Context, Result};
use tmpl_model::fetches::Answer;
use tokio::sync::watch;

use super::Settings;
use super::request::Asked;
use crate::net::egress::{Egress, ExternalOnlyDialer, ExternalOnlyResolver};
use crate::net::{Downloads, FetchError, StallTimeout, client_trusting, retry};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;
/// Those that clients act on. No other is recorded: it may hold a time, a cookie or a request's id.
const KEPT: [&str; 13] = [
    "accept-ranges",
    "content-disposition",
    "content-encoding",
    "content-range",
    "content-type",
    "docker-content-digest",
    "link",
    "www-authenticate",
    "x-checksum-md5",
    "x-checksum-sha1",
    "x-linked-etag",
    "x-linked-size",
    "x-repo-commit",
];
/// With no body, nothing else can stand for these.
const KEPT_FOR_HEAD: [&str; 2] = ["content-length", "etag"];

pub struct Upstream {
    downloads: Downloads,
    settings: Arc<Settings>,
    /// For mirrors and the host's proxy, and for all else.
    clients: OnceLock<Result<[Client; 2]>>,
}

pub struct Fetched {
    pub answer: Answer,
    pub body: Option<PathBuf>,
    /// For this run alone.
    pub cookies: Vec<HeaderValue>,
    /// That the body came from, after the redirects that the step was not shown.
    pub host: String,
}

/// A body on its way into the cache.
pub struct Arriving {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub length: Option<u64>,
    pub file: File,
    /// It closes without `is_whole` if the transfer breaks off.
    pub progress: watch::Receiver<Progress>,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub size: u64,
    pub is_whole: bool,
}

impl Upstream {
    pub fn new(downloads: Downloads, settings: Arc<Settings>) -> Self {
        Self { downloads, settings, clients: OnceLock::new() }
    }

    /// With `locked`, the answer is wanted only for its body, wherever that has moved.
    pub async fn fetch(
        &self,
        asked: &Asked,
        locked: Option<&Answer>,
        announce: impl Fn(Arriving),
    ) -> Result<Fetched, FetchError> {
        retry(self.downloads.ui(), asked.key.shown(), || self.attempt(asked, locked, &announce)).await
    }

    async fn attempt(
        &self,
        asked: &Asked,
        locked: Option<&Answer>,
        announce: &impl Fn(Arriving),
    ) -> Result<Fetched, FetchError> {
        let (mut url, mut method, mut headers) =
            (asked.url.clone(), asked.method.clone(), asked.headers.clone());
        let (mut is_on_mirror, mut answer, mut cookies) = (asked.is_on_mirror, Answer::empty(0), Vec::new());
        let mut host = url.host_str().unwrap_or_default().to_owned();
        let is_kept_encoded = locked.is_some_and(|it| it.headers.contains_key("content-encoding"));
        if asked.accepts_gzip && method != Method::HEAD && !is_kept_encoded {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let decodes = !is_kept_encoded && (asked.accepts_gzip || locked.is_some());
        for hop in 0..MAX_REDIRECTS {
            let mirrored = self.mirrored(&url)?;
            is_on_mirror |= mirrored.is_some();
            let real = mirrored.unwrap_or_else(|| url.clone());
            let response = self.send(&method, &real, &headers, asked, is_on_mirror).await?;
            answer.status = response.status().as_u16();
            if answer.is_outage() || response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
                return Err(FetchError::of_status(&response));
            }
            // What a redirect says of the file still holds, but not what it says of its own body.
            answer.headers.retain(|name, _| name.starts_with("x-"));
            answer.headers.extend(self.kept(response.headers(), &asked.method));
            cookies
                .extend(response.headers().get_all(header::SET_COOKIE).iter().filter(|_| hop == 0).cloned());
            let location =
                response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection());
            let Some(target) = location.and_then(|to| real.join(str::from_utf8(to.as_bytes()).ok()?).ok())
            else {
                let has_body = response.status().is_success() && asked.method != Method::HEAD;
                // An error's page has a time or a request's id.
                if !response.status().is_success() {
                    answer.headers.retain(|name, _| name == "www-authenticate");
                }
                let body = match has_body {
                    true => Some(self.receive(response, &mut answer, decodes, announce).await?),
                    false => None,
                };
                return Ok(Fetched { answer, body, cookies, host });
            };
            let original = self
                .settings
                .mirrors
                .original(target.as_str(), url.as_str())
                .and_then(|it| Url::parse(&it).ok());
            let stays_on_mirror = is_on_mirror && original.is_none() && target.origin() == real.origin();
            let target = original.unwrap_or(target);
            // A query may be a signature that expires, and a mirror is nobody else's business. The step never sees those.
            let is_lasting =
                target.query().is_none() && !self.settings.redacted(&target).1 && !stays_on_mirror;
            if hop == 0 && locked.is_none() && is_lasting {
                answer.headers.retain(|name, _| name.starts_with("x-"));
                answer.headers.insert("location".into(), target.into());
                return Ok(Fetched { answer, body: None, cookies, host });
            }
            if !stays_on_mirror {
                self.settings.require_allowed(&target)?;
                host = target.host_str().unwrap_or_default().to_owned();
            }
            if !stays_on_mirror && target.origin() != url.origin() {
                headers = self.without_credentials(headers);
            }
            if method == Method::POST && answer.status < 307 {
                method = Method::GET;
            }
            (url, is_on_mirror) = (target, stays_on_mirror);
        }
        Err(FetchError::Refused("it redirects too often".into()))
    }

    fn mirrored(&self, url: &Url) -> Result<Option<Url>, FetchError> {
        let Some(mirrored) = self.settings.mirrors.mirrored(url.as_str()) else { return Ok(None) };
        // A server that decodes a path before it resolves that would leave the mirror's folder.
        let climbs =
            percent_decode_str(url.path()).decode_utf8_lossy().split(['/', '\\']).any(|it| it == "..");
        let mirrored = Url::parse(&mirrored).ok().filter(|_| !climbs);
        mirrored.map(Some).ok_or_else(|| FetchError::Refused("its path leads out of the mirror".into()))
    }

    async fn send(
        &self,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
        asked: &Asked,
        is_on_mirror: bool,
    ) -> Result<Response, FetchError> {
        let unreachable = |error: std::io::Error| FetchError::Unreachable(error.to_string());
        let [anywhere, external] =
            self.clients.get_or_init(|| self.new_clients()).as_ref().map_err(Clone::clone)?;
        let to = Destination::of(url.as_str()).map_err(unreachable)?;
        let is_direct =
            !is_on_mirror && !Egress::new(ExternalOnlyDialer).is_proxied(&to).await.map_err(unreachable)?;
        if is_direct && to.address().is_some() {
            ExternalOnlyResolver::resolve_here(&to).await.map_err(unreachable)?;
        }
        let mut headers = headers.clone();
        // A mirror's own take their place.
        if !url.username().is_empty() {
            headers.remove(header::AUTHORIZATION);
        }
        let request =
            if is_direct { external } else { anywhere }.request(method.clone(), url.clone()).headers(headers);
        let request = if method == Method::POST { request.body(asked.body.clone()) } else { request };
        StallTimeout::new(TIMEOUT).send(request).await
    }

    fn new_clients(&self) -> Result<[Client; 2]> {
        let client = |is_direct| {
            client_trusting(self.settings.authorities.as_deref(), |builder| {
                let builder = builder.redirect(Policy::none()).http2_adaptive_window(true);
                if is_direct { builder.no_proxy().dns_resolver(ExternalOnlyResolver) } else { builder }
            })
        };
        Ok([client(false)?, client(true)?])
    }

    fn kept(&self, headers: &HeaderMap, method: &Method) -> BTreeMap<String, String> {
        let names = KEPT.into_iter().chain(KEPT_FOR_HEAD.into_iter().filter(|_| method == Method::HEAD));
        let value = |name: &str| {
            let text = headers.get(name)?.to_str().ok()?;
            // A link to the next page may be signed.
            let links = text.split(['<', '>', '"']).filter_map(|part| Url::parse(part).ok());
            let links: Vec<_> = links.filter(Url::has_host).collect();
            let is_clean = self.settings.secrets.mask(text) == text
                && !links.iter().any(|it| self.settings.redacted(it).1);
            is_clean.then(|| (name.to_owned(), text.to_owned()))
        };
        names.filter_map(value).collect()
    }

    fn without_credentials(&self, headers: HeaderMap) -> HeaderMap {
        let kept = headers
            .iter()
            .filter(|(name, value)| *name != header::COOKIE && !self.settings.is_credential(name, value));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// A body that was compressed for the way is kept plain, since each server of a CDN may compress it differently.
    async fn receive(
        &self,
        mut response: Response,
        answer: &mut Answer,
        decodes: bool,
        announce: &impl Fn(Arriving),
    ) -> Result<PathBuf, FetchError> {
        let is_gzip = decodes && answer.headers.get("content-encoding").is_some_and(|it| it == "gzip");
        if is_gzip {
            answer.headers.remove("content-encoding");
        }
        let (mut entry, (tell, progress)) =
            (self.downloads.new_entry()?, watch::channel(Progress::default()));
        let length = response.content_length().filter(|_| !is_gzip);
        let file = entry.reader().context(|| "cannot share a download")?;
        announce(Arriving { status: answer.status, headers: answer.headers.clone(), length, file, progress });
        let (mut stall_timeout, mut decoder) = (StallTimeout::new(TIMEOUT), MultiGzDecoder::new(Vec::new()));
        let damaged = |error: std::io::Error| FetchError::Cut(error.to_string());
        while let Some(chunk) = stall_timeout.chunk(&mut response).await? {
            // A little at a time, since each byte may stand for a thousand.
            for piece in chunk.chunks(if is_gzip { 4096 } else { usize::MAX }) {
                if is_gzip {
                    decoder.write_all(piece).map_err(damaged)?;
                }
                entry.append(if is_gzip { decoder.get_ref() } else { piece })?;
                decoder.get_mut().clear();
            }
            tell.send_replace(Progress { size: entry.size, is_whole: false });
        }
        if is_gzip {
            entry.append(&decoder.finish().map_err(damaged)?)?;
        }
        answer.size = entry.size;
        let (path, sha256) = entry.keep()?;
        answer.sha256 = sha256;
        tell.send_replace(Progress { size: answer.size, is_whole: true });
        Ok(path)
    }
}
