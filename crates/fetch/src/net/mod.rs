//! HTTP as the host is set up for it: its proxy variables and its certificates.
//!
//! An address reaches a message only through [`shown`], which drops what may be secret.

mod cache;
pub mod dns;
mod downloads;
pub mod egress;
mod fetch_error;
mod proxies;
pub mod proxy_server;
mod rate_limit;
pub(crate) mod resume;
mod retry;
mod retry_after;
mod stall_timeout;
pub mod tls;
mod tunnel;
mod vendor;

use std::time::Duration;

use reqwest::ClientBuilder;
use tmpl_base::error::{Context, Result};

pub use downloads::{Downloads, Wanted};
pub use fetch_error::FetchError;
pub(crate) use retry::retry;
pub use retry_after::retry_after;
pub use stall_timeout::StallTimeout;
pub use vendor::{VendorFolder, VendorWriter};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// The client has no limit on silence, which is for `StallTimeout` or `adjust` to give. Its TLS is preconfigured, so
/// reqwest's options for certificates have no effect on it.
pub fn client_with(adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> Result<reqwest::Client> {
    build_client(tls::config(None), adjust)
}

/// For the gateway, which also takes the word of the `authorities` in that PEM text. It may have hundreds of requests
/// under way at once, so it offers HTTP/2.
pub(crate) fn client_trusting(
    authorities: Option<&str>,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Result<reqwest::Client> {
    let with_http2 = |mut config: rustls::ClientConfig| {
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config
    };
    build_client(tls::config(authorities).map(with_http2), adjust)
}

fn build_client(
    tls: Result<rustls::ClientConfig, rustls::Error>,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Result<reqwest::Client> {
    let doing = || "cannot set up HTTP";
    let builder = proxies::follow(reqwest::Client::builder())
        .tls_backend_preconfigured(tls.context(doing)?)
        .user_agent(concat!("tmpl/", env!("CARGO_PKG_VERSION")))
        .referer(false) // it would carry a signed query to the next host
        .connect_timeout(CONNECT_TIMEOUT);
    adjust(builder).build().context(doing)
}

/// What a helper process needs of the host's environment to connect as tmpl does.
pub fn variables() -> impl Iterator<Item = &'static str> {
    proxies::variables().chain(tls::VARIABLES)
}

/// `url` without its credentials, query and fragment, even if it is malformed.
pub fn shown(url: &str) -> String {
    if let Ok(parsed) = reqwest::Url::parse(url)
        && parsed.origin().is_tuple()
    {
        let path = if parsed.path() == "/" { "" } else { parsed.path() };
        return format!("{}{path}", parsed.origin().ascii_serialization());
    }
    let after_credentials = url.rsplit('@').next().unwrap_or_default();
    after_credentials.split(['?', '#']).next().unwrap_or_default().to_owned()
}

/// The scheme and the server of `url`, fit to be shown.
pub fn origin(url: &str) -> String {
    shown(url).split('/').take(3).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::shown;

    #[test]
    fn secrets_are_cut_from_addresses() {
        assert_eq!(shown("https://me:pw@a.example:8443/x@1/y?token=t#f"), "https://a.example:8443/x@1/y");
        assert_eq!(shown("me:pw@a.example/x?token=t"), "a.example/x");
        assert_eq!(shown("http://me:p/w@a.example/x"), "a.example/x");
    }
}
