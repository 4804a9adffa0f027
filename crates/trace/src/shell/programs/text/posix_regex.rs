//! POSIX regular expressions, with GNU's additions, as the `regex` crate spells them.

use std::iter::Peekable;
use std::str::Chars;

use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::partial_text::has_gap;

#[derive(Clone, Copy, Default)]
pub struct Dialect {
    pub extended: bool,
    pub nocase: bool,
    /// `\n`, `\r` and `\t` are control characters, as in sed and awk but not in grep.
    pub escapes: bool,
}

pub struct PosixRegex {
    regex: Regex,
    /// For an expression with alternatives: it, anchored at both ends.
    whole: Option<Regex>,
}

impl PosixRegex {
    pub fn new(pattern: &str, dialect: Dialect) -> Option<Self> {
        Self::translated(&translate(pattern, dialect)?, dialect.nocase)
    }

    /// From the crate's own syntax.
    pub fn translated(pattern: &str, nocase: bool) -> Option<Self> {
        let build = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.unicode(false).case_insensitive(nocase).dot_matches_new_line(true);
            builder.size_limit(1 << 18).build().ok()
        };
        let whole = if pattern.contains('|') { Some(build(&format!("^(?:{pattern})$"))?) } else { None };
        Some(Self { regex: build(pattern)?, whole })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text.as_bytes())
    }

    /// Every match. `None` where POSIX, which takes the longest alternative, could differ from the crate, which
    /// takes the first, and where the locale would decide what a character is.
    pub fn matches<'t>(&self, text: &'t str) -> Option<Vec<Captures<'t>>> {
        let bytes = text.as_bytes();
        let found: Vec<Captures> = self.regex.captures_iter(bytes).collect();
        let has_longer = |captures: &Captures| {
            let (whole, range) = (self.whole.as_ref(), captures.get_match().range());
            whole.is_some_and(|whole| {
                bytes.len() > 256
                    || found.len() > 16
                    || (range.end + 1..=bytes.len()).any(|end| whole.is_match(&bytes[range.start..end]))
            })
        };
        (found.is_empty() || (text.is_ascii() && !found.iter().any(has_longer))).then_some(found)
    }

    /// Replaces the matches whose number, from 1, is `chosen`. In `with`, `&` and `\1` are as in sed.
    pub fn replace(&self, text: &str, with: &str, chosen: impl Fn(usize) -> bool) -> Option<(String, bool)> {
        let (mut out, mut done, mut replaced) = (String::new(), 0, false);
        for (captures, _) in self.matches(text)?.into_iter().zip(1..).filter(|(_, number)| chosen(*number)) {
            let group = |number: u32| captures.get(number as usize).map_or("", |group| &text[group.range()]);
            out.push_str(&text[done..captures.get_match().start()]);
            (done, replaced) = (captures.get_match().end(), true);
            let (mut with, mut case) = (with.chars(), 'E');
            while let Some(c) = with.next() {
                let piece = match (c, if c == '\\' { with.next() } else { None }) {
                    ('&', _) => group(0).into(),
                    (_, Some(c)) if let Some(number) = c.to_digit(10) => group(number).into(),
                    (_, Some(letter @ ('L' | 'U' | 'E'))) => {
                        case = letter;
                        continue;
                    }
                    (_, Some(c)) if c.is_alphabetic() => control(c)?.to_string(),
                    (c, escaped) => escaped.unwrap_or(c).to_string(),
                };
                out += &match case {
                    'L' => piece.to_ascii_lowercase(),
                    'U' => piece.to_ascii_uppercase(),
                    _ => piece,
                };
                if out.len() > super::MAX_LENGTH {
                    return None;
                }
            }
        }
        Some((out + &text[done..], replaced))
    }
}

pub fn control(letter: char) -> Option<char> {
    [('n', '\n'), ('r', '\r'), ('t', '\t')].into_iter().find(|pair| pair.0 == letter).map(|pair| pair.1)
}

pub fn translate(pattern: &str, dialect: Dialect) -> Option<String> {
    if !pattern.is_ascii() || has_gap(pattern) {
        return None;
    }
    let (mut out, mut chars) = (String::new(), pattern.chars().peekable());
    let (mut at_start, mut after_repeat) = (true, false);
    while let Some(c) = chars.next() {
        let (c, escaped) = if c == '\\' { (chars.next()?, true) } else { (c, false) };
        let mut rest = chars.clone();
        let at_end = matches!((rest.next(), rest.next()), (None, _) | (Some('\\'), Some(')' | '|')));
        let is_operator = match c {
            '(' | ')' | '{' | '}' | '|' | '+' | '?' => escaped != dialect.extended,
            '*' => !escaped && (dialect.extended || !at_start),
            '^' => !escaped && (dialect.extended || at_start),
            '$' => !escaped && (dialect.extended || at_end),
            _ => c == '.' && !escaped,
        };
        // The crate would read these as a lazy repeat and as flags.
        if is_operator && "*+?{".contains(c) && (after_repeat || at_start) {
            return None;
        }
        match c {
            _ if is_operator => out.push(c),
            '[' if !escaped => out += &bracket(&mut chars, dialect)?,
            'w' | 'W' | 's' | 'S' | 'b' | 'B' | '<' | '>' if escaped => out.extend(['\\', c]),
            '`' | '\'' if escaped => return None,
            _ if escaped && c.is_alphanumeric() => out.push(control(c).filter(|_| dialect.escapes)?),
            _ => out += &regex::escape(c.encode_utf8(&mut [0; 4])),
        }
        at_start = is_operator && "(|^".contains(c);
        after_repeat = is_operator && "*+?}".contains(c);
    }
    Some(out)
}

/// The class whose `[` has just been read.
fn bracket(chars: &mut Peekable<Chars>, dialect: Dialect) -> Option<String> {
    let mut out = String::from("[");
    out.extend(chars.next_if_eq(&'^'));
    let start = out.len();
    loop {
        match (chars.next()?, chars.peek()) {
            (']', _) if out.len() > start => return Some(out + "]"),
            ('[', Some(':')) => {
                out.extend(["[", &chars.by_ref().take_while(|&c| c != ']').collect::<String>(), "]"])
            }
            ('[', Some('.' | '=')) | ('-', Some('-')) => return None,
            ('\\', _) if dialect.escapes => out.push(control(chars.next()?)?),
            (c @ ('\\' | '[' | ']' | '&' | '~' | '^'), _) => out.extend(['\\', c]),
            (c, _) => out.push(c),
        }
    }
}
