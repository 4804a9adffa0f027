//! A Dockerfile's instructions and words, read as BuildKit reads them.

use std::iter::Peekable;
use std::ops::Range;
use std::str::Chars;
use std::sync::LazyLock;

use regex::Regex;

use crate::project::Env;

static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*$").expect("a constant"));
static HEREDOC: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"^\d*<<(-?)["']?([^<"']+)["']?$"#).expect("a constant"));
const MAX_NESTING: usize = 64;

pub struct Instruction {
    /// In upper case.
    pub verb: String,
    /// Each with its `--`.
    pub flags: Vec<String>,
    pub rest: String,
    /// Counted from 0. Here-documents follow the head.
    pub head: Range<usize>,
    pub end: usize,
}

/// Knows the escape character, which a directive can change.
#[derive(Clone, Copy)]
pub struct Lexer(pub char);

/// The directives at the top, by their names in lower case.
pub fn directives<'a>(lines: &[&'a str]) -> impl Iterator<Item = (String, &'a str)> {
    let found = lines.iter().map_while(|line| DIRECTIVE.captures(line));
    found.map(|it| it.extract().1).map(|[name, value]| (name.to_lowercase(), value))
}

pub fn is_heredoc(word: &str) -> bool {
    HEREDOC.is_match(word)
}

impl Lexer {
    /// The error has the line at fault.
    pub fn instructions(self, lines: &[&str]) -> Result<Vec<Instruction>, (usize, String)> {
        let skipped = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let (mut found, mut at) = (Vec::new(), 0);
        while at < lines.len() {
            let (start, mut text) = (at, String::new());
            while let Some(line) = lines.get(at) {
                at += 1;
                match line.trim_end().strip_suffix(self.0) {
                    _ if skipped(line) && at == start + 1 => break,
                    _ if skipped(line) => {}
                    Some(part) => text += part,
                    None => {
                        text += line;
                        break;
                    }
                }
            }
            let (verb, mut rest) = first_word(&text);
            let (verb, head, mut flags) = (verb.to_uppercase(), start..at, Vec::new());
            while rest.starts_with("--") {
                flags.push(first_word(rest).0.to_owned());
                rest = first_word(rest).1;
            }
            let words = if matches!(&*verb, "RUN" | "COPY" | "ADD") { self.split(rest) } else { Vec::new() };
            for heredoc in words.iter().filter_map(|word| HEREDOC.captures(word)) {
                let tabs: &[char] = if heredoc[1].is_empty() { &[] } else { &['\t'] };
                let length = lines[at..].iter().position(|line| line.trim_start_matches(tabs) == &heredoc[2]);
                at += 1 + length.ok_or_else(|| (start, format!("no line ends `{}`", &heredoc[0])))?;
            }
            if !verb.is_empty() {
                found.push(Instruction { verb, flags, rest: rest.to_owned(), head, end: at });
            }
        }
        Ok(found)
    }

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
    pub fn expand(self, word: &str, variables: &Env) -> Result<String, String> {
        if word.matches("${").count() > MAX_NESTING {
            return Err(format!("a word passes the limit of {MAX_NESTING} `${{…}}`"));
        }
        self.until(None, &mut word.chars().peekable(), variables)
    }

    /// A word that `expand` turns into `text`.
    pub fn quote(self, text: &str) -> String {
        let special = |c: char| c == self.0 || "$\"'".contains(c);
        text.chars().flat_map(|c| special(c).then_some(self.0).into_iter().chain([c])).collect()
    }

    fn until(
        self,
        end: Option<char>,
        chars: &mut Peekable<Chars>,
        variables: &Env,
    ) -> Result<String, String> {
        let (mut out, mut quote) = (String::new(), None);
        while let Some(c) = chars.next() {
            match (c, quote) {
                _ if quote == Some(c) => quote = None,
                (_, Some('\'')) => out.push(c),
                (_, None) if end == Some(c) => return Ok(out),
                ('"' | '\'', None) => quote = Some(c),
                ('$', _) => out += &self.variable(chars, variables)?,
                (_, None) if c == self.0 => out.extend(chars.next()),
                _ if c == self.0 => {
                    out.push(chars.next_if(|&next| next == c || "\"$".contains(next)).unwrap_or(c))
                }
                _ => out.push(c),
            }
        }
        quote.or(end).map_or(Ok(out), |open| Err(format!("a closing {open} is missing")))
    }

    fn variable(self, chars: &mut Peekable<Chars>, variables: &Env) -> Result<String, String> {
        let braced = chars.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| chars.next_if(|c| c.is_alphanumeric() || *c == '_')).collect();
        let mut value = variables.get(&name).cloned();
        if !braced || chars.next_if_eq(&'}').is_some() {
            return Ok(if name.is_empty() { "$".into() } else { value.unwrap_or_default() });
        }
        if chars.next_if_eq(&':').is_some() {
            value = value.filter(|value| !value.is_empty());
        }
        match (chars.next(), self.until(Some('}'), chars, variables)?) {
            (Some('-'), word) => Ok(value.unwrap_or(word)),
            (Some('+'), word) => Ok(value.map(|_| word).unwrap_or_default()),
            (Some('?'), word) => value.ok_or_else(|| format!("{name} is not set: {word}")),
            _ => Err(format!("tmpl reads `${{{name}…}}` only with `-`, `+` and `?`")),
        }
    }
}

pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    (word, rest.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_expand_as_dockers_do() {
        let variables = Env::from([("A".into(), "a b".into()), ("EMPTY".into(), String::new())]);
        for (word, value) in [
            (r#"$A/${A}x'$A'"$A\$A\n"\ $"#, r"a b/a bx$Aa b$A\n $"),
            ("${EMPTY:-${NONE-x}}${EMPTY-y}${A:+z}${EMPTY:+z}", "xz"),
        ] {
            assert_eq!(Lexer('\\').expand(word, &variables).unwrap(), value);
            assert_eq!(Lexer('\\').expand(&Lexer('\\').quote(word), &variables).unwrap(), word);
        }
        for word in ["'a", "${A", "${A%b}", "${NONE:?needed}"] {
            assert!(Lexer('\\').expand(word, &variables).is_err(), "{word}");
        }
    }

    #[test]
    fn comments_and_here_documents_hold_no_instructions() {
        let text = "# no \\\ncopy --link a \\ \n # no\n\n b\nRUN <<-'A' cat '<<B'\nCOPY no /\n\tA\nENV a=b";
        let found = Lexer('\\').instructions(&text.lines().collect::<Vec<_>>()).unwrap();
        let seen: Vec<_> =
            found.iter().map(|it| (&*it.verb, it.flags.len(), it.head.clone(), it.end)).collect();
        assert_eq!(seen, [("COPY", 1, 1..5, 5), ("RUN", 0, 5..6, 8), ("ENV", 0, 8..9, 9)]);
        assert_eq!(found[0].rest, "a  b");
    }
}
