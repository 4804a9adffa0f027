//! One request to a registry: its address, its credentials, and what is done when it fails.

use std::cell::OnceCell;
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;

use super::Client;
use super::auth::{Challenge, Session};
use crate::error::{Error, Result};
use crate::interrupt::wait::announced;
use crate::net::{self, Fault, Pace};
use crate::oci::Reference;
use crate::oci::reference::HUB;

/// How long a registry may keep silent over a blob, which a mirror may have to fetch first, or over a write.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The same for a manifest, a list of tags or a token.
pub const SHORT_PATIENCE: Duration = Duration::from_secs(25);

/// Neither has a time limit of its own, which would count an upload as silence.
#[derive(Default)]
pub struct Http {
    proxied: OnceCell<reqwest::Client>,
    loopback: OnceCell<reqwest::Client>,
}

/// What has been learnt of a registry.
#[derive(Default)]
pub struct Host {
    /// It is on loopback, and yet wants TLS.
    tls: bool,
    pub session: Session,
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Pull,
    Push,
    /// To push what this other repository has.
    Mount(&'a str),
}

impl Client {
    /// Repeats `attempt` while that could help, and words its last fault.
    pub(super) async fn insist<T>(
        &self,
        reference: &Reference,
        verb: &str,
        mut attempt: impl AsyncFnMut() -> Result<T, Fault>,
    ) -> Result<T> {
        let mut failures = 0;
        loop {
            let fault = match attempt().await {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            failures += 1;
            let Some(pause) = fault.pause(failures) else {
                return Err(self.explain(reference, verb, fault));
            };
            self.ui.detail(format!("  {reference}: {fault}; trying again"));
            tokio::time::sleep(pause).await;
        }
    }

    fn explain(&self, reference: &Reference, verb: &str, fault: Fault) -> Error {
        let message = format!("cannot {verb} {reference}: {fault}");
        match fault {
            Fault::Local(error) => error,
            Fault::Status { status: StatusCode::TOO_MANY_REQUESTS, .. } => Error::capacity(message)
                .hint("try again later; a registry often allows more after `docker login`"),
            Fault::Status { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => {
                let hosts = self.hosts.borrow();
                let used = hosts.get(&reference.host).and_then(|host| host.session.source());
                Error::failed(message)
                    .detail(used.map_or("no credentials were found for it".into(), |source| {
                        format!("the credentials came from {source}")
                    }))
                    .hint(format!(
                        "check the name, and run `docker login {}` as a user who may",
                        reference.host
                    ))
            }
            Fault::Mismatch(_) | Fault::TooLong => Error::failed(message)
                .hint("the registry's copy is damaged, and nothing of it was kept: push the image again"),
            Fault::Cut(_) => Error::failed(message).hint("run it again"),
            Fault::Refused(_) => Error::failed(message).hint("check the name, and what the registry allows"),
            other => Error::failed(message).hint(other.hint()),
        }
    }

    /// Sends a request for `path`, which is relative to the repository or a whole address that the
    /// registry gave. Logs in if the registry asks.
    pub(super) async fn send(
        &self,
        reference: &Reference,
        access: Access<'_>,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response, Fault> {
        let is_short = method == Method::GET && !path.starts_with("blobs/");
        let patience = if is_short { SHORT_PATIENCE } else { PATIENCE };
        let exchange = self.exchange(reference, access, method, path, patience, fill);
        announced(&self.ui, format!("the registry {}", reference.host), exchange).await
    }

    /// `send`, in which each request may take `patience`.
    pub(super) async fn exchange(
        &self,
        reference: &Reference,
        access: Access<'_>,
        method: Method,
        path: &str,
        patience: Duration,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response, Fault> {
        let mut scopes = vec![match access {
            Access::Pull => format!("repository:{}:pull", reference.repository),
            _ => format!("repository:{}:pull,push", reference.repository),
        }];
        if let Access::Mount(source) = access {
            scopes.push(format!("repository:{source}:pull"));
        }
        let mut logged_in = false;
        loop {
            let base = self.address(reference)?;
            let url =
                base.join(path).map_err(|_| Fault::Refused("the registry gave a bad address".into()))?;
            // An upload may be sent on to a storage service, which must not see the credentials.
            let ours = url.origin() == base.origin();
            let mut request = self.http(reference)?.request(method.clone(), url);
            if ours && let Some(header) = self.host(reference, |host| host.session.header(&scopes)) {
                request = request.header(AUTHORIZATION, header);
            }
            let response = Pace::new(patience).send(fill(request)?).await?;
            match response.status() {
                StatusCode::UNAUTHORIZED if !logged_in && response.url().origin() == base.origin() => {
                    let Some(challenge) = Challenge::of(&response) else { return Ok(response) };
                    self.log_in(reference, &challenge, &scopes, base.scheme() == "https").await?;
                    logged_in = true;
                }
                StatusCode::BAD_REQUEST if ours && !reference.plain && base.scheme() == "http" => {
                    let status = response.status();
                    let text = body(response, 1 << 16).await?;
                    if memchr::memmem::find(&text, b"HTTPS").is_none() {
                        return Err(refusal(status, &text));
                    }
                    self.host(reference, |host| host.tls = true);
                }
                _ => return Ok(response),
            }
        }
    }

    pub(super) fn host<T>(&self, reference: &Reference, act: impl FnOnce(&mut Host) -> T) -> T {
        act(self.hosts.borrow_mut().entry(reference.host.clone()).or_default())
    }

    fn address(&self, reference: &Reference) -> Result<Url> {
        let plain = reference.plain || (reference.is_loopback() && !self.host(reference, |host| host.tls));
        let host = if reference.host == HUB { "registry-1.docker.io" } else { &reference.host };
        let url = format!("{}://{host}/v2/{}/", if plain { "http" } else { "https" }, reference.repository);
        Url::parse(&url)
            .map_err(|error| Error::usage(format!("`{host}` is not a registry's address: {error}")))
    }

    pub(super) fn http(&self, reference: &Reference) -> Result<&reqwest::Client> {
        let loopback = reference.is_loopback();
        let cell = if loopback { &self.http.loopback } else { &self.http.proxied };
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let client = net::client_with(|builder| if loopback { builder.no_proxy() } else { builder })?;
        Ok(cell.get_or_init(|| client))
    }
}

/// Passes on a response that succeeded.
pub async fn expect(response: Response) -> Result<Response, Fault> {
    let status = response.status();
    if status.is_success() {
        Ok(response)
    } else if status.is_server_error() || [401, 403, 408, 429].contains(&status.as_u16()) {
        Err(Fault::of_status(&response))
    } else {
        Err(refusal(status, &body(response, 1 << 16).await.unwrap_or_default()))
    }
}

fn refusal(status: StatusCode, body: &[u8]) -> Fault {
    #[derive(Deserialize)]
    struct Errors {
        errors: Vec<Said>,
    }
    #[derive(Deserialize)]
    struct Said {
        message: String,
    }

    let said = serde_json::from_slice::<Errors>(body).ok().and_then(|all| all.errors.into_iter().next());
    let said = said.map(|said| format!(" ({})", said.message.chars().take(200).collect::<String>()));
    Fault::Refused(format!("the registry answered {status}{}", said.unwrap_or_default()))
}

pub async fn body(response: Response, limit: u64) -> Result<Vec<u8>, Fault> {
    Pace::new(SHORT_PATIENCE).body(response, limit).await
}
