//! `HOST/REPOSITORY:TAG@DIGEST`, read as Docker reads it. A value that was read is valid, so its parts
//! can go into an address as they are.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use tmpl_base::digest::{Digest, OciDigest};

pub const HUB: &str = "docker.io";
const MAX_NAME: usize = 255;

static HOST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\[[0-9a-f:]+\]|[a-z0-9]([a-z0-9.-]*[a-z0-9])?)(:[0-9]{1,5})?$").expect("a constant")
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Reference {
    /// With its port, if it has one.
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
    /// It was written with `http://`, which allows a registry without TLS on another machine.
    pub plain: bool,
}

impl Reference {
    /// The repository `name` below `prefix`, which is a host or a path on one.
    pub fn below(prefix: &str, name: &str) -> Result<Self, String> {
        let prefix = prefix.trim().trim_end_matches('/');
        let reference: Self = format!("{prefix}/{name}").parse()?;
        // Without this, a typing slip would send builds to Docker Hub.
        if reference.host == HUB && !prefix.contains(&format!("{HUB}/")) {
            return Err(format!(
                "`{prefix}` names no host; write it as registry.example.org/team or {HUB}/team"
            ));
        }
        if reference.host == HUB && reference.repository.matches('/').count() > 1 {
            return Err(format!(
                "Docker Hub has no path below an account; write `{prefix}` as {HUB}/ACCOUNT"
            ));
        }
        Ok(reference)
    }

    /// `HOST/REPOSITORY`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.host, self.repository)
    }

    pub fn tagged(&self, tag: &str) -> Self {
        Self { tag: Some(tag.to_owned()), digest: None, ..self.clone() }
    }

    pub fn pinned(&self, digest: Digest) -> Self {
        Self { tag: None, digest: Some(digest), ..self.clone() }
    }

    /// What a registry is asked for: the digest, else the tag, else `latest`.
    pub fn version(&self) -> String {
        let tag = || self.tag.clone().unwrap_or_else(|| "latest".into());
        self.digest.map_or_else(tag, |digest| OciDigest(digest).to_string())
    }

    pub fn is_loopback(&self) -> bool {
        let host = match self.host.strip_prefix('[') {
            Some(rest) => rest.split(']').next(),
            None => self.host.split(':').next(),
        };
        host.is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let plain = text.starts_with("http://");
        let schemes = ["http://", "https://", "docker://"];
        let text = schemes.iter().find_map(|scheme| text.strip_prefix(scheme)).unwrap_or(text);
        let (rest, digest) = match text.rsplit_once('@') {
            Some((_, after)) if after.contains('/') => {
                return Err("an image's name cannot hold credentials; log in with `docker login`".into());
            }
            Some((rest, digest)) => (rest, Some(OciDigest::try_from(digest.to_owned())?.0)),
            None => (text, None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, None),
        };
        let (host, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => {
                (host.to_lowercase(), path)
            }
            _ => (HUB.to_owned(), name),
        };
        let host = if host == "index.docker.io" { HUB.to_owned() } else { host };
        let wrong = |why: &str| Err(format!("`{text}` is not an image's name: {why}"));
        if host != HUB && !HOST.is_match(&host) {
            return wrong("its host is not a name or an address with an optional port");
        }
        if name.len() > MAX_NAME || !path.split('/').all(is_component) {
            return wrong("a repository is lower-case letters and digits, joined by `.`, `_`, `-` or `/`");
        }
        if !tag.is_none_or(is_tag) {
            return wrong("a tag is up to 128 letters, digits, `_`, `.` and `-`");
        }
        let official = host == HUB && !path.contains('/');
        let repository = if official { format!("library/{path}") } else { path.to_owned() };
        Ok(Self { host, repository, tag: tag.map(str::to_owned), digest, plain })
    }
}

fn is_component(text: &str) -> bool {
    let word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joint = |joint: &str| matches!(joint, "." | "_" | "__") || joint.chars().all(|c| c == '-');
    text.starts_with(word) && text.ends_with(word) && text.split(word).all(joint)
}

fn is_tag(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    (1..=128).contains(&text.len()) && !text.starts_with(['.', '-']) && text.chars().all(allowed)
}

/// As Docker takes it, so without `http://`.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{}", OciDigest(*digest)))
    }
}

impl TryFrom<String> for Reference {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Reference> for String {
    fn from(reference: Reference) -> Self {
        format!("{}{reference}", if reference.plain { "http://" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        let pinned = format!("a.example/b:1@sha256:{}", "0".repeat(64));
        for (text, whole) in [
            ("ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
            (" index.docker.io/ubuntu ", "docker.io/library/ubuntu"),
            ("acme/a--b__c", "docker.io/acme/a--b__c"),
            ("localhost/a", "localhost/a"),
            ("https://A.example:5000/a/b:V1", "a.example:5000/a/b:V1"),
            ("[::1]:5000/a", "[::1]:5000/a"),
            (&pinned, &pinned),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn what_could_change_an_address_is_refused() {
        for text in ["", "Ubuntu", "a:", "a/../b", "a.example/b?c", "a.example#/b", "a:b c", "a@sha256:12"] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
        assert!(!"me:hunter2@a.example/b".parse::<Reference>().unwrap_err().contains("hunter2"));
    }

    #[test]
    fn a_prefix_must_name_its_host() {
        assert_eq!(Reference::below("localhost:5000/", "app").unwrap().name(), "localhost:5000/app");
        assert_eq!(Reference::below("docker.io/acme", "app").unwrap().name(), "docker.io/acme/app");
        assert!(Reference::below("acme", "app").is_err());
        assert!(Reference::below("docker.io/acme/kits", "app").unwrap_err().contains("no path below"));
        assert!(Reference::below("a.example/b:1", "app").is_err());
    }

    #[test]
    fn only_this_machine_counts_as_loopback() {
        let loopback = |host| Reference::below(host, "a").unwrap().is_loopback();
        assert!(["localhost", "127.0.0.2:5000", "[::1]:80"].into_iter().all(loopback));
        assert!(!["localhost.example", "127.0.0.1.example", "10.0.0.1"].into_iter().any(loopback));
    }
}
