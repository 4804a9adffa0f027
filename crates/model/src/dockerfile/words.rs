//! A Dockerfile's words: their quotes, escapes and variables, as BuildKit reads them.

use std::iter::Peekable;
use std::str::Chars;

use regex::{NoExpand, Regex};

/// Stands for text that cannot be known yet. A Dockerfile has no such character.
pub const UNKNOWN: &str = "\0";
const MAX_NESTING: usize = 64;
/// Linux passes no longer variable to a program.
const MAX_VALUE: usize = 128 << 10;

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Knows the escape character, which a directive can change.
#[derive(Clone, Copy)]
pub struct Lexer(pub char);

struct Expansion<'a> {
    escape: char,
    chars: Peekable<Chars<'a>>,
    variables: Variables<'a>,
    depth: usize,
}

impl Lexer {
    pub const DEFAULT: Self = Self('\\');

    /// Splits at white space outside quotes. The words keep their quotes.
    pub fn split(self, text: &str) -> Vec<String> {
        let (mut words, mut word, mut quote, mut chars) = (Vec::new(), String::new(), None, text.chars());
        while let Some(c) = chars.next() {
            if c.is_whitespace() && quote.is_none() {
                words.extend((!word.is_empty()).then(|| std::mem::take(&mut word)));
                continue;
            }
            word.push(c);
            match (c, quote) {
                _ if c == self.0 && quote != Some('\'') => word.extend(chars.next()),
                ('"' | '\'', None) => quote = Some(c),
                _ if quote == Some(c) => quote = None,
                _ => {}
            }
        }
        words.into_iter().chain((!word.is_empty()).then_some(word)).collect()
    }

    /// Removes quotes and puts in variables.
    pub fn expand(self, word: &str, variables: Variables) -> Result<String, String> {
        Expansion { escape: self.0, chars: word.chars().peekable(), variables, depth: 0 }.until(None, false)
    }

    /// A word that `expand` turns into `text`.
    pub fn quote(self, text: &str) -> String {
        self.escaping("$\"'", text)
    }

    pub fn escaping(self, special: &str, text: &str) -> String {
        let escape = |c: char| (c == self.0 || special.contains(c)).then_some(self.0);
        text.chars().flat_map(|c| escape(c).into_iter().chain([c])).collect()
    }
}

/// Whether it has a `${NAME…}` with more than a name in it.
pub fn has_operator(word: &str) -> bool {
    word.split("${").skip(1).any(|rest| !rest.trim_start_matches(is_in_name).starts_with('}'))
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl Expansion<'_> {
    /// A pattern keeps its escapes.
    fn until(&mut self, end: Option<char>, in_pattern: bool) -> Result<String, String> {
        let (mut out, mut quote, escape) = (String::new(), None, self.escape);
        while let Some(c) = self.chars.next() {
            match (c, quote) {
                _ if quote == Some(c) => quote = None,
                (_, Some('\'')) => out.push(c),
                (_, None) if end == Some(c) => return Ok(out),
                ('"' | '\'', None) => quote = Some(c),
                ('$', _) => {
                    out += &self.variable()?;
                    within_limit(out.len())?;
                }
                _ if c == escape => {
                    out.extend(in_pattern.then_some(c));
                    out.extend(match (quote, self.chars.peek()) {
                        (Some(_), Some(&next)) if next != c && !"\"$".contains(next) => Some(c),
                        _ => self.chars.next(),
                    });
                }
                _ => out.push(c),
            }
        }
        quote.or(end).map_or(Ok(out), |open| Err(format!("a closing {open} is missing")))
    }

    fn variable(&mut self) -> Result<String, String> {
        if self.chars.next_if_eq(&'{').is_none() {
            let name = self.name();
            return Ok(if name.is_empty() {
                "$".into()
            } else {
                (self.variables)(&name).unwrap_or_default()
            });
        }
        if self.chars.peek().is_some_and(|next| "{}:".contains(*next)) {
            return Err("a variable's name must follow `${`".into());
        }
        if self.depth == MAX_NESTING {
            return Err(format!("a word passes the limit of {MAX_NESTING} `${{…}}` inside each other"));
        }
        let name = self.name();
        let value = (self.variables)(&name);
        if self.chars.next_if_eq(&'}').is_some() {
            return Ok(value.unwrap_or_default());
        }
        let unknown = value.as_ref().is_some_and(|value| value.contains(UNKNOWN));
        self.depth += 1;
        let result = self.operate(&name, value)?;
        self.depth -= 1;
        Ok(if unknown { UNKNOWN.into() } else { result })
    }

    /// As in a shell, `$12a` ends after its digits, and `$@` and its like are names.
    fn name(&mut self) -> String {
        if let Some(special) = self.chars.next_if(|c| "@*#?-$!".contains(*c)) {
            return special.into();
        }
        let goes_on =
            if self.chars.peek().is_some_and(|c| c.is_numeric()) { char::is_numeric } else { is_in_name };
        std::iter::from_fn(|| self.chars.next_if(|c| goes_on(*c))).collect()
    }

    /// From after the name to the closing brace.
    fn operate(&mut self, name: &str, value: Option<String>) -> Result<String, String> {
        let colon = self.chars.next_if_eq(&':').is_some();
        let value = value.filter(|value| !(colon && value.is_empty()));
        match self.chars.next() {
            Some('-') => self.until(Some('}'), false).map(|word| value.unwrap_or(word)),
            Some('+') => self.until(Some('}'), false).map(|word| value.map(|_| word).unwrap_or_default()),
            Some('?') => {
                let why = self.until(Some('}'), false)?;
                value
                    .ok_or_else(|| format!("{name} needs a value: {why}").trim_end_matches([':', ' ']).into())
            }
            Some(side @ ('#' | '%')) if !colon => {
                trim(&value.unwrap_or_default(), side, &self.until(Some('}'), true)?)
            }
            Some('/') if !colon => {
                let all = self.chars.next_if_eq(&'/').is_some();
                let (pattern, new) = (self.until(Some('/'), true)?, self.until(Some('}'), true)?);
                replace(&value.unwrap_or_default(), &pattern, &new, all)
            }
            Some(other) => {
                Err(format!("Docker has no `${{{name}{}{other}…}}`", if colon { ":" } else { "" }))
            }
            None => Err("a closing } is missing".into()),
        }
    }
}

/// `side` is `#` for the start or `%` for the end. A second one begins `pattern` for the longest match.
fn trim(value: &str, side: char, pattern: &str) -> Result<String, String> {
    if pattern.contains(UNKNOWN) {
        return Ok(UNKNOWN.into());
    }
    let longest = pattern.strip_prefix(side);
    let cut = translate(longest.unwrap_or(pattern), if longest.is_some() { ".*" } else { ".*?" })?;
    let regex = match (side, longest) {
        ('#', _) => format!("^{cut}((?s).*)"),
        (_, Some(_)) => format!("^((?s).*?){cut}$"),
        (_, None) => format!("^((?s).*){cut}$"),
    };
    Ok(compile(&regex)?.replace(value, "$1").into_owned())
}

fn replace(value: &str, pattern: &str, new: &str, all: bool) -> Result<String, String> {
    if pattern.contains(UNKNOWN) {
        return Ok(UNKNOWN.into());
    }
    let regex = compile(&translate(pattern, ".*")?)?;
    let times = if all { regex.find_iter(value).count() } else { 1 };
    within_limit(times * new.len())?;
    Ok(regex.replacen(value, times, NoExpand(new)).into_owned())
}

/// A pattern has `*` and `?`, but no brackets.
fn translate(pattern: &str, star: &str) -> Result<String, String> {
    let (mut regex, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        regex += &match c {
            '*' => star.into(),
            '?' => ".".into(),
            '\\' => match chars.next().filter(|next| "*?\\}/".contains(*next)) {
                Some(plain) => regex::escape(&plain.to_string()),
                None => return Err(format!("in `{pattern}`, `\\` can escape only `*?}}/` and itself")),
            },
            _ => regex::escape(&c.to_string()),
        };
    }
    Ok(regex)
}

fn compile(regex: &str) -> Result<Regex, String> {
    Regex::new(regex).map_err(|_| "a pattern is too long".into())
}

fn within_limit(length: usize) -> Result<(), String> {
    match length > MAX_VALUE {
        true => Err(format!("a value passes the limit of {} KiB", MAX_VALUE >> 10)),
        false => Ok(()),
    }
}
