//! A request as a lock names it: `[METHOD ]ADDRESS[ NAME=VALUE]…`, with whatever else decides the answer.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FetchKey(String);

impl FetchKey {
    /// `url` has no credential and no space.
    pub fn new(method: &str, url: &str) -> Self {
        Self(if method == "GET" { url.to_owned() } else { format!("{method} {url}") })
    }

    pub fn with(self, name: &str, value: Option<&str>) -> Self {
        let value = value.map(|value| value.replace(|c: char| !c.is_ascii_graphic(), ""));
        value.into_iter().fold(self, |key, value| Self(format!("{key} {name}={value}")))
    }

    pub fn method(&self) -> &str {
        ["HEAD", "POST"].into_iter().find(|method| self.0.starts_with(method)).unwrap_or("GET")
    }

    pub fn url(&self) -> &str {
        self.0.split(' ').nth(usize::from(self.method() != "GET")).unwrap_or_default()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn without(&self, name: &str) -> Self {
        let kept = self.0.split(' ').filter(|word| word.split('=').next() != Some(name));
        Self(kept.collect::<Vec<_>>().join(" "))
    }

    /// For messages.
    pub fn shown(&self) -> String {
        Self::new(self.method(), self.url()).with("range", self.get("range")).0
    }
}

impl TryFrom<String> for FetchKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let key = Self(text);
        match ["http://", "https://"].iter().any(|scheme| key.url().starts_with(scheme)) {
            true => Ok(key),
            false => Err(format!("`{key}` is no http or https address")),
        }
    }
}

impl fmt::Display for FetchKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
