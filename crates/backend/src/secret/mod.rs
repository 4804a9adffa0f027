//! Values that a step may use but that no log, layer or receipt may hold.

mod matcher;
mod pattern;
mod redactor;
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Error, Result};

use matcher::Matcher;

pub use redactor::Redactor;
#[cfg(target_os = "linux")]
pub use search::Leak;
pub use search::{PreexistingMatches, Search};

/// In characters. A shorter value turns up by chance in any text, so finding it would prove nothing.
const SHORTEST: usize = 4;
/// A shorter value turns up by chance in any disk, so it counts only as a whole word in new text.
const LONG: usize = 6;

/// Serialised only for the pipe to a helper process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    values: BTreeMap<String, String>,
    old: PreexistingMatches,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

impl From<BTreeMap<String, String>> for Secrets {
    fn from(values: BTreeMap<String, String>) -> Self {
        Self { values, old: PreexistingMatches::default() }
    }
}

impl Secrets {
    /// A step's secrets, each long enough to be sought.
    pub fn from_host(names: &[String]) -> Result<Self> {
        let read = |name: &String| match std::env::var(name) {
            Ok(value) if value.trim().chars().count() >= SHORTEST => Ok((name.clone(), value)),
            Ok(value) if !value.is_empty() => Err(Error::usage(format!(
                "the secret {name} has fewer than {SHORTEST} characters, too few to keep it out of the build"
            ))
            .hint("use a longer one, or if it is no secret, move it to the step's `env`")),
            Err(std::env::VarError::NotUnicode(_)) => {
                Err(Error::usage(format!("the secret {name} is not UTF-8"))
                    .hint("pass it in base64, and decode it in the step"))
            }
            _ => Err(Error::usage(format!("the secret {name} is not set"))
                .hint(format!("export {name} before you run tmpl"))),
        };
        names.iter().map(read).collect::<Result<BTreeMap<_, _>>>().map(Self::from)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.clone());
    }

    /// Names and values.
    pub fn expose(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The values that count only in new text.
    pub fn short(&self) -> impl Iterator<Item = &str> {
        self.values.values().map(|value| value.trim()).filter(|value| value.chars().count() < LONG)
    }

    /// The same secrets, for a search that passes over `old`.
    pub fn except_in(&self, old: PreexistingMatches) -> Self {
        Self { values: self.values.clone(), old }
    }

    /// The commonest encodings of the values, for a guest that can mask only fixed strings.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        self.values.values().flat_map(|value| pattern::spellings(value.trim()))
    }

    pub fn search(&self) -> Search<'_> {
        Search::new(self)
    }

    /// The name of a secret in a stream that is no file, such as a raw disk. Short ones are not sought.
    pub fn find_in(&self, reader: impl Read) -> io::Result<Option<&str>> {
        self.search().in_bytes(reader)
    }

    /// The error for a disk that holds the secret called `name`.
    pub fn leak(name: &str, path: &str) -> Error {
        Error::failed(format!("the step left the secret {name} in {path}, so its result was not kept"))
            .hint("remove that file before the step ends, or write it under /run or /tmp")
    }

    pub fn redactor(&self) -> Redactor {
        Redactor::new(self.matcher(pattern::to_mask))
    }

    pub fn mask(&self, text: &str) -> String {
        let mut redactor = self.redactor();
        String::from_utf8_lossy(&[redactor.push(text.as_bytes()), redactor.finish()].concat()).into_owned()
    }

    /// Whether a path holds a secret, or a piece of one between its slashes.
    pub fn overlaps(&self, path: &str) -> bool {
        let mut pieces = self.values.values().flat_map(|value| value.trim().split('/'));
        let has_piece =
            pieces.any(|piece| piece.len() >= SHORTEST && path.split('/').any(|name| name == piece));
        has_piece || (!self.is_empty() && self.mask(path) != path)
    }

    fn matcher(&self, patterns: fn(&str, &str) -> Vec<pattern::Pattern>) -> Matcher {
        Matcher::new(self.expose().flat_map(|(name, value)| patterns(name, value.trim())).collect())
    }
}
