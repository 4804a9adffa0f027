//! Look-ups in a `Packages` or `Sources` file, which stays on disk: memory holds 16 bytes a key.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use tmpl_base::error::{Context, Result};

use super::stanza::Stanza;

/// The fields that can be searched.
const KEYS: [&str; 5] = ["Package", "Provides", "Essential", "Filename", "Directory"];
const MAX_STANZA: u64 = 4 << 20;
const MAX_KEYS: usize = 2_000_000;

pub struct Index {
    file: File,
    hasher: RandomState,
    /// The hash of a field and value, and its stanza's offset and length. Sorted.
    keys: Vec<(u64, u32, u32)>,
}

impl Index {
    pub fn scan(mut file: File) -> io::Result<Self> {
        file.rewind()?;
        let hasher = RandomState::new();
        let mut reader = BufReader::with_capacity(1 << 17, &file);
        let (mut keys, mut pending, mut line) = (Vec::new(), Vec::new(), Vec::new());
        let (mut start, mut end) = (0, 0);
        loop {
            line.clear();
            let length = (&mut reader).take(MAX_STANZA).read_until(b'\n', &mut line)?;
            end += length as u64;
            if end - start >= MAX_STANZA || end > u32::MAX.into() || keys.len() + pending.len() > MAX_KEYS {
                return Err(io::Error::other("it is too large"));
            }
            if length <= 1 {
                keys.extend(pending.drain(..).map(|key| (key, start as u32, (end - start) as u32)));
                start = end;
            } else if let Some(colon) = memchr::memchr(b':', &line)
                && let Some(field) = KEYS.iter().find(|key| key.as_bytes() == &line[..colon])
            {
                let value = String::from_utf8_lossy(&line[colon + 1..]);
                pending.extend(values(&value).map(|value| hasher.hash_one((*field, value))));
            }
            if length == 0 {
                keys.sort_unstable();
                keys.shrink_to_fit();
                return Ok(Self { file, hasher, keys });
            }
        }
    }

    /// The stanzas in which `field`, one of `KEYS`, names `value`.
    pub fn find(&self, field: &str, value: &str) -> Result<Vec<Stanza>> {
        let key = self.hasher.hash_one((field, value));
        let first = self.keys.partition_point(|entry| entry.0 < key);
        let mut found = Vec::new();
        for &(_, offset, length) in self.keys[first..].iter().take_while(|entry| entry.0 == key) {
            let mut bytes = vec![0; length as usize];
            self.file.read_exact_at(&mut bytes, offset.into()).context(|| "cannot read a package index")?;
            found.push(Stanza::new(String::from_utf8_lossy(&bytes)));
        }
        found.retain(|stanza| values(stanza.get(field)).any(|named| named == value));
        Ok(found)
    }
}

/// The names in a list such as `awk, editor (= 1)`.
fn values(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter_map(|item| item.split([' ', '(', '\n']).find(|word| !word.is_empty()))
}
