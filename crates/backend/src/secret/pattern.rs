//! The texts that a secret becomes when a program encodes it. Escapes, quotes and line breaks within
//! each are the matcher's concern.

use std::collections::BTreeSet;
use std::ops::Range;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{LONG, SHORTEST};

/// From this length on, a text is itself even with white space inside it.
const DISTINCTIVE: usize = 16;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Pattern {
    /// The secret's.
    pub name: String,
    pub chars: Vec<char>,
    /// It may be broken over lines and indented, and so has no white space of its own.
    pub wraps: bool,
    /// The secret's value, if that counts only as a whole word.
    pub word: Option<String>,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Encoding {
    Plain,
    /// The pattern begins this many characters into a group of four.
    Base64(usize),
    Hex,
}

pub fn to_seek(name: &str, value: &str) -> Vec<Pattern> {
    patterns(name, value, forms(value))
}

/// Each long line counts too. In a file that would prove nothing, since keys share their first lines.
pub fn to_mask(name: &str, value: &str) -> Vec<Pattern> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= DISTINCTIVE);
    let mut forms = forms(value);
    forms.extend(lines.map(|line| (line.to_owned(), Encoding::Plain)));
    patterns(name, value, forms)
}

/// Each is one line, and none is the value itself.
pub fn spellings(value: &str) -> impl Iterator<Item = String> + use<> {
    let mut all: BTreeSet<_> = forms(value).into_iter().map(|(text, _)| text).chain(escaped(value)).collect();
    all.retain(|text| text != value && !text.contains('\n'));
    all.into_iter()
}

fn patterns(name: &str, value: &str, forms: BTreeSet<(String, Encoding)>) -> Vec<Pattern> {
    let pattern = |(text, encoding): (String, Encoding)| {
        let wraps = encoding != Encoding::Plain || text.len() >= DISTINCTIVE || text.contains('\n');
        Pattern {
            name: name.to_owned(),
            chars: text.chars().filter(|c| !(wraps && c.is_ascii_whitespace())).collect(),
            wraps,
            word: (value.chars().count() < LONG).then(|| value.to_owned()),
            encoding,
        }
    };
    forms.into_iter().map(pattern).filter(|pattern| !pattern.chars.is_empty()).collect()
}

fn forms(value: &str) -> BTreeSet<(String, Encoding)> {
    let mut forms = BTreeSet::from([(value.to_owned(), Encoding::Plain)]);
    let length = value.chars().count();
    if length < SHORTEST {
        return forms;
    }
    forms.extend([hex::encode(value), hex::encode_upper(value)].map(|text| (text, Encoding::Hex)));
    let mut encoded = vec![value.to_owned()];
    if length >= LONG {
        // A key is often stored on one line, and given its line breaks back by the step.
        let unfolded = value.replace("\\n", "\n").trim().to_owned();
        if unfolded.len() >= DISTINCTIVE {
            forms.extend(private_keys(&unfolded).map(|body| (body.to_owned(), Encoding::Plain)));
            forms.insert((unfolded.clone(), Encoding::Plain));
            encoded.push(unfolded);
        }
        // As in a Kubernetes secret, which is the base64 of a file that has an encoding of its own.
        encoded.extend(escaped(value).into_iter().chain(base64(value).map(|(text, _)| text)));
        encoded.extend([value.replace('\r', ""), value.replace('\n', "\r\n")]);
    }
    for (text, encoding) in encoded.iter().flat_map(|text| base64(text)) {
        forms.insert((text.replace('+', "-").replace('/', "_"), encoding));
        forms.insert((text, encoding));
    }
    forms
}

/// As in a URL, and in JSON as most programs, Go and Python write it.
fn escaped(value: &str) -> [String; 4] {
    let json = serde_json::Value::from(value).to_string();
    let with_escapes = |needs_one: fn(&char) -> bool| {
        let spell = |c: char| match needs_one(&c) {
            true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
            false => c.to_string(),
        };
        json[1..json.len() - 1].chars().map(spell).collect()
    };
    [
        utf8_percent_encode(value, RESERVED).to_string(),
        with_escapes(|_| false),
        with_escapes(|c| "<>&".contains(*c)),
        with_escapes(|c| !c.is_ascii()),
    ]
}

/// For each place that `text` can have in a group of three bytes, the characters that it alone decides.
fn base64(text: &str) -> impl Iterator<Item = (String, Encoding)> {
    [0, 1, 2].into_iter().map(move |before: usize| {
        let whole = BASE64.encode([&[0; 2][..before], text.as_bytes()].concat());
        let lead = (before * 8).div_ceil(6);
        (whole[lead..(before + text.len()) * 8 / 6].to_owned(), Encoding::Base64(lead))
    })
}

/// The bodies of the PEM keys in a larger secret, such as a service account's JSON.
fn private_keys(value: &str) -> impl Iterator<Item = &str> {
    let bodies =
        value.split("PRIVATE KEY-----").filter_map(|rest| Some(rest.split_once("-----END")?.0.trim()));
    bodies.filter(|body| body.len() >= 2 * DISTINCTIVE && !body.contains("-----BEGIN"))
}

impl Pattern {
    /// Whether a match of a short secret is a word by itself, and not a part of another.
    pub fn is_whole_word(&self, text: &[u8], found: Range<usize>) -> bool {
        let (before, after) = (&text[..found.start], &text[found.end..]);
        let decoded = match self.encoding {
            Encoding::Plain => {
                let escape = matches!(before, [.., b'%', _, _] | [.., b'\\', b'n' | b'r' | b't'])
                    || matches!(before, [.., b'\\', b'u', _, _, _, _] | [.., b'\\', b'x', _, _]);
                return (escape || !before.last().is_some_and(in_word))
                    && !after.first().is_some_and(in_word);
            }
            Encoding::Hex => {
                let mut digits = self.widened(before, after, u8::is_ascii_hexdigit, 0, 2);
                digits.truncate(digits.len() / 2 * 2);
                hex::decode(digits).ok()
            }
            Encoding::Base64(lead) => {
                let digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
                let digits = self.widened(before, after, digit, lead, 4);
                let digits = String::from_utf8_lossy(&digits).replace('-', "+").replace('_', "/");
                // Zeroes complete the last group, and what they decide is cut off.
                let bytes = BASE64.decode(format!("{digits}{}", "A".repeat((4 - digits.len() % 4) % 4)));
                bytes.ok().map(|bytes| bytes[..digits.len() * 6 / 8].to_vec())
            }
        };
        let (Some(decoded), Some(word)) = (decoded, &self.word) else { return false };
        let apart = |byte: &u8| !in_word(byte) && (byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        memchr::memmem::find_iter(&decoded, word).any(|at| {
            decoded[..at].last().is_none_or(apart) && decoded.get(at + word.len()).is_none_or(apart)
        })
    }

    /// The pattern, with the digits that begin its group and up to one more group on each side.
    fn widened(
        &self,
        before: &[u8],
        after: &[u8],
        digit: impl Fn(&u8) -> bool,
        lead: usize,
        group: usize,
    ) -> Vec<u8> {
        let had = before.iter().rev().take(lead + group).take_while(|byte| digit(byte)).count();
        let taken = if had == lead + group { had } else { had.min(lead) };
        let own = self.chars.iter().map(|&c| c as u8);
        let rest = after.iter().take(group).take_while(|byte| digit(byte)).copied();
        before[before.len() - taken..].iter().copied().chain(own).chain(rest).collect()
    }
}

fn in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}
