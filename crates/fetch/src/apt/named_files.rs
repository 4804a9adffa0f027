//! The files that a pin names, apart from any build: those that its base needs, and those that the cache has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use futures_util::{StreamExt, stream};
use tmpl_archive::decompress;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Arch;
use tmpl_model::pin::AptPin;

use super::bootstrap::DOWNLOADS;
use super::dependencies::{Catalogue, index_names};
use super::pinned_files::Pinned;
use super::release::{COMPRESSIONS, Release};
use super::shared_state::Archives;
use crate::oci::blob::in_background;

impl Archives {
    /// Brings the files of a bootstrapped base to hand, and returns why each that cannot be had cannot.
    pub async fn gather_base(&self, pin: &AptPin, arch: Arch, extra: &[&str]) -> Result<Vec<Error>> {
        let (pinned, mut failures) = (Pinned::new(self, pin, arch)?, Vec::new());
        for suite in &pinned.suites {
            match index_names(&pinned, suite).await {
                Ok(names) => {
                    for name in names {
                        failures.extend(pinned.index(suite, &name).await.err());
                    }
                }
                Err(error) => failures.push(error),
            }
        }
        // Only the indexes can say which packages it needs.
        if !failures.is_empty() {
            return Ok(failures);
        }
        let catalogue = Catalogue::open(&pinned).await?;
        let packages = catalogue.base(extra)?;
        let fetched = stream::iter(packages.values()).map(|package| catalogue.fetch(package));
        let fetched: Vec<_> = fetched.buffered(DOWNLOADS).collect().await;
        Ok(fetched.into_iter().filter_map(Result::err).collect())
    }

    /// Those of `cached` that are a pin's indexes, or packages that these list, on any architecture. An unpacked index
    /// is left out if it can be made again.
    pub async fn named_among(&self, pin: &AptPin, cached: &BTreeSet<Digest>) -> Result<BTreeSet<Digest>> {
        let mut named = BTreeSet::new();
        for index in pin.indexes.values() {
            let Some(path) = self.downloads.cached(index.sha256).await? else { continue };
            named.insert(index.sha256);
            let bytes = fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
            let Ok(release) = Release::parse(bytes) else { continue };
            let is_here = |name: &str| release.files.get(name).is_some_and(|it| cached.contains(&it.sha256));
            let is_needed = |name: &str| release.compressed(name).is_none_or(|(packed, _)| !is_here(packed));
            for (name, wanted) in release.files.iter().filter(|(name, _)| is_here(name) && is_needed(name)) {
                named.insert(wanted.sha256);
                let plain = COMPRESSIONS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
                if (plain.ends_with("/Packages") || plain.ends_with("/Sources"))
                    && let Some(path) = self.downloads.cached(wanted.sha256).await?
                {
                    let cached = cached.clone();
                    let scan = move || {
                        listed_among(&path, &cached).context(|| format!("cannot read {}", path.display()))
                    };
                    named.extend(in_background(scan).await?);
                }
            }
        }
        Ok(named)
    }
}

fn listed_among(index: &Path, cached: &BTreeSet<Digest>) -> io::Result<Vec<Digest>> {
    let mut reader = BufReader::with_capacity(1 << 17, decompress(BufReader::new(File::open(index)?))?);
    let (mut listed, mut line) = (Vec::new(), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 {
        // A source package has its files' hashes on lines of their own.
        let digits =
            line.strip_prefix(b"SHA256: ").or(line.strip_prefix(b" ")).and_then(|rest| rest.get(..64));
        let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        let sha256 = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse::<Digest>().ok());
        listed.extend(sha256.filter(|sha256| cached.contains(sha256)));
        line.clear();
    }
    Ok(listed)
}
