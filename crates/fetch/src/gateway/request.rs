//! Admits a step's request, and names it as a lock does.

use bytes::Bytes;
use hyper::Method;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use reqwest::Url;
use tmpl_backend::outbound_dialer::Destination;
use tmpl_base::error::Result;
use tmpl_model::fetches::FetchKey;

use super::{Settings, git, refusals};
use crate::net::egress::is_never_reached;
use crate::net::proxy_server::drop_hop_headers;

/// The gateway gives whole answers, which do not depend on what a client has in its cache.
const NOT_PASSED: [HeaderName; 8] = [
    header::ACCEPT_ENCODING,
    header::CONTENT_LENGTH,
    header::HOST,
    header::IF_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_NONE_MATCH,
    header::IF_RANGE,
    header::IF_UNMODIFIED_SINCE,
];
const CREDENTIAL_WORDS: [&str; 6] = ["auth", "token", "api-key", "apikey", "secret", "art-api"];

pub struct Asked {
    pub key: FetchKey,
    /// As the step asked for it, with any credential.
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub accepts_gzip: bool,
    pub is_private: bool,
    /// The user has chosen that server, so it may be anywhere.
    pub is_on_mirror: bool,
}

impl Asked {
    /// The request for a locked body, if the key says all of it.
    pub fn of_key(key: &FetchKey) -> Option<Self> {
        let header =
            |name: HeaderName| Some((name.clone(), HeaderValue::from_str(key.get(name.as_str())?).ok()?));
        Some(Self {
            key: key.clone(),
            url: Url::parse(key.url()).ok().filter(|_| key.method() == "GET")?,
            method: Method::GET,
            headers: [header::ACCEPT, header::RANGE].into_iter().filter_map(header).collect(),
            body: Bytes::new(),
            accepts_gzip: false,
            is_private: false,
            is_on_mirror: false,
        })
    }
}

impl Settings {
    /// `body` is absent if it could not be read.
    pub(super) fn admit(
        &self,
        mut url: Url,
        head: Parts,
        body: Option<Bytes>,
        is_on_mirror: bool,
    ) -> Result<Asked> {
        let Parts { method, mut headers, .. } = head;
        // A mirror's index may link to the mirror itself.
        url = self
            .mirrors
            .original(url.as_str(), "")
            .and_then(|original| Url::parse(&original).ok())
            .unwrap_or(url);
        let (address, has_secret) = self.redacted(&url);
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let is_gzip = text("content-encoding").is_some_and(|encoding| encoding.contains("gzip"));
        let reading = body.as_ref().and_then(|body| git::reading(&url, body, is_gzip));
        if headers.get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return Err(refusals::changes_upstream(&format!("a WebSocket to {address}")));
        } else if !matches!(method, Method::GET | Method::HEAD) && reading.is_none() {
            return Err(refusals::changes_upstream(&format!("{method} {address}")));
        }
        if !is_on_mirror {
            self.require_allowed(&url)?;
        }
        let has_credentials = headers.iter().any(|(name, value)| self.is_credential(name, value));
        let accept =
            text("accept").filter(|accept| *accept != "*/*" && reading.is_none() && !accept.is_empty());
        let key = FetchKey::new(method.as_str(), &address)
            .with("accept", accept.map(|accept| self.secrets.mask(accept)).as_deref())
            .with("range", text("range"))
            .with("protocol", text("git-protocol"))
            .with("git", reading.as_deref())
            // A client may try without them first.
            .with("credentials", has_credentials.then_some("yes"));
        let accepts_gzip =
            text("accept-encoding").is_some_and(|it| it.contains("gzip")) && text("range").is_none();
        drop_hop_headers(&mut headers);
        NOT_PASSED
            .iter()
            .chain([&HeaderName::from_static("http2-settings")])
            .for_each(|name| drop(headers.remove(name)));
        let (body, is_private) = (body.unwrap_or_default(), has_secret || has_credentials);
        Ok(Asked { key, url, method, headers, body, accepts_gzip, is_private, is_on_mirror })
    }

    /// Goes by the address alone, so that a replay refuses just what the recording did.
    pub(super) fn require_allowed(&self, url: &Url) -> Result<()> {
        let (host, shown) = (url.host_str().unwrap_or_default(), || self.redacted(url).0);
        if self.hosts.as_ref().is_some_and(|hosts| !hosts.iter().any(|pattern| pattern.matches(host))) {
            return Err(refusals::not_in_hosts(&shown(), host));
        }
        let is_special = |to: Destination| to.is_loopback() || to.address().is_some_and(is_never_reached);
        if Destination::of(url.as_str()).is_ok_and(is_special)
            && self.mirrors.mirrored(url.as_str()).is_none()
        {
            return Err(refusals::off_limits(&shown()));
        }
        Ok(())
    }

    pub(super) fn is_credential(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let text = String::from_utf8_lossy(value.as_bytes());
        let is_named_so = CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word));
        // npm sends the second with every request.
        let is_harmless = name == header::PROXY_AUTHORIZATION || name == "npm-auth-type";
        (is_named_so && !is_harmless) || self.secrets.mask(&text) != text
    }
}
