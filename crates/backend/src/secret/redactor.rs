//! Masks secrets in a stream, wherever its chunks are cut.

use super::matcher::Matcher;

/// A line that ends in so few bytes of what may be a wrapped secret is shown at once, or else many an
/// ordinary line would wait for the next. The rest of the secret is masked all the same.
const HARMLESS: usize = 5;

pub struct Redactor {
    matcher: Matcher,
    held: Vec<u8>,
    /// How much of `held` has been shown already.
    shown: usize,
}

impl Redactor {
    pub(super) fn new(matcher: Matcher) -> Self {
        Self { matcher, held: Vec::new(), shown: 0 }
    }

    /// Returns what is safe to show, and holds back what may be the start of a secret.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(chunk);
        self.release(false)
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.release(true)
    }

    fn release(&mut self, ended: bool) -> Vec<u8> {
        let (text, mut out) = (&self.held, Vec::with_capacity(self.held.len()));
        let (mut next, mut undecided, mut whole) = (0, text.len(), false);
        while let Some(at) = self.matcher.candidate(text, next) {
            let attempts = self.matcher.attempts(&text[at..]);
            let (length, cut) =
                attempts.fold((None, false), |(length, cut), (_, it)| (length.max(it.length), cut || it.cut));
            if cut && !ended {
                (undecided, whole) = (at, length.is_some());
                break;
            }
            next = at + length.unwrap_or(1);
            if length.is_some() {
                out.extend_from_slice(&text[self.shown.min(at)..at]);
                out.extend_from_slice(b"***");
                self.shown = self.shown.max(next);
            }
        }
        let rest = &text[undecided..];
        let harmless = !whole && rest.ends_with(b"\n") && rest.trim_ascii_end().len() < HARMLESS;
        let end = if harmless { text.len() } else { undecided.max(self.shown) };
        out.extend_from_slice(&text[self.shown..end]);
        self.shown = end - undecided;
        self.held.drain(..undecided);
        out
    }
}
