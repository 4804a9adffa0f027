//! Finds patterns in bytes, however each character is escaped or quoted. A regular expression could say
//! the same, but is slow to compile for a whole key, and cannot tell that a chunk ends inside a match.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use super::pattern::Pattern;

/// What every escape begins with.
const INTRODUCERS: &[u8] = b"%\\&+";
/// What shells, JSON, YAML and Compose put around a character that is no letter or digit.
const QUOTING: &[u8] = b"\\'\"$";
const BLANKS: [char; 4] = [' ', '\n', '\r', '\t'];
/// The most quotes and blanks between two characters.
const MAX_GAP: usize = 128;

pub struct Matcher {
    patterns: Vec<Pattern>,
    escapes: BTreeMap<char, Vec<String>>,
    /// Whether a match can begin with these two bytes, which rules out nearly every place at once.
    pairs: Vec<bool>,
}

#[derive(Default)]
pub struct Attempt {
    /// Of the match, if there is one.
    pub length: Option<usize>,
    /// The text ended where a match, or a longer one, might have gone on.
    pub cut: bool,
}

type Positions = SmallVec<[usize; 8]>;

impl Matcher {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        let mut table = BTreeMap::new();
        for &c in patterns.iter().flat_map(|pattern| &pattern.chars).chain(&BLANKS) {
            table.entry(c).or_insert_with(|| escapes(c));
        }
        let mut matcher = Self { patterns, escapes: table, pairs: Vec::new() };
        let mut pairs = vec![false; if matcher.is_empty() { 0 } else { 1 << 16 }];
        for pattern in &matcher.patterns {
            let first = pattern.chars[0].to_string().as_bytes()[0];
            for second in 0..=u8::MAX {
                let Attempt { length, cut } = matcher.attempt(pattern, &[first, second]);
                pairs[pair(first, second)] |= cut || length.is_some();
            }
            for escape in &matcher.escapes[&pattern.chars[0]] {
                if let [first, second, ..] = *escape.as_bytes() {
                    pairs[pair(first, second.to_ascii_lowercase())] = true;
                    pairs[pair(first, second.to_ascii_uppercase())] = true;
                }
            }
        }
        matcher.pairs = pairs;
        matcher
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The first place from `start` on where a match may begin.
    pub fn candidate(&self, text: &[u8], start: usize) -> Option<usize> {
        let (pairs, mut at) = (self.pairs.as_slice(), start);
        if self.is_empty() {
            return None;
        }
        while at + 1 < text.len() && !pairs[pair(text[at], text[at + 1])] {
            at += 1;
        }
        (at < text.len()).then_some(at)
    }

    /// Tries each pattern at the start of `text`.
    pub fn attempts<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (&'a Pattern, Attempt)> {
        let may_begin = |pattern: &&Pattern| {
            text.first()
                .is_some_and(|&byte| !byte.is_ascii_alphanumeric() || pattern.chars[0] == char::from(byte))
        };
        self.patterns.iter().filter(may_begin).map(move |pattern| (pattern, self.attempt(pattern, text)))
    }

    /// An escape character may also stand for itself, so every reading of the text is followed at once.
    fn attempt(&self, pattern: &Pattern, text: &[u8]) -> Attempt {
        let (mut here, mut cut): (Positions, _) = (smallvec![0], false);
        let mut previous: Option<char> = None;
        for &c in &pattern.chars {
            if previous
                .is_some_and(|it| pattern.wraps || !it.is_ascii_alphanumeric() || !c.is_ascii_alphanumeric())
            {
                cut |= self.skip_gap(text, pattern.wraps, &mut here);
            }
            for at in std::mem::take(&mut here) {
                cut |= self.take(c, text, at, &mut here);
            }
            if here.is_empty() {
                break;
            }
            previous = Some(c);
        }
        Attempt { length: here.into_iter().max(), cut }
    }

    /// Adds the places that quotes, and if `wraps` blanks, lead to. Returns whether the text ran out.
    fn skip_gap(&self, text: &[u8], wraps: bool, places: &mut Positions) -> bool {
        let (mut index, mut cut) = (0, false);
        while let Some(&at) = places.get(index).filter(|_| index < MAX_GAP) {
            index += 1;
            let Some(byte) = text.get(at).filter(|byte| !byte.is_ascii_alphanumeric()) else { continue };
            if QUOTING.contains(byte) || (wraps && byte.is_ascii_whitespace()) {
                add(places, at + 1);
            }
            if wraps && INTRODUCERS.contains(byte) {
                BLANKS.into_iter().for_each(|blank| cut |= self.take(blank, text, at, places));
            }
        }
        cut
    }

    /// Adds the places where `c` ends if it is at `at`. Returns whether the text ran out.
    fn take(&self, c: char, text: &[u8], at: usize, ends: &mut Positions) -> bool {
        let (rest, mut cut) = (&text[at..], false);
        let mut compare = |spelling: &[u8], same: fn(&[u8], &[u8]) -> bool| match rest.get(..spelling.len()) {
            Some(start) if same(start, spelling) => add(ends, at + spelling.len()),
            Some(_) => {}
            None => cut |= same(rest, &spelling[..rest.len()]),
        };
        compare(c.encode_utf8(&mut [0; 4]).as_bytes(), <[u8]>::eq);
        if rest.first().is_some_and(|byte| INTRODUCERS.contains(byte)) {
            for escape in self.escapes[&c].iter().filter(|escape| escape.as_bytes()[0] == rest[0]) {
                compare(escape.as_bytes(), <[u8]>::eq_ignore_ascii_case);
            }
        }
        cut
    }
}

fn add(places: &mut Positions, at: usize) {
    if !places.contains(&at) {
        places.push(at);
    }
}

fn pair(first: u8, second: u8) -> usize {
    (first as usize) << 8 | second as usize
}

/// How URLs, C, JSON, Python and XML write a character.
fn escapes(c: char) -> Vec<String> {
    let each_byte = |write: fn(u8) -> String| c.to_string().bytes().map(write).collect();
    let number = u32::from(c);
    let utf16: Vec<_> = c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    let mut all = vec![
        each_byte(|byte| format!("%{byte:02x}")),
        each_byte(|byte| format!("%25{byte:02x}")),
        each_byte(|byte| format!("\\x{byte:02x}")),
        each_byte(|byte| format!("\\{byte:03o}")),
        utf16.concat(),
        // JSON within JSON. The backslash before the first half counts as a quote.
        utf16.join("\\"),
        format!("\\U{number:08x}"),
        format!("&#{number};"),
        format!("&#0{number};"),
        format!("&#x{number:x};"),
    ];
    all.extend(match c {
        ' ' => Some("+".into()),
        '\n' | '\r' | '\t' => Some(c.escape_default().to_string()),
        '&' => Some("&amp;".into()),
        '<' => Some("&lt;".into()),
        '>' => Some("&gt;".into()),
        '"' => Some("&quot;".into()),
        '\'' => Some("&apos;".into()),
        '\u{80}'..='\u{ff}' => Some(format!("\\x{number:02x}")),
        _ => None,
    });
    all.dedup();
    all
}
