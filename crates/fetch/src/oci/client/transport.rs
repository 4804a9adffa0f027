//! One request to a registry: its address, its credentials, and what is done when it fails.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::time::Duration;

use reqwest::header::AUTHORIZATION;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use tmpl_backend::timeout::announced;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::{HUB, Reference};

use super::Client;
use super::auth::{Renewal, Session};
use super::errors::{Failure, Refusal, is_denial};
use crate::net::{self, FetchError, StallTimeout};

/// How long a registry may keep silent over a blob, which a mirror may have to fetch first, or over a write.
pub const TIMEOUT: Duration = Duration::from_secs(120);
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
    pub pulls_left: Option<u64>,
    repositories: HashMap<String, Repository>,
}

#[derive(Default)]
pub struct Repository {
    /// It has let an upload begin. Reads then use that token, for which a new repository is not hidden.
    pub takes_pushes: bool,
    /// A manifest that it is known to have.
    pub holds: Option<Digest>,
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// To no repository.
    Login,
    Pull,
    Push,
    /// To push what this other repository has.
    Mount(&'a str),
    /// What a push has already, and no login for more.
    Cancel,
    Delete,
}

impl Client {
    /// Repeats `attempt` while that could help, and words its last failure.
    pub(super) async fn insist<T>(
        &self,
        reference: &Reference,
        verb: &str,
        attempt: impl AsyncFn() -> Result<T, Failure>,
    ) -> Result<T> {
        self.retry(reference, attempt).await.map_err(|failure| self.explain(reference, verb, failure))
    }

    pub(super) async fn retry<T>(
        &self,
        reference: &Reference,
        attempt: impl AsyncFn() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        net::retry(&self.ui, reference, || attempt()).await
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
    ) -> Result<Response, Failure> {
        let is_short = matches!(method, Method::GET | Method::HEAD) && !path.starts_with("blobs/");
        let timeout = if is_short { SHORT_PATIENCE } else { TIMEOUT };
        // Boxed, or each of its many callers would hold all the state of a login.
        let exchange = Box::pin(self.exchange(reference, access, method, path, timeout, fill));
        announced(&self.ui, format!("the registry {}", reference.host), exchange).await
    }

    /// `send`, in which each request may take `timeout`.
    pub(super) async fn exchange(
        &self,
        reference: &Reference,
        access: Access<'_>,
        method: Method,
        path: &str,
        timeout: Duration,
        fill: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response, Failure> {
        self.downloads.refuse_offline(&reference.host).map_err(FetchError::Local)?;
        let (scopes, mut renewal) = (self.scopes(reference, access), Renewal::default());
        loop {
            let (base, url) = (self.url(reference, "")?, self.url(reference, path)?);
            // An upload may be sent on to a storage service, which must not see the credentials.
            let ours = url.origin() == base.origin();
            let sent = self.host(reference, |host| host.session.header(&scopes)).filter(|_| ours);
            let request = self.http(reference)?.request(method.clone(), url);
            let request = sent.iter().fold(request, |request, header| request.header(AUTHORIZATION, header));
            let response = StallTimeout::new(timeout).send(fill(request)?).await?;
            match response.status() {
                status if is_denial(status) && response.url().origin() == base.origin() => {
                    if matches!(access, Access::Cancel)
                        || !self.renew(reference, &response, sent.as_ref(), &scopes, &mut renewal).await?
                    {
                        return Ok(response);
                    }
                }
                // The answer to a HEAD cannot say why, and is followed by a GET.
                StatusCode::BAD_REQUEST
                    if ours && !reference.plain && base.scheme() == "http" && method != Method::HEAD =>
                {
                    let refusal = Refusal::of(response).await;
                    if !refusal.says("https") {
                        return Err(Failure::Refusal(refusal));
                    }
                    self.host(reference, |host| host.tls = true);
                }
                _ => return Ok(response),
            }
        }
    }

    fn scopes(&self, reference: &Reference, access: Access<'_>) -> Vec<String> {
        let own = |actions| format!("repository:{}:{actions}", reference.repository);
        match access {
            Access::Login => Vec::new(),
            Access::Pull if !self.repository(reference, |it| it.takes_pushes) => vec![own("pull")],
            Access::Pull | Access::Push | Access::Cancel => vec![own("pull,push")],
            Access::Mount(source) => vec![own("pull,push"), format!("repository:{source}:pull")],
            Access::Delete => vec![own("pull,push,delete")],
        }
    }

    pub(super) fn host<T>(&self, reference: &Reference, act: impl FnOnce(&mut Host) -> T) -> T {
        act(self.hosts.borrow_mut().entry(reference.host.clone()).or_default())
    }

    pub(super) fn repository<T>(&self, reference: &Reference, act: impl FnOnce(&mut Repository) -> T) -> T {
        self.host(reference, |host| act(host.repositories.entry(reference.repository.clone()).or_default()))
    }

    pub(super) fn url(&self, reference: &Reference, path: &str) -> Result<Url, FetchError> {
        let plain = reference.plain || (reference.is_loopback() && !self.host(reference, |host| host.tls));
        let host = if reference.host == HUB { "registry-1.docker.io" } else { &reference.host };
        let url = format!("{}://{host}/v2/{}/", if plain { "http" } else { "https" }, reference.repository);
        let base = Url::parse(&url)
            .map_err(|error| Error::usage(format!("`{host}` is not a registry's address: {error}")))?;
        resolve(&base, path)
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

/// A registry behind a proxy that ends TLS often names itself with `http://`. Nothing goes without TLS for that.
fn resolve(base: &Url, address: &str) -> Result<Url, FetchError> {
    let bad = || FetchError::Refused("the registry gave a bad address".into());
    let mut url = base.join(address).map_err(|_| bad())?;
    if base.scheme() == "https" && url.scheme() != "https" {
        if url.host() != base.host() {
            return Err(FetchError::Refused(format!(
                "the registry sends tmpl to {} without TLS",
                net::shown(address)
            )));
        }
        url.set_scheme("https").and_then(|()| url.set_port(base.port())).map_err(|()| bad())?;
    }
    Ok(url)
}

pub async fn body(response: Response, limit: u64) -> Result<Vec<u8>, FetchError> {
    StallTimeout::new(SHORT_PATIENCE).body(response, limit).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_from_a_registry_with_tls_keeps_it() {
        let base = Url::parse("https://a.example:8443/v2/app/").unwrap();
        let resolved = |address| resolve(&base, address).ok().map(String::from);
        assert_eq!(resolved("http://a.example/v2/up?s=1").unwrap(), "https://a.example:8443/v2/up?s=1");
        assert_eq!(resolved("https://b.example/up").unwrap(), "https://b.example/up");
        assert_eq!(resolved("http://b.example/up"), None);
    }
}
