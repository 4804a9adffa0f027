//! A Dockerfile's directives and instructions, read as BuildKit reads them. Each instruction keeps its bytes.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::words::Lexer;

static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)^\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*$").expect("a constant"));
const VERBS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER ONBUILD RUN SHELL \
                     STOPSIGNAL USER VOLUME WORKDIR";

/// The line at fault, counted from 0, and what is wrong with it.
pub type Mistake = (usize, String);

pub struct Parsed {
    pub lexer: Lexer,
    /// The image that `# syntax` names, with its line.
    pub frontend: Option<(usize, String)>,
    pub instructions: Vec<Instruction>,
}

#[derive(Clone)]
pub struct Instruction {
    /// Counted from 0.
    pub line: usize,
    /// It follows `ONBUILD`, which is in none of the other fields.
    pub onbuild: bool,
    /// In upper case.
    pub verb: String,
    /// Each with its `--`, and without its quotes.
    pub flags: Vec<String>,
    pub rest: String,
    /// As it was written, but for the here-documents.
    pub head: Vec<u8>,
    /// Each of their lines, after a line end.
    pub heredocs: Vec<u8>,
}

pub fn parse(bytes: &[u8]) -> Result<Parsed, Mistake> {
    let raw: Vec<_> = bytes.split(|byte| *byte == b'\n').collect();
    if raw.len() == 1 && bytes.trim_ascii().contains(&b'\r') {
        return Err((0, "its lines end in CR alone, and Docker needs LF or CRLF".into()));
    }
    let decoded: Vec<Cow<str>> = raw.iter().map(|line| String::from_utf8_lossy(line)).collect();
    let lines: Vec<_> = decoded.iter().map(|line| line.trim_end_matches('\r')).collect();
    let (lexer, frontend) = directives(&lines)?;

    let has_text = |at: &usize| !lines[*at].trim().is_empty() && !lines[*at].trim_start().starts_with('#');
    let (mut instructions, mut at) = (Vec::new(), 0);
    while let Some(start) = (at..lines.len()).find(has_text) {
        let mut text = String::new();
        for line in (start..lines.len()).filter(has_text) {
            let continued = lines[line].trim_end_matches([' ', '\t']).strip_suffix(lexer.0);
            let continued = continued.filter(|part| !part.ends_with(lexer.0));
            text += continued.unwrap_or(lines[line]);
            at = line + 1;
            if continued.is_none() {
                break;
            }
        }
        let mut instruction = Instruction::new(start, &text, lexer).map_err(|why| (start, why))?;
        if !instruction.onbuild {
            instruction.head = raw[start..at].join(&b'\n');
        }
        let end = at + instruction.heredoc_lines(&lines[at..]).map_err(|why| (start, why))?;
        instruction.heredocs =
            raw[at..end].iter().flat_map(|line| [b"\n", *line]).flatten().copied().collect();
        instructions.push(instruction);
        at = end;
    }
    Ok(Parsed { lexer, frontend, instructions })
}

fn directives(lines: &[&str]) -> Result<(Lexer, Option<(usize, String)>), Mistake> {
    let (mut lexer, mut frontend, mut seen) = (Lexer::DEFAULT, None, Vec::new());
    // Only `syntax` may follow a `#!` line.
    let first = usize::from(lines[0].starts_with("#!"));
    for (line, found) in (first..).zip(lines[first..].iter().map_while(|line| DIRECTIVE.captures(line))) {
        let name = found[1].to_lowercase();
        match (&*name, &found[2]) {
            _ if seen.contains(&name) => return Err((line, format!("`# {name}` is given twice"))),
            ("syntax", value) => frontend = Some((line, first_word(value).0.to_owned())),
            ("escape", "`") if first == 0 => lexer = Lexer('`'),
            ("escape", other) if first == 0 && other != "\\" => {
                return Err((line, "the escape character is a backslash or a backtick".into()));
            }
            _ => {}
        }
        seen.push(name);
    }
    Ok((lexer, frontend))
}

impl Instruction {
    fn new(line: usize, text: &str, lexer: Lexer) -> Result<Self, String> {
        let onbuild = first_word(text).0.eq_ignore_ascii_case("ONBUILD");
        let text = if onbuild { first_word(text).1 } else { text };
        let (word, mut rest) = first_word(text);
        let (verb, mut flags) = (word.to_uppercase(), Vec::new());
        if onbuild && matches!(&*verb, "" | "FROM" | "MAINTAINER" | "ONBUILD") {
            return Err("ONBUILD needs an instruction other than FROM, MAINTAINER and ONBUILD".into());
        }
        if !VERBS.split(' ').any(|known| known == verb) {
            return Err(format!("`{}` is not an instruction", word.escape_debug()));
        }
        while rest.starts_with("--") {
            match take_flag(&mut rest, lexer) {
                end if end == "--" => break,
                flag => flags.push(flag),
            }
        }
        Ok(Self { line, onbuild, verb, flags, rest: rest.into(), head: text.into(), heredocs: Vec::new() })
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))
    }

    /// Its arguments, if they are written as JSON.
    pub fn list(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.rest).ok()
    }

    /// Writes it anew. It keeps its number of lines, and a here-document still follows it at once.
    pub fn rewrite(&mut self, flags: &[String], rest: &str, lexer: Lexer) {
        let flags = flags.iter().map(|flag| lexer.escaping(" \t\"'", flag) + " ");
        self.head.retain(|byte| *byte == b'\n');
        self.head.extend(format!("{} {}{rest}", self.verb, String::from_iter(flags)).bytes());
    }

    /// How many of the lines that follow it are its here-documents.
    fn heredoc_lines(&self, lines: &[&str]) -> Result<usize, String> {
        if !matches!(&*self.verb, "RUN" | "COPY" | "ADD")
            || !self.rest.contains("<<")
            || self.list().is_some()
        {
            return Ok(0);
        }
        let (mut words, mut taken) = (Lexer::DEFAULT.split(&self.rest).into_iter(), 0);
        while let Some(mut word) = words.next() {
            let spaced = word.ends_with("<<");
            word.extend(spaced.then(|| words.next()).flatten());
            let Some((name, tabs)) = heredoc(&word) else { continue };
            match lines[taken..].iter().position(|line| line.trim_start_matches(tabs) == name) {
                Some(length) => taken += length + 1,
                // It may be a shift, as in `$((1 << 2))`, which some builders take and others refuse.
                None if spaced && lines.iter().all(|line| line.trim() != name) => {}
                None => {
                    return Err(format!("no line ends `{word}`: it takes `{name}` alone, with no spaces"));
                }
            }
        }
        Ok(taken)
    }
}

/// The line that ends the here-document which `word` begins, and what may stand before that.
pub fn heredoc(word: &str) -> Option<(String, &'static [char])> {
    let name = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
    let (name, tabs): (_, &[char]) = name.strip_prefix('-').map_or((name, &[]), |name| (name, &['\t']));
    let name = Lexer::DEFAULT.expand(name, &|variable| Some(format!("${variable}"))).ok()?;
    (!name.is_empty() && !name.contains('<')).then_some((name, tabs))
}

/// Unlike in other words, an escape works inside any quotes, and variables are left for later.
fn take_flag(text: &mut &str, lexer: Lexer) -> String {
    let (mut flag, mut quote, mut chars) = (String::new(), None, text.chars());
    while let Some(c) = chars.next() {
        match (c, quote) {
            (_, None) if c.is_whitespace() => break,
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ if c == lexer.0 => flag.extend(chars.next()),
            _ => flag.push(c),
        }
    }
    *text = chars.as_str().trim_start();
    flag
}

pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    (word, rest.trim_start())
}
