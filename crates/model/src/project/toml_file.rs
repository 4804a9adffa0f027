//! One TOML file: its text, and the wording of what is wrong with it.

use std::cell::OnceCell;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use tmpl_base::error::{Error, Place, Result, nearest};
use toml::Spanned;
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::Located;

const MAX_BYTES: u64 = 4 << 20;
/// The parser takes a kilobyte for a table that is written in two tokens.
const MAX_TOKENS: usize = 100_000;

pub struct Document {
    file: String,
    text: String,
    line_ends: OnceCell<Vec<usize>>,
}

impl Document {
    pub fn read(folder: &Path, file: &str) -> Result<Self> {
        let mut bytes = Vec::new();
        std::fs::File::open(folder.join(file))
            .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::usage(format!("cannot read {file}: {error}")))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::usage(format!("{file} is larger than the limit of 4 MiB"))
                .hint("move long text into a script or a copied file"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = error.utf8_error().valid_up_to();
            Error::usage("this is not UTF-8 text, which TOML must be")
                .at(&Place::at_offset(file, &String::from_utf8_lossy(error.as_bytes()), valid))
                .hint("save the file as UTF-8")
        })?;
        // The parser would keep CRLF inside multi-line strings, and so in scripts and fingerprints.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Ok(Self::of(file, text))
    }

    pub fn of(file: &str, text: String) -> Self {
        Self { file: file.to_owned(), text, line_ends: OnceCell::new() }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        refuse_oversized(&self.file, &self.text)?;
        toml::from_str(&self.text).map_err(|error| {
            // Only now, since a script in a multi-line string may well hold such lines.
            if let Err(conflict) = refuse_conflict(&self.file, &self.text) {
                return conflict.hint("keep one side, and remove the markers");
            }
            let place = self.place(error.span().unwrap_or_default());
            let line = self.text.lines().nth(place.line as usize - 1).unwrap_or_default().trim();
            let error = reword(error.message().trim(), line).at(&place);
            match line {
                "" => error,
                line => error.detail(console::truncate_str(line, 160, "…")),
            }
        })
    }

    pub fn place(&self, span: Range<usize>) -> Place {
        let ends = self.line_ends.get_or_init(|| memchr::memchr_iter(b'\n', self.text.as_bytes()).collect());
        Place::new(&self.file, ends.partition_point(|&end| end < span.start) as u32 + 1)
    }

    pub fn locate<T>(&self, spanned: Spanned<T>) -> Located<T> {
        Located { place: self.place(spanned.span()), value: spanned.into_inner() }
    }

    /// Like `locate`, but names the line of the string's first character.
    pub fn locate_text(&self, spanned: Spanned<String>) -> Located<String> {
        let rest = self.text.get(spanned.span().start..).unwrap_or_default();
        let opens_above = rest.starts_with("\"\"\"\n") || rest.starts_with("'''\n");
        let mut located = self.locate(spanned);
        located.place.line += u32::from(opens_above);
        located
    }
}

/// Fails on TOML that would take too much memory to parse.
fn refuse_oversized(file: &str, text: &str) -> Result<()> {
    first_token_past(MAX_TOKENS, file, text).map_or(Ok(()), |place| {
        Err(Error::usage("this file passes the limit of 100,000 tokens")
            .at(&place)
            .hint("move long lists into a script; a template has at most 400 steps and 400 checks"))
    })
}

pub fn first_token_past(limit: usize, file: &str, text: &str) -> Option<Place> {
    if text.len() <= limit {
        return None;
    }
    let is_blank = |kind| matches!(kind, TokenKind::Whitespace | TokenKind::Newline | TokenKind::Comment);
    let token = Source::new(text).lex().filter(|token| !is_blank(token.kind())).nth(limit)?;
    Some(Place::at_offset(file, text, token.span().start()))
}

/// Fails on the markers that git leaves in a file which it could not merge. The caller adds the next move.
pub fn refuse_conflict(file: &str, text: &str) -> Result<()> {
    let is_marker = |line: &str| ["<<<<<<<", ">>>>>>>"].iter().any(|marker| line.starts_with(marker));
    match text.lines().position(is_marker) {
        Some(index) => Err(Error::usage("this file has an unresolved merge conflict")
            .at(&Place::new(file, index as u32 + 1))),
        None => Ok(()),
    }
}

/// An editor does not show some of the characters that TOML refuses.
fn bad_syntax(message: &str, line: &str) -> Error {
    match line.chars().find(|character| matches!(character, '\r' | '\u{a0}' | '\u{202f}' | '\u{200b}')) {
        Some('\r') => {
            Error::usage("this line ends in a bare CR").hint("save the file with LF or CRLF line ends")
        }
        Some(space) => Error::usage(format!("this line has an unusual space, U+{:04X}", u32::from(space)))
            .hint("type an ordinary space in its place"),
        None => Error::usage(message).hint("correct this line; https://toml.io gives the syntax"),
    }
}

/// Turns the parser's message into one with a next move.
fn reword(message: &str, line: &str) -> Error {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    let choose = |what: &str, word: &str, known: &[&str]| {
        Error::usage(format!("unknown {what} `{word}`")).hint(match nearest(word, known.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the {what}s here are: {}", known.join(", ")),
        })
    };
    match quoted.as_slice() {
        [key, known @ ..] if message.starts_with("unknown field") => choose("key", key, known),
        [value, known @ ..] if message.starts_with("unknown variant") => choose("value", value, known),
        [key] if message.starts_with("missing field") => {
            Error::usage(format!("the key `{key}` is missing")).hint(format!("add `{key} = …` here"))
        }
        _ if message.starts_with("invalid type") => Error::usage(message).hint(match message {
            m if m.ends_with("a string") => "put the value in quotes",
            m if m.ends_with("a boolean") => "write true or false, without quotes",
            m if m.starts_with("invalid type: map") && m.ends_with("a sequence") => {
                "steps and checks take double brackets: [[step]], [[check]]"
            }
            m if m.ends_with("a sequence") => "write a list: [\"one\", \"two\"]",
            _ => "give the value in the form that is expected",
        }),
        // Our own values word their errors as "the fault; the next move".
        _ => match message.rsplit_once("; ") {
            Some((fault, next)) => Error::usage(fault).hint(next),
            None => bad_syntax(message, line),
        },
    }
}
