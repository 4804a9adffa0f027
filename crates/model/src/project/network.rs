//! A step's `network` and `hosts`.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};

/// The most closed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    None,
    /// Only through the gateway, which holds each answer to the lock.
    Pinned,
    Open,
}

/// A host's name or address, or `*.DOMAIN` for every name below that domain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern(String);

impl From<bool> for Network {
    fn from(is_open: bool) -> Self {
        if is_open { Self::Open } else { Self::None }
    }
}

/// As a template spells it.
impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "false",
            Self::Pinned => "pinned",
            Self::Open => "true",
        })
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Choice;

        impl Visitor<'_> for Choice {
            type Value = Network;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("\"pinned\", true or false")
            }

            fn visit_bool<E>(self, is_open: bool) -> Result<Network, E> {
                Ok(is_open.into())
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Network, E> {
                (text == "pinned").then_some(Network::Pinned).ok_or_else(|| {
                    E::custom(format!(
                        "`network` cannot be {text:?}; write \"pinned\", or true or false without quotes"
                    ))
                })
            }
        }

        deserializer.deserialize_any(Choice)
    }
}

impl HostPattern {
    /// `host` is in lower case, and has no brackets.
    pub fn matches(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        self.0.strip_prefix('*').map_or(host == self.0, |domain| host.ends_with(domain))
    }
}

impl FromStr for HostPattern {
    type Err = String;

    /// The message leaves the text out, since an address may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('.');
        let (star, name) = text.strip_prefix("*.").map_or(("", text), |domain| ("*.", domain));
        let is_plain = |host: &str| host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        match url::Host::parse(name) {
            Ok(url::Host::Domain(host)) if is_plain(&host) && !host.starts_with('.') => {
                Ok(Self(format!("{star}{host}")))
            }
            Ok(url::Host::Ipv4(address)) if star.is_empty() => Ok(Self(address.to_string())),
            _ => Err(
                "this is not a host; write `example.org` or `*.example.org`, with no scheme, port or path"
                    .into(),
            ),
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl AsRef<str> for HostPattern {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::HostPattern;

    #[test]
    fn a_pattern_matches_whole_labels() {
        let matches = |pattern: &str, host| pattern.parse::<HostPattern>().unwrap().matches(host);
        assert!(matches(" Example.ORG. ", "example.org.") && matches("*.example.org", "a.b.example.org"));
        assert!(matches("bücher.example", "xn--bcher-kva.example") && matches("10.1.2.3", "10.1.2.3"));
        for host in ["example.org", "badexample.org", "a.example.org.evil.example"] {
            assert!(!matches("*.example.org", host), "{host}");
        }
        assert!(!matches("example.org", "a.example.org"));
        for text in ["", "*", ".a.example", "a*.example", "https://a.example", "a.example:443", "a b", "a,b"]
        {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}
