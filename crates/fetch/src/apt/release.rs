//! A suite's `InRelease` file: its date, and the hash of each of its indexes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tmpl_base::digest::Digest;

use super::openpgp::SignedMessage;
use super::stanza::Stanza;
use crate::net::Wanted;

/// In order of preference.
pub const COMPRESSIONS: [&str; 4] = [".xz", ".zst", ".gz", ".bz2"];

pub struct Release {
    /// As fetched. Parsing checks no signature.
    pub bytes: Vec<u8>,
    pub message: SignedMessage,
    pub date: Timestamp,
    /// By path below the suite's folder.
    pub files: BTreeMap<String, Wanted>,
    fields: Stanza,
}

impl Release {
    pub const MAX_SIZE: u64 = 4 << 20;

    pub fn parse(bytes: Vec<u8>) -> Result<Self, &'static str> {
        let message = SignedMessage::parse(&bytes).ok_or("it is not a signed index")?;
        // Only what the signatures cover is read.
        let fields = Stanza::new(&message.text);
        let date = time(fields.get("Date")).ok_or("it has no date")?;
        let files = checksums(fields.get("SHA256")).map(|(name, wanted)| (name.to_owned(), wanted)).collect();
        Ok(Self { bytes, message, date, files, fields })
    }

    pub fn sha256(&self) -> Digest {
        Digest::of(&self.bytes)
    }

    /// A good signature on another suite's index must not pass for this one's.
    pub fn is_of(&self, suite: &str) -> bool {
        let name = self.fields.get("Suite");
        // Up to Debian 10 the security suite has its release's names, and differs in its components.
        let is_updates =
            self.fields.get("Components").starts_with("updates/") && !name.ends_with("-security");
        let suite = match suite.strip_suffix("/updates") {
            Some(release) if is_updates => release,
            None if !is_updates => suite,
            _ => return false,
        };
        // Ubuntu gives all the suites of a release one code name.
        name == suite || (self.fields.get("Codename") == suite && !name.starts_with(&format!("{suite}-")))
    }

    pub fn valid_until(&self) -> Option<Timestamp> {
        time(self.fields.get("Valid-Until"))
    }

    /// Whether apt installs from it unasked, which it does not from backports.
    pub fn is_automatic(&self) -> bool {
        self.fields.get("NotAutomatic") != "yes"
    }

    /// Whether packages of the architecture `all` are listed only in an index of their own.
    pub fn keeps_all_apart(&self) -> bool {
        self.fields.words("Architectures").any(|name| name == "all")
            && self.fields.get("No-Support-for-Architecture-all").is_empty()
    }

    /// The places of a listed file, best first. One named by its hash stays when the suite moves on.
    pub fn places(&self, name: &str, sha256: Digest) -> Vec<String> {
        let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
        let by_hash = self.fields.get("Acquire-By-Hash") == "yes";
        let by_hash = by_hash.then(|| format!("{folder}by-hash/SHA256/{sha256}"));
        by_hash.into_iter().chain([name.to_owned()]).collect()
    }

    /// The best compressed form of a file.
    pub fn compressed(&self, name: &str) -> Option<(&String, &Wanted)> {
        COMPRESSIONS.iter().find_map(|ending| self.files.get_key_value(&format!("{name}{ending}")))
    }

    pub fn lists(&self, name: &str) -> bool {
        self.files.contains_key(name) || self.compressed(name).is_some()
    }
}

/// Lines of hash, size and name.
pub fn checksums(field: &str) -> impl Iterator<Item = (&str, Wanted)> {
    field.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let wanted = Wanted { sha256: words.next()?.parse().ok()?, size: words.next()?.parse().ok()? };
        Some((words.next()?, wanted))
    })
}

fn time(text: &str) -> Option<Timestamp> {
    // Archives write "UTC", which RFC 2822 does not know, and Ubuntu pads the hour with a space.
    let mut words: Vec<_> = text.rsplit(',').next()?.split_whitespace().map(str::to_owned).collect();
    let clock = words.get_mut(3)?;
    *clock = format!("{clock:0>8}");
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(words.join(" ").replace("UTC", "+0000")).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_are_read_as_archives_write_them() {
        for text in
            ["Thu, 04 Apr 2024 09:10:33 UTC", "Thu, 4 Apr 2024  9:10:33 UTC", "4 Apr 2024 11:10:33 +0200"]
        {
            assert_eq!(super::time(text), "2024-04-04T09:10:33Z".parse().ok(), "{text}");
        }
    }
}
