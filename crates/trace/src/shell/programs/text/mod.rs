//! What the common text filters print for known input. Each model covers the usual options and programs, and
//! declines the rest, so that whatever it does say is exact.

mod awk;
mod awk_syntax;
mod characters;
mod jq;
mod jq_syntax;
mod lines;
mod posix_regex;
mod sed;

pub use sed::from_perl;

use self::posix_regex::{Dialect, PosixRegex};
use super::Options;
use crate::shell::value::MAX_LENGTH;

/// What a filter makes of one input.
pub struct Printed {
    pub text: String,
    /// Its exit status, if the input decides that.
    pub ok: Option<bool>,
    /// The lines may come in any order.
    pub unordered: bool,
}

impl From<String> for Printed {
    fn from(text: String) -> Self {
        Self { text, ok: None, unordered: false }
    }
}

type Run = dyn Fn(&str) -> Option<Printed>;

/// A filter with its options and its program. It gives `None` for an input that it cannot judge.
pub struct Model {
    run: Box<Run>,
    /// Each line's output depends on that line alone.
    pub is_linewise: bool,
}

impl Model {
    /// `program` is the script, pattern or query, for a filter that takes one.
    pub fn of(name: &str, options: &Options, program: Option<&str>) -> Option<Self> {
        match name {
            "sed" | "gsed" => sed::model(options, program?),
            "awk" | "gawk" | "mawk" | "nawk" => awk::model(options, program?),
            "jq" | "gojq" | "yq" => jq::model(options, program?),
            "grep" | "egrep" | "fgrep" => lines::grep(name, options, program?),
            "cut" => characters::cut(options),
            "tr" => characters::tr(options),
            _ => lines::model(name, options),
        }
    }

    fn new<P: Into<Printed>>(is_linewise: bool, run: impl Fn(&str) -> Option<P> + 'static) -> Option<Self> {
        Some(Self { run: Box::new(move |input| run(input).map(Into::into)), is_linewise })
    }

    pub fn run(&self, input: &str) -> Option<Printed> {
        (self.run)(input).filter(|printed| printed.text.len() <= MAX_LENGTH)
    }
}

/// `expr TEXT : PATTERN`
pub fn expr_match(text: &str, pattern: &str) -> Option<String> {
    let regex = PosixRegex::new(&format!("^{}", pattern.trim_start_matches('^')), Dialect::default())?;
    let found = regex.matches(text).filter(|_| !pattern.contains("\\|"))?;
    let group = |number| found.first()?.get(number).map(|group| &text[group.range()]);
    Some(match pattern.contains("\\(") {
        true => group(1).unwrap_or_default().into(),
        false => group(0).unwrap_or_default().len().to_string(),
    })
}

/// How many bytes a program may go through for an input. It can double its text at every step.
fn work_limit(input: &str) -> usize {
    (input.len() + 256) * 64
}

/// The lines, each with its end.
fn terminated<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> String {
    lines.into_iter().fold(String::new(), |text, line| text + line.as_ref() + "\n")
}

/// The rest of a program's text, as a parser goes through it.
struct Cursor<'t> {
    rest: &'t str,
    /// Every step of a parser's recursion uses up one of these, which bounds its depth and its tree's size.
    steps: usize,
}

impl<'t> Cursor<'t> {
    fn new(rest: &'t str) -> Self {
        Self { rest, steps: 400 }
    }

    fn step(&mut self) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        Some(())
    }

    fn skip(&mut self, blanks: &[char]) {
        self.rest = self.rest.trim_start_matches(blanks);
    }

    /// Whether `token` is next, after any spaces.
    fn sees(&mut self, token: &str) -> bool {
        self.skip(&[' ', '\t']);
        self.rest.starts_with(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        self.rest = &self.rest[if found { token.len() } else { 0 }..];
        found
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'t str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn name(&mut self) -> &'t str {
        self.take_while(|c| c.is_ascii_alphanumeric() || c == '_')
    }

    /// The text up to the next `end` that has no backslash before it, with its backslashes still in it.
    fn delimited(&mut self, end: char) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                c if c == end => return Some(text),
                '\\' => text.extend(['\\', self.next()?]),
                c => text.push(c),
            }
        }
    }
}
