//! From a path in the guest back to what the script has copied, linked or written there.

use std::cell::LazyCell;

use super::Tracer;
use super::word_to_files::{Intent, Lookup};
use crate::partial_text::{as_glob, basename, dirname, has_gap, is_unknown, joined, known_end, known_start};
use crate::pattern::Pattern;

/// Copies of copies are followed this far.
const MAX_COPIES: usize = 6;

impl Tracer<'_> {
    /// Whether a guest file holds nothing but what the script was seen to put there.
    pub(super) fn is_all_known(&self, path: &str, intent: Intent) -> bool {
        let mut paths =
            std::iter::successors(Some(path), |path| Some(dirname(path)).filter(|above| above != path));
        let is_placed = |path| self.guest.placed.get(path).is_some_and(|&region| self.is_within(region));
        let is_code = matches!(intent, Intent::Source | Intent::Run);
        path.starts_with("/dev/fd/")
            || (is_code && paths.any(is_placed) && !self.guest.any(path, |change| change.edited))
    }

    /// Adds what the script has copied, linked or written to the absolute and tidy path `key`.
    pub(super) fn find_origins(
        &mut self,
        key: &str,
        spelt: &str,
        intent: Intent,
        copies: usize,
        lookup: &mut Lookup,
    ) {
        if copies >= MAX_COPIES || key.is_empty() {
            return;
        }
        let (mut origins, mut scanned) = (Vec::new(), 0);
        // Of all that the script has written, only its scripts are likely to be run by an unknown name.
        let is_likely =
            |text: &str, path: &str| intent != Intent::Run || text.starts_with("#!") || path.ends_with(".sh");
        for (change, rest) in self.guest.covering(key) {
            let text = change.text.as_ref().filter(|_| rest.is_empty());
            lookup.texts.extend(
                text.and_then(|text| text.filter(|text| !is_unknown(basename(key)) || is_likely(text, key))),
            );
            let sources = change.copies.iter().chain(&change.links);
            origins.extend(sources.map(|source| {
                (if rest.is_empty() { source.clone() } else { joined(source, rest) }, spelt.to_owned())
            }));
        }
        // The origins of any file in a folder were taken when it was copied, and matter again only as code.
        let is_telling = matches!(intent, Intent::Source | Intent::Run) || !known_end(key).is_empty();
        if has_gap(key) && intent != Intent::Operand && is_telling && known_start(key).len() > 1 {
            let pattern = LazyCell::new(|| Pattern::new(&as_glob(key)));
            let written = self.guest.with_origin(known_start(key)).inspect(|_| scanned += 1);
            let written = written
                .filter(|other| other.ends_with(known_end(key)) && *other != key && pattern.matches(other));
            let written = written.filter_map(|other| Some((other, self.guest.at(other)?)));
            for (other, change) in written {
                lookup
                    .texts
                    .extend(change.text.as_ref().and_then(|text| text.filter(|text| is_likely(text, other))));
                origins.extend(
                    change
                        .copies
                        .iter()
                        .chain(&change.links)
                        .map(|source| (source.clone(), other.to_owned())),
                );
            }
        }
        self.spend(scanned / 32);
        origins.sort_unstable();
        origins.dedup();
        for (origin, spelt) in origins {
            self.spend(4);
            if !self.stopped() {
                self.find_at(&origin, &spelt, intent, copies + 1, lookup);
            }
        }
    }
}
