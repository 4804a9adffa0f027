//! An image's `bootstrap` key: which apt archive a base is made from. A value that was read is valid.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tmpl_base::error::nearest;

use super::distribution::{Distribution, Legacy};
use super::snapshot_url::Snapshot;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Bootstrap {
    pub distribution: String,
    pub suite: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    components: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extra_suites: Vec<String>,
    /// Fingerprints that replace the distribution's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keys: Vec<String>,
    keyring_package: Option<String>,
    snapshot: Option<Snapshot>,
    security_snapshot: Option<Snapshot>,
}

/// One suite of the archive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub suite: String,
    pub snapshot: Snapshot,
    /// Whether it lives in a separate security archive, as Debian's security suite does.
    pub apart: bool,
}

impl Bootstrap {
    pub(super) fn whole(distribution: &str, suite: &str, components: &[&str]) -> Self {
        let components = components.iter().map(ToString::to_string).collect();
        Self { distribution: distribution.into(), suite: suite.into(), components, ..Self::default() }
    }

    pub fn known(&self) -> Option<&'static Distribution> {
        Distribution::named(&self.distribution)
    }

    pub fn components(&self) -> Vec<&str> {
        given_or(&self.components, self.known().map_or(&["main"], |known| known.components))
    }

    pub fn keys(&self) -> Vec<&str> {
        let known = self.known().map(|known| known.keys).unwrap_or_default();
        given_or(&self.keys, &[known, self.legacy().map(|legacy| legacy.keys).unwrap_or_default()].concat())
    }

    fn legacy(&self) -> Option<&'static Legacy> {
        self.known()?.legacy.iter().find(|legacy| legacy.suite == self.suite)
    }

    pub fn is_extra(&self, suite: &str) -> bool {
        self.extra_suites.iter().any(|extra| extra == suite)
    }

    pub fn has_own_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn keyring_package(&self) -> String {
        let known = || self.known().map(|known| known.keyring.to_owned());
        let usual = || format!("{}-archive-keyring", self.distribution);
        self.keyring_package.clone().or_else(known).unwrap_or_else(usual)
    }

    /// The release first, then its updates, its security updates and the extra suites.
    pub fn sources(&self) -> Vec<Source> {
        let known = self.known();
        let built_in = |url: &str| Snapshot(url.to_owned());
        let (main, security) = match &self.snapshot {
            // Whoever names their own archive does not want the public one for security updates.
            Some(own) => (own.clone(), None),
            None => (
                built_in(known.map_or("", |known| known.snapshot)),
                known.and_then(|known| known.security_snapshot).map(built_in),
            ),
        };
        let security = self.security_snapshot.clone().or(security);
        let maintained = known.is_some_and(|known| !known.rolling.contains(&self.suite.as_str()));

        let mut suites = vec![self.suite.clone()];
        if maintained {
            suites.push(format!("{}-updates", self.suite));
        }
        if maintained || self.security_snapshot.is_some() {
            let usual = || format!("{}-security", self.suite);
            suites.push(self.legacy().map_or_else(usual, |legacy| legacy.security_suite.into()));
        }
        for extra in &self.extra_suites {
            if !suites.contains(extra) {
                suites.push(extra.clone());
            }
        }
        let split = security.is_some() || known.is_some_and(|known| known.security_snapshot.is_some());
        let source = |suite: String| {
            let apart = split && is_security(&suite);
            let snapshot = security.as_ref().filter(|_| apart).unwrap_or(&main).clone();
            Source { suite, snapshot, apart }
        };
        suites.into_iter().map(source).collect()
    }

    /// The settings that shape the base, by name. Defaults that a later tmpl may extend are left out.
    pub(super) fn fields(&self) -> Vec<(&'static str, String)> {
        let Self {
            distribution,
            suite,
            components: _,
            extra_suites: _, // each has a field for its index
            keys,
            keyring_package,
            snapshot,
            security_snapshot,
        } = self;
        let address = |snapshot: &Option<Snapshot>| snapshot.clone().map(|own| own.0).unwrap_or_default();
        let mut fields = vec![
            ("bootstrap", format!("{distribution} {suite}")),
            ("components", self.components().join(" ")),
            ("keys", keys.join(" ")),
            ("keyring_package", keyring_package.clone().unwrap_or_default()),
            // Not mirrors: these addresses are written into the base's apt sources.
            ("snapshot", address(snapshot)),
            ("security_snapshot", address(security_snapshot)),
        ];
        fields.retain(|(_, value)| !value.is_empty());
        fields
    }

    fn checked(mut self) -> Result<Self, String> {
        self.distribution.make_ascii_lowercase();
        self.suite.make_ascii_lowercase();
        let names = [&self.distribution, &self.suite].into_iter();
        for name in names.chain(&self.components).chain(&self.extra_suites).chain(&self.keyring_package) {
            let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-+._".contains(c));
            if !plain || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
                return Err(format!(
                    "`{name}` is not a name in an apt archive; use letters, digits and -+._"
                ));
            }
        }
        for key in &mut self.keys {
            let digits: String = key.trim().trim_start_matches("0x").split_whitespace().collect();
            if ![40, 64].contains(&digits.len()) || hex::decode(&digits).is_err() {
                return Err(format!(
                    "`{key}` is not a key's fingerprint; give all the hex digits that `gpg --show-keys` prints"
                ));
            }
            *key = digits.to_ascii_uppercase();
        }
        self.keys.sort();
        self.keys.dedup();
        if self.known().is_none() && (self.keys.is_empty() || self.snapshot.is_none()) {
            let guess = nearest(&self.distribution, Distribution::ALL.map(|known| known.name));
            return Err(format!(
                "`{}` is not a distribution that tmpl knows; write {}, or give this one's `keys` and `snapshot`",
                self.distribution,
                guess.map_or("`debian` or `ubuntu`".into(), |guess| format!("`{guess}`")),
            ));
        }
        if self.known().is_some() && self.suite.starts_with(|c: char| c.is_ascii_digit()) {
            let suite = &self.suite;
            return Err(format!("`{suite}` is a version; give the code name, such as `trixie` or `noble`"));
        }
        Ok(self)
    }
}

pub fn is_security(suite: &str) -> bool {
    suite.ends_with("-security") || suite.ends_with("/updates")
}

fn given_or<'a>(given: &'a [String], default: &[&'a str]) -> Vec<&'a str> {
    if given.is_empty() { default.to_vec() } else { given.iter().map(String::as_str).collect() }
}

impl<'de> Deserialize<'de> for Bootstrap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer)?.checked().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Bootstrap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Bootstrap, String> {
        toml::from_str(&text.replace("; ", "\n")).map_err(|error| error.message().to_owned())
    }

    fn sources(text: &str) -> Vec<String> {
        let sources = read(text).unwrap().sources();
        sources.iter().map(|source| format!("{} {}", source.suite, source.snapshot.0)).collect()
    }

    #[test]
    fn a_release_brings_its_updates_and_security_suites() {
        assert_eq!(
            sources("distribution = 'Debian'; suite = 'trixie'"),
            [
                "trixie http://snapshot.debian.org/archive/debian/{date}",
                "trixie-updates http://snapshot.debian.org/archive/debian/{date}",
                "trixie-security http://snapshot.debian.org/archive/debian-security/{date}",
            ]
        );
        assert_eq!(
            sources("distribution = 'ubuntu'; suite = 'noble'")[2],
            "noble-security http://snapshot.ubuntu.com/ubuntu/{date}"
        );
        assert_eq!(sources("distribution = 'debian'; suite = 'sid'").len(), 1);
    }

    #[test]
    fn old_releases_have_their_own_keys_and_names() {
        let trusts = |text, id| read(text).unwrap().keys().iter().any(|key| key.ends_with(id));
        assert!(trusts("distribution = 'ubuntu'; suite = 'bionic'", "3B4FE6ACC0B21F32"));
        assert!(trusts("distribution = 'debian'; suite = 'buster'", "4DFAB270CAA96DFA"));
        assert!(!trusts("distribution = 'debian'; suite = 'trixie'", "4DFAB270CAA96DFA"));
        assert_eq!(
            sources("distribution = 'debian'; suite = 'buster'")[2],
            "buster/updates http://snapshot.debian.org/archive/debian-security/{date}"
        );
    }

    #[test]
    fn an_own_snapshot_replaces_both_public_ones() {
        let own =
            sources("distribution = 'debian'; suite = 'trixie'; snapshot = 'https://a.example/{date}/'");
        assert_eq!(own[2], "trixie-security https://a.example/{date}");
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("distribution = 'debain'; suite = 'trixie'", "write `debian`"),
            ("distribution = 'ubuntu'; suite = '24.04'", "give the code name"),
            ("distribution = 'debian'; suite = '../x'", "not a name"),
            ("distribution = 'debian'; suite = 'sid'; keys = ['8DD47936']", "not a key's fingerprint"),
            ("distribution = 'debian'; suite = 'sid'; snapshot = 'http://me:pw@a.example'", "credentials"),
            ("distribution = 'debian'; suite = 'sid'; mirror = 'x'", "unknown field `mirror`"),
        ] {
            let message = read(text).unwrap_err();
            assert!(message.contains(expected) && !message.contains("pw"), "{text}: {message}");
        }
    }
}
