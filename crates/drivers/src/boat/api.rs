//! The way to boat's API. It knows which calls may be sent again, and lets neither the key, a signed
//! address nor a raw answer reach a message: answers hold desktop addresses, which are secret.

use std::cell::Cell;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use reqwest::header::{AUTHORIZATION, DATE, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tmpl_backend::interrupt::Interrupt;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::ui::Ui;
use tmpl_fetch::net;

use super::errors::{Answer, Refusal};
use super::retry::RetryPolicy;

const BASE: &str = "https://boat.dev/api/v1";
/// boat holds a call to a sandbox that is starting for up to 60 s.
const TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Clone)]
pub struct Api(Arc<Connection>);

struct Connection {
    http: reqwest::Client,
    base: String,
    headers: HeaderMap,
    account: String,
    retry_policy: RetryPolicy,
    /// How many seconds boat's clock is ahead of this machine's.
    skew: AtomicI64,
}

pub struct Call<'a> {
    api: &'a Api,
    request: RequestBuilder,
    shown: String,
    once: bool,
}

impl Api {
    pub fn from_env(ui: &Ui, interrupt: &Interrupt) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().map(|v| v.trim().to_owned()).filter(|v| !v.is_empty());
        let header = |name: &str, text: &str| {
            HeaderValue::from_str(text).map_err(|_| {
                Error::usage(format!("{name} holds a character that it cannot have; set it again"))
            })
        };
        let key = variable("BOAT_API_KEY").ok_or_else(|| {
            Error::usage(
                "BOAT_API_KEY is not set; export a key from boat's dashboard to use the boat backend",
            )
        })?;
        let mut bearer = header("BOAT_API_KEY", &format!("Bearer {key}"))?;
        bearer.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, bearer)]);
        let org = variable("BOAT_ORG");
        if let Some(org) = &org {
            headers.insert("x-boat-org", header("BOAT_ORG", org)?);
        }

        let base = variable("BOAT_API_BASE").unwrap_or_else(|| BASE.into()).trim_end_matches('/').to_owned();
        let url = Url::parse(&base).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::usage(format!("BOAT_API_BASE is not an http or https address; unset it to use {BASE}"))
        })?;
        let (plain, host) = (url.scheme() == "http", url.host_str().unwrap_or_default());
        if plain
            && host != "localhost"
            && !host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
        {
            return Err(Error::usage(format!(
                "BOAT_API_BASE is plain http, so the key would reach {host} unencrypted"
            ))
            .hint(format!("use https, or unset it to use {BASE}")));
        }
        Ok(Self(Arc::new(Connection {
            // A proxy would read the key, and a plain signed address would show a step's secrets.
            http: net::client_with(
                |builder| if plain { builder.no_proxy() } else { builder.https_only(true) },
            )?,
            skew: AtomicI64::new(0),
            account: Digest::of_fields([&base, &key, &org.unwrap_or_default()]).short(),
            retry_policy: RetryPolicy::new(ui, interrupt),
            base,
            headers,
        })))
    }

    /// Tells this key's view of boat from another's.
    pub fn account(&self) -> &str {
        &self.0.account
    }

    pub fn retry_policy(&self) -> &RetryPolicy {
        &self.0.retry_policy
    }

    /// The time by boat's clock, once it has answered. Runners' clocks differ, and must not decide what is over.
    pub fn now(&self) -> Timestamp {
        let now = Timestamp::now();
        now.checked_add(SignedDuration::from_secs(self.0.skew.load(Relaxed))).unwrap_or(now)
    }

    pub fn get(&self, path: &str) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: &str, body: &Value) -> Call<'_> {
        self.call(Method::POST, path).with(|request| request.json(body))
    }

    pub fn put(&self, path: &str, body: &Value) -> Call<'_> {
        self.call(Method::PUT, path).with(|request| request.json(body))
    }

    pub fn patch(&self, path: &str, body: &Value) -> Call<'_> {
        self.call(Method::PATCH, path).with(|request| request.json(body))
    }

    pub fn delete(&self, path: &str) -> Call<'_> {
        self.call(Method::DELETE, path)
    }

    /// A request to a signed address, which must not carry the key.
    pub fn signed(&self, method: Method, url: &str) -> RequestBuilder {
        self.0.http.request(method, url)
    }

    fn call(&self, method: Method, path: &str) -> Call<'_> {
        let Connection { http, base, headers, .. } = &*self.0;
        let shown = format!("{method} {path}");
        let request = http.request(method, format!("{base}{path}")).headers(headers.clone()).timeout(TIMEOUT);
        Call { api: self, request, shown, once: false }
    }
}

impl Call<'_> {
    pub fn query(self, name: &str, value: impl ToString) -> Self {
        self.with(|request| request.query(&[(name, value.to_string())]))
    }

    pub fn header(self, name: &'static str, value: &str) -> Self {
        self.with(|request| request.header(name, value))
    }

    /// Sends it again only if it provably did nothing.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { request: change(self.request), ..self }
    }

    pub async fn done(self) -> Answer<()> {
        self.bytes().await.map(drop)
    }

    pub async fn json<T: DeserializeOwned>(self) -> Answer<T> {
        let shown = self.shown.clone();
        // serde's own message would quote the answer.
        serde_json::from_slice(&self.bytes().await?).map_err(|_| Refusal::garbled(&shown))
    }

    pub async fn bytes(self) -> Answer<Bytes> {
        let retry_policy = self.api.retry_policy();
        let mut retry = retry_policy.retry();
        loop {
            match self.attempt().await {
                Ok(bytes) => {
                    retry.succeeded();
                    return Ok(bytes);
                }
                Err(it) if it.did_nothing_yet() || (!self.once && retry_policy.may_pass(&it)) => {
                    retry.after(it).await?
                }
                Err(refusal) => {
                    // A refusal of boat's own ends an outage too.
                    if !refusal.may_pass() && !refusal.is_gateways_404() {
                        retry.succeeded();
                    }
                    return Err(refusal);
                }
            }
        }
    }

    /// For a caller that has a `Retry` of its own.
    pub async fn try_once(self) -> Answer<Value> {
        serde_json::from_slice(&self.attempt().await?).map_err(|_| Refusal::garbled(&self.shown))
    }

    async fn attempt(&self) -> Answer<Bytes> {
        let lost = |error| Refusal::lost(&self.shown, error);
        let request = self.request.try_clone().ok_or_else(|| Refusal::garbled(&self.shown))?;
        let response = request.send().await.map_err(lost)?;
        let date = response.headers().get(DATE).map(HeaderValue::as_bytes);
        if let Some(Ok(date)) =
            date.map(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date))
        {
            self.api.0.skew.store(date.duration_since(Timestamp::now()).as_secs(), Relaxed);
        }
        if response.status().is_success() {
            response.bytes().await.map_err(lost)
        } else {
            Err(Refusal::of(&self.shown, response).await)
        }
    }
}

/// The pauses of a poll: short while the answer may be near, then no more than a second.
pub struct PollBackoff {
    started: Instant,
    waited: Cell<Duration>,
    told: Cell<Duration>,
}

impl PollBackoff {
    pub fn new() -> Self {
        Self { started: Instant::now(), waited: Cell::default(), told: Cell::default() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The sum of the pauses. A limit on this is not used up by an outage between two of them.
    pub fn waited(&self) -> Duration {
        self.waited.get()
    }

    /// The time so far, once a minute: when the user is due a word.
    pub fn notice(&self) -> Option<Duration> {
        let elapsed = self.elapsed();
        (elapsed > self.told.get() + Duration::from_secs(60)).then(|| {
            self.told.set(elapsed);
            elapsed
        })
    }

    pub async fn pause(&self) {
        let pause = (self.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
        self.waited.update(|waited| waited + pause);
    }
}
