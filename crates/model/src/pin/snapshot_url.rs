//! The lasting address of an apt archive.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::Url;

/// The address of an archive, in which `{date}` stands for a moment such as `20250131T120000Z`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Snapshot(pub(super) String);

impl Snapshot {
    const DATE: &str = "{date}";
    const FORMAT: &str = "%Y%m%dT%H%M%SZ";

    pub fn is_dated(&self) -> bool {
        self.0.contains(Self::DATE)
    }

    pub fn at(&self, date: Timestamp) -> String {
        self.0.replace(Self::DATE, &date.strftime(Self::FORMAT).to_string())
    }

    /// What follows this archive's address in `url`, whatever the scheme and the date.
    pub fn strip_from<'a>(&self, url: &'a str) -> Option<&'a str> {
        let mut rest = url.split_once("://")?.1;
        let mut parts = self.0.split_once("://")?.1.split(Self::DATE);
        rest = rest.strip_prefix(parts.next()?)?;
        for part in parts {
            let (date, after) = rest.split_at_checked("20250131T120000Z".len())?;
            jiff::civil::DateTime::strptime(Self::FORMAT, date).ok()?;
            rest = after.strip_prefix(part)?;
        }
        rest.strip_prefix('/')
    }
}

impl TryFrom<String> for Snapshot {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("a snapshot is an address such as https://apt.example.org/{date}")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some()
        {
            return Err("a snapshot's address goes into the lock and the image, so it cannot hold \
                        credentials or a query; put credentials in TMPL_APT_MIRROR");
        }
        Ok(Self(url.as_str().trim_end_matches('/').replace("%7Bdate%7D", Self::DATE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_is_recognised_at_any_date() {
        let snapshot = Snapshot("https://a.example/{date}/apt".into());
        assert_eq!(snapshot.strip_from("http://a.example/20250131T120000Z/apt/pool/x"), Some("pool/x"));
        assert_eq!(snapshot.strip_from("http://a.example/20250131T120000Z/apt-other/pool/x"), None);
        assert_eq!(snapshot.strip_from("http://a.example/not-a-date-at-al/apt/pool/x"), None);
    }
}
