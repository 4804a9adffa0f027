//! One value of `--allow`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tmpl_backend::outbound_dialer::Destination;
use tmpl_model::project::HostPattern;

use crate::net::egress::is_never_reached;

const MAX_NAME: usize = 253;

/// An absent part matches all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    host: Option<HostPattern>,
    port: Option<u16>,
}

impl Rule {
    pub(super) fn allows(&self, to: &Destination) -> bool {
        self.host.as_ref().is_none_or(|host| host.matches(&to.host))
            && self.port.is_none_or(|port| port == to.port)
    }
}

/// The one spelling that is both judged and resolved. `None` if that is no host's name or IPv4 address.
pub(super) fn canonical(host: &str) -> Option<String> {
    let host: HostPattern = (host.len() <= MAX_NAME + 1).then(|| host.parse().ok())??;
    let host: &str = host.as_ref();
    (host.len() <= MAX_NAME && !host.starts_with('*')).then(|| host.to_owned())
}

impl FromStr for Rule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write HOST or HOST:PORT, where HOST is `example.org`, `*.example.org`, \
                             an IPv4 address or `*`, with no scheme or path";
        let (host, port) = match text.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|&port| port > 0).ok_or(FORMS)?)),
            None => (text, None),
        };
        let host: Option<HostPattern> = (host != "*").then(|| host.parse().map_err(|_| FORMS)).transpose()?;
        let is_off_limits = |host: &HostPattern| {
            let to = Destination { host: host.as_ref().to_owned(), port: 0, tls: false };
            to.is_loopback() || to.address().is_some_and(is_never_reached)
        };
        if host.as_ref().is_some_and(is_off_limits) {
            return Err("no fork may reach the host's loopback or a link-local address; \
                        serve it from another machine, or from within the fork");
        }
        Ok(Self { host, port })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.host.as_ref().map_or("*", AsRef::as_ref))?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rule: &str, host: &str, port: u16) -> bool {
        let rule: Rule = rule.parse().unwrap();
        canonical(host).is_some_and(|host| rule.allows(&Destination { host, port, tls: false }))
    }

    #[test]
    fn a_rule_holds_for_its_host_and_its_port() {
        assert!(allows("a.example", "A.Example.", 22) && allows("*.a.example:443", "b.a.example", 443));
        assert!(allows("*:443", "198.51.100.7", 443) && allows("198.51.100.7", "0xc6.51.100.7", 80));
        assert!(!allows("a.example:443", "a.example", 80) && !allows("*:443", "a.example", 80));
    }

    #[test]
    fn what_only_ends_like_an_allowed_name_is_refused() {
        let long = "a".repeat(300);
        for start in ["b.example\0", "b.example/", "b.example#", "b.example:80@", "b.example\r\n", "*", &long]
        {
            assert!(!allows("*.a.example", &format!("{start}.a.example"), 80), "{start:?}");
        }
    }

    #[test]
    fn a_rule_that_could_never_hold_is_an_error() {
        let malformed = ["", "a.example:0", "a.example:x", "https://a.example", "a.example/x", "[::1]", "a*"];
        for text in malformed.into_iter().chain(["localhost", "a.localhost:80", "127.1", "169.254.7.7"]) {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
