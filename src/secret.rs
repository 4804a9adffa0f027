//! Values that a step may use but that no log, layer or receipt may hold.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A shorter value turns up by chance in any disk, so finding it there would prove nothing.
const SHORTEST_SOUGHT: usize = 6;

/// Serialised only for the pipe to a helper process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(BTreeMap<String, String>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl From<BTreeMap<String, String>> for Secrets {
    fn from(values: BTreeMap<String, String>) -> Self {
        Self(values)
    }
}

impl Secrets {
    pub fn from_host(names: &[String]) -> Result<Self> {
        let read = |name: &String| match std::env::var(name) {
            Ok(value) if !value.is_empty() => Ok((name.clone(), value)),
            _ => Err(Error::usage(format!("the secret {name} is not set"))
                .hint(format!("export {name} before you run tmpl"))),
        };
        names.iter().map(read).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// Names and values.
    pub fn expose(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn too_short_to_seek(&self) -> impl Iterator<Item = &str> {
        self.expose().filter(|(_, value)| value.trim().len() < SHORTEST_SOUGHT).map(|(name, _)| name)
    }

    /// The name of a secret that the stream holds.
    pub fn find_in(&self, mut reader: impl Read) -> io::Result<Option<&str>> {
        let values = self.expose().map(|(name, value)| (name, value.trim()));
        let sought: Vec<_> = values.filter(|(_, value)| value.len() >= SHORTEST_SOUGHT).collect();
        let overlap = sought.iter().map(|(_, value)| value.len()).max().unwrap_or(0);
        let mut window = Vec::new();
        while reader.by_ref().take(1 << 18).read_to_end(&mut window)? > 0 {
            if let Some((name, _)) =
                sought.iter().find(|(_, v)| memmem::find(&window, v.as_bytes()).is_some())
            {
                return Ok(Some(name));
            }
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(None)
    }

    /// The error for a disk that holds the secret called `name`.
    pub fn leak(name: &str, path: &str) -> Error {
        Error::failed(format!("the step left the secret {name} in {path}, so its result was not kept"))
            .hint("remove that file before the step ends, or write it under /run or /tmp")
    }

    pub fn redactor(&self) -> Redactor {
        // Lines count by themselves, since programs indent and re-wrap keys.
        let lines = self.0.values().flat_map(|value| value.lines()).filter(|line| line.trim().len() >= 16);
        let mut values: Vec<_> = self.0.values().map(String::as_str).chain(lines).map(str::trim).collect();
        values.retain(|value| !value.is_empty());
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Redactor { values: values.into_iter().map(|value| value.into()).collect(), held: Vec::new() }
    }
}

/// Masks secrets in a stream, wherever its chunks are cut.
pub struct Redactor {
    /// Longest first.
    values: Vec<Vec<u8>>,
    held: Vec<u8>,
}

impl Redactor {
    /// Returns what is safe to show, and holds back what may be the start of a secret.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.values.is_empty() {
            return chunk.to_vec();
        }
        self.held.extend_from_slice(chunk);
        self.release(false)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.release(true)
    }

    fn release(&mut self, ended: bool) -> Vec<u8> {
        let mut shown = Vec::with_capacity(self.held.len());
        let mut rest = self.held.as_slice();
        while let Some(&byte) = rest.first() {
            if !ended && self.values.iter().any(|value| value.len() > rest.len() && value.starts_with(rest)) {
                break;
            }
            match self.values.iter().find(|value| rest.starts_with(value)) {
                Some(value) => {
                    shown.extend_from_slice(b"***");
                    rest = &rest[value.len()..];
                }
                None => {
                    shown.push(byte);
                    rest = &rest[1..];
                }
            }
        }
        self.held = rest.to_vec();
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        Secrets([("A".into(), "hunter22".into()), ("B".into(), "hunter22-and-more\n".into())].into())
    }

    #[test]
    fn a_secret_is_masked_wherever_the_stream_is_cut() {
        let text = b"hunt hunter22-and-more, hunter22";
        for cut in 0..text.len() {
            let mut redactor = secrets().redactor();
            let shown =
                [redactor.push(&text[..cut]), redactor.push(&text[cut..]), redactor.finish()].concat();
            assert_eq!(String::from_utf8_lossy(&shown), "hunt ***, ***", "cut at {cut}");
        }
    }

    #[test]
    fn a_secret_is_found_across_two_reads() {
        let mut bytes = vec![b'x'; (1 << 18) - 3];
        assert_eq!(secrets().find_in(bytes.as_slice()).unwrap(), None);
        bytes.extend_from_slice(b"hunter22");
        assert_eq!(secrets().find_in(bytes.as_slice()).unwrap(), Some("A"));
    }
}
