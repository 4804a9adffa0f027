//! The host's proxy variables, read by curl's rules. docs/network.md lists the few differences.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::{env, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqwest::ClientBuilder;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tmpl_backend::outbound_dialer::Destination;

/// The first that is not empty counts.
const FOR_HTTP: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const FOR_HTTPS: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXCEPTIONS: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// Set under CGI, where a client's `Proxy` header becomes `HTTP_PROXY`.
const CGI: &str = "REQUEST_METHOD";

static HTTP: LazyLock<Option<Result<Proxy, Unusable>>> = LazyLock::new(|| {
    let is_safe = |name: &&str| *name != "HTTP_PROXY" || env::var_os(CGI).is_none();
    first_set(FOR_HTTP.into_iter().filter(is_safe)).map(Proxy::parse)
});
static HTTPS: LazyLock<Option<Result<Proxy, Unusable>>> =
    LazyLock::new(|| first_set(FOR_HTTPS).map(Proxy::parse));
static NO_PROXY: LazyLock<String> = LazyLock::new(|| first_set(EXCEPTIONS).unwrap_or_default().1);

pub struct Proxy {
    pub variable: &'static str,
    pub at: Destination,
    /// `user:password`, decoded.
    credentials: Option<Vec<u8>>,
}

/// The variable whose value tmpl cannot follow. Going direct instead could pass a company's only allowed way out.
#[derive(Clone, Copy)]
struct Unusable(&'static str);

/// Every variable that is read here.
pub fn variables() -> impl Iterator<Item = &'static str> {
    FOR_HTTP.into_iter().chain(FOR_HTTPS.into_iter().take(2)).chain(EXCEPTIONS).chain([CGI])
}

/// The proxy that leads to a server, if any.
pub fn proxy_for(to: &Destination) -> io::Result<Option<&'static Proxy>> {
    Ok(choose(to).transpose()?)
}

/// Replaces reqwest's own reading of the variables.
pub(super) fn follow(builder: ClientBuilder) -> ClientBuilder {
    let proxy = reqwest::Proxy::custom(|url| {
        let chosen = choose(&Destination::of(url.as_str()).ok()?)?;
        Some(chosen.map_or_else(|unusable| format!("http://{}", unusable.host()), Proxy::url))
    });
    builder.proxy(proxy).dns_resolver(RefusingUnusable)
}

fn choose(to: &Destination) -> Option<Result<&'static Proxy, Unusable>> {
    let proxy = if to.tls { HTTPS.as_ref() } else { HTTP.as_ref() }?;
    (!is_exempt(&to.host, &NO_PROXY)).then(|| proxy.as_ref().map_err(|unusable| *unusable))
}

fn first_set(names: impl IntoIterator<Item = &'static str>) -> Option<(&'static str, String)> {
    let read = |name| Some((name, env::var_os(name)?.to_string_lossy().trim().to_owned()));
    names.into_iter().filter_map(read).find(|(_, value)| !value.is_empty())
}

/// A name matches itself and its subdomains, and an address itself or its range. Nothing is resolved.
fn is_exempt(host: &str, list: &str) -> bool {
    let (address, host) = (host.parse::<IpAddr>(), host.trim_end_matches('.'));
    let matches = |entry: &str| match address {
        Ok(address) => {
            entry.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
        }
        Err(_) => {
            let below = host.strip_suffix(&entry.trim_matches('.').to_ascii_lowercase());
            below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
        }
    };
    list.split([',', ' ', '\t']).any(|entry| entry == "*" || matches(entry))
}

impl Proxy {
    fn parse((variable, value): (&'static str, String)) -> Result<Self, Unusable> {
        // By hand, since a URL's parser would end the host at the backslash of `DOMAIN\user`.
        let (scheme, rest) = value.split_once("://").unwrap_or(("http", &value));
        let (credentials, server) = rest.rsplit_once('@').map_or((None, rest), |(who, at)| (Some(who), at));
        let at = Destination::of(&format!("{scheme}://{server}")).map_err(|_| Unusable(variable))?;
        let decode =
            |who: &str| percent_decode_str(who).chain((!who.contains(':')).then_some(b':')).collect();
        Ok(Self { variable, at, credentials: credentials.map(decode) })
    }

    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        self.credentials.as_ref().map(|credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials)))
    }

    fn url(&self) -> String {
        let encode = |who| percent_encode(who, NON_ALPHANUMERIC).to_string().replacen("%3A", ":", 1) + "@";
        let credentials = self.credentials.as_deref().map(encode).unwrap_or_default();
        format!("{}://{credentials}{}", if self.at.tls { "https" } else { "http" }, self.at)
    }
}

impl Unusable {
    fn host(self) -> String {
        format!("{}.invalid", hex::encode(self.0))
    }
}

impl From<Unusable> for io::Error {
    fn from(Unusable(variable): Unusable) -> Self {
        Self::other(format!(
            "{variable} is not the address of an http:// or https:// proxy, the only kinds that tmpl can use"
        ))
    }
}

/// reqwest's choice of a proxy cannot fail. So an unusable one gets a name of its own, which is refused here.
struct RefusingUnusable;

impl Resolve for RefusingUnusable {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            if let Some(unusable) = variables().map(Unusable).find(|it| it.host() == name.as_str()) {
                return Err(io::Error::from(unusable).into());
            }
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}
