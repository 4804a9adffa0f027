//! `[mirrors]` in `tmpl.toml`: where downloads and pinned fetches come from instead. A checksum decides what is
//! accepted, so a mirror is never hashed.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The start of an address, and what replaces it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Mirrors(BTreeMap<Prefix, Prefix>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Prefix(String);

impl Mirrors {
    /// Applies the longest prefix that matches. The original is not tried after it: whoever names a
    /// mirror may not want that host to be asked at all.
    pub fn redirect(&self, url: &str) -> String {
        self.mirrored(url).unwrap_or_else(|| url.to_owned())
    }

    /// `None` if no prefix matches.
    pub fn mirrored(&self, url: &str) -> Option<String> {
        // In sorted order, a prefix comes before every longer one that it starts.
        self.0.iter().rev().find_map(|(Prefix(from), Prefix(to))| replaced(url, from, to))
    }

    /// The address that `url` stands for, if it is on a mirror. Of several, one that starts as `near` does.
    pub fn original(&self, url: &str, near: &str) -> Option<String> {
        let originals = self.0.iter().filter_map(|(Prefix(from), Prefix(to))| {
            let mut mirror = url::Url::parse(to).ok()?;
            mirror.set_username("").and(mirror.set_password(None)).ok()?;
            Some((
                replaced(near, from, to).is_none(),
                replaced(url, mirror.as_str().trim_end_matches('/'), from)?,
            ))
        });
        originals.min().map(|(_, original)| original)
    }
}

fn replaced(url: &str, from: &str, to: &str) -> Option<String> {
    let rest = url.strip_prefix(from)?;
    (rest.is_empty() || rest.starts_with(['/', '?'])).then(|| format!("{to}{rest}"))
}

impl TryFrom<String> for Prefix {
    type Error = &'static str;

    /// The message leaves the text out, since it may hold a password.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let usable = |url: url::Url| {
            matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none()
        };
        if !url::Url::parse(&text).is_ok_and(usable) {
            return Err("this is not the start of an http or https address; \
                        write \"https://example.org/files\" = \"https://mirror.example/files\"");
        }
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_of_whole_segments_wins() {
        let mirrors: Mirrors = toml::from_str(
            r#"
            "https://a.example/" = "http://all.example"
            "https://a.example/sdk" = "http://sdk.example/copy/"
            "#,
        )
        .unwrap();
        assert_eq!(mirrors.redirect("https://a.example/sdk/x.zip?v=1"), "http://sdk.example/copy/x.zip?v=1");
        assert_eq!(mirrors.redirect("https://a.example/sdk2/x.zip"), "http://all.example/sdk2/x.zip");
        assert_eq!(mirrors.redirect("https://a.example.org/x.zip"), "https://a.example.org/x.zip");
    }
}
