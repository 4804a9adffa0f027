//! `.dockerignore`, read and matched as BuildKit does it with moby/patternmatcher.

use std::iter::Peekable;
use std::str::Chars;

use regex::Regex;
use tmpl_base::error::{Error, Place, Result};

#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    /// Relative to the context.
    text: String,
    pattern: Regex,
    excepts: bool,
}

/// What the rules make of a path. The default is for the context itself.
#[derive(Clone, Default)]
pub struct Verdict {
    pub ignored: bool,
    /// For each rule, whether it matches here or on a folder above, and whether it took effect.
    matched: Vec<bool>,
    applied: Vec<bool>,
    /// It is in an ignored folder, or is one, whose name no exception spells out.
    buried: bool,
}

impl Rules {
    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let lines =
            (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty());
        let rule = |(number, line): (u32, &str)| {
            let (excepted, place) = (line.trim().strip_prefix('!'), Place::new(file, number));
            if excepted == Some("") {
                return Err(Error::usage("`!` is not a pattern").at(&place).hint("name what it excepts"));
            }
            let text = cleaned(excepted.unwrap_or(line).trim());
            let pattern = pattern(&text).map_err(|error| error.at(&place))?;
            Ok(Rule { text, pattern, excepts: excepted.is_some() })
        };
        lines.map(rule).collect::<Result<_>>().map(Self)
    }

    /// `above` is the verdict on the path's folder. A rule that would change nothing for a folder is not tried on
    /// it, and so does not cover what is in it: `!app` lets `**/.env` stand unless something had left `app` out.
    pub fn judge(&self, path: &str, above: &Verdict) -> Verdict {
        let (mut verdict, mut by_last_match) = (Verdict::default(), false);
        for (index, rule) in self.0.iter().enumerate() {
            let matches = rule.pattern.is_match(path);
            let matched = matches || above.matched.get(index) == Some(&true);
            let applied =
                (matches && rule.excepts == verdict.ignored) || above.applied.get(index) == Some(&true);
            if matched {
                by_last_match = !rule.excepts;
            }
            if applied {
                verdict.ignored = !rule.excepts;
            }
            verdict.matched.push(matched);
            verdict.applied.push(applied);
        }
        verdict.buried =
            above.buried || (verdict.ignored && !self.exceptions().any(|text| spells(text, path)));
        // With `*`, `!**/*.json` and `secrets`, BuildKit lists `secrets/key.json` but withholds its bytes, and
        // the older builder never looks there.
        verdict.ignored |= by_last_match && above.buried;
        verdict
    }

    /// Whether an exception may match something in `folder`.
    pub fn may_except_in(&self, folder: &str) -> bool {
        self.exceptions().any(|text| spells(text, folder) || text.contains(['*', '?', '[', '\\']))
    }

    fn exceptions(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|rule| rule.excepts).map(|rule| &*rule.text)
    }
}

/// Whether a pattern begins with this very folder.
fn spells(pattern: &str, folder: &str) -> bool {
    pattern.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Go's `filepath.Clean`, less a leading slash.
fn cleaned(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last()) {
            ("..", Some(&last)) if last != ".." => _ = parts.pop(),
            ("..", None) if path.starts_with('/') => {}
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// Docker's patterns are Go's, with `**`, and have no braces. `**` stands for whole folders, but for any text at
/// a pattern's end, or at the start of one that has no other wildcard.
pub fn pattern(glob: &str) -> Result<Regex> {
    let is_plain = |text: &str| !text.contains(['*', '?', '[', ']', '\\']);
    let (mut regex, mut chars) = (String::new(), glob.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '*' if chars.next_if_eq(&'*').is_none() => regex += "[^/]*",
            '*' => {
                let folders = chars.next_if_eq(&'/').is_some();
                let suffix = regex.is_empty() && !folders && is_plain(&glob[2..]);
                regex += if suffix || chars.peek().is_none() { ".*" } else { "(.*/)?" };
            }
            '?' => regex += "[^/]",
            '[' => regex += &class(&mut chars),
            '\\' => regex += &literal(chars.next().unwrap_or(c)),
            _ => regex += &literal(c),
        }
    }
    Regex::new(&format!("(?s)^{regex}$"))
        .map_err(|_| Error::usage(format!("`{glob}` is not a pattern")).hint("close its `[`, or write `[[]`"))
}

/// From after a `[` to its `]`.
fn class(chars: &mut Peekable<Chars>) -> String {
    let mut class = String::from("[");
    while let Some(c) = chars.next() {
        match c {
            ']' => return class + "]",
            '^' | '-' => class.push(c),
            '\\' => class += &literal(chars.next().unwrap_or(c)),
            _ => class += &literal(c),
        }
    }
    class
}

fn literal(c: char) -> String {
    regex::escape(c.encode_utf8(&mut [0; 4]))
}
