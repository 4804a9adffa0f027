//! What `COPY`, `ADD` and mounts read: a stage, an image, the network or the context.

use tmpl_base::error::{Place, Result};

use super::CONTEXT;
use super::stages::{Reader, State};
use super::syntax::{Instruction, heredoc};
use super::words::{UNKNOWN, has_operator};

/// A path or a pattern in the context.
pub struct Source {
    /// Its names, with no `.` or `..`. In a pattern, `**` stands for any depth.
    pub(super) parts: Vec<String>,
    pub(super) kind: Kind,
    /// A base that has no pin yet may give it another value, so it need not exist.
    pub provisional: bool,
    pub(super) place: Place,
    pub(super) trigger_of: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Copy,
    /// `COPY --parents`, which copies a link as it is.
    Parents,
    /// It has no wildcards.
    Mount,
}

impl Reader<'_> {
    pub(super) fn copy(&mut self, at: &mut Instruction, state: &State) -> Result<()> {
        let mut words =
            at.list().unwrap_or_else(|| at.rest.split_ascii_whitespace().map(String::from).collect());
        let Some((_, sources @ [_, ..])) = words.split_last_mut() else {
            return Err(self.request.fault(at.line, format!("{} needs a source and a destination", at.verb)));
        };
        let mut flags = at.flags.clone();
        if let Some(from) = at.flag("--from").filter(|from| !from.is_empty()) {
            let other = format!("--from={}", self.other(from, at, state)?);
            flags
                .iter_mut()
                .filter(|flag| flag.starts_with("--from="))
                .for_each(|flag| flag.clone_from(&other));
            at.rewrite(&flags, &at.rest.clone(), self.lexer);
            return Ok(());
        }
        let parents = flags.iter().any(|it| it == "--parents" || it.eq_ignore_ascii_case("--parents=true"));
        for word in sources.iter_mut().filter(|word| heredoc(word).is_none()) {
            let path = self.expand(word, at, state)?;
            if at.verb == "ADD" && is_remote(&path) {
                self.reading.fetches |= at.flag("--checksum").is_none();
                self.reading.adds_remote = true;
                continue;
            }
            // `COPY --parents` keeps what follows a `/./`, and only there is `**` more than `*`.
            let (dropped, kept) =
                if parents { path.split_once("/./").unwrap_or(("", &path)) } else { (&*path, "") };
            let (dropped, kept) = (cleaned(dropped), cleaned(kept));
            let parts = dropped.iter().map(|part| shallow(part)).chain(kept.iter().map(|&part| part.into()));
            self.note(parts, if kept.is_empty() { Kind::Copy } else { Kind::Parents }, word, at, state);
            // The builder reads the word itself, unless `..` could lead out, or an older one lacks the operator.
            *word = match (parents, path.contains("..") || has_operator(word)) {
                (true, _) => {
                    let dropped = [&[CONTEXT], &dropped[..]].concat().join("/");
                    self.lexer.quote(&format!("{dropped}/./{}", kept.join("/")))
                }
                (false, true) => self.lexer.quote(&format!("{CONTEXT}/{}", dropped.join("/"))),
                (false, false) => format!("{CONTEXT}/{word}"),
            };
        }
        let rest =
            if at.heredocs.is_empty() { serde_json::Value::from(words).to_string() } else { words.join(" ") };
        at.rewrite(&flags, &rest, self.lexer);
        Ok(())
    }

    pub(super) fn run(&mut self, at: &mut Instruction, state: &State) -> Result<()> {
        self.reading.fetches |= at.flag("--network") != Some("none");
        let mut flags = at.flags.clone();
        for flag in &mut flags {
            if let Some(fields) = flag.strip_prefix("--mount=") {
                *flag = format!("--mount={}", self.mount(fields, at, state)?);
            }
        }
        if flags != at.flags {
            at.rewrite(&flags, &at.rest.clone(), self.lexer);
        }
        Ok(())
    }

    /// Its fields are a line of CSV.
    fn mount(&mut self, line: &str, at: &Instruction, state: &State) -> Result<String> {
        let mut quoted = false;
        let ends_field = |c: char| {
            quoted ^= c == '"';
            c == ',' && !quoted
        };
        let mut fields: Vec<_> = line.split(ends_field).map(String::from).collect();
        let mut take = |keys: &[&str]| {
            let value = |field: &String| {
                let inner = field.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
                let field = inner.map_or(field.clone(), |inner| inner.replace("\"\"", "\""));
                let (key, value) = field.split_once('=')?;
                keys.contains(&&*key.to_lowercase()).then(|| value.to_owned())
            };
            let last = fields.iter().rev().find_map(value);
            fields.retain(|field| value(field).is_none());
            last
        };
        let kind = self.expand(&take(&["type"]).unwrap_or_else(|| "bind".into()), at, state)?.to_lowercase();
        let origin = match take(&["from"]).filter(|from| !from.is_empty()) {
            Some(from) => format!("from={}", self.other(&from, at, state)?),
            None if kind == "bind" || kind.contains(UNKNOWN) => {
                let word = take(&["source", "src"]).unwrap_or_default();
                let path = self.expand(&word, at, state)?;
                self.note(cleaned(&path).into_iter().map(String::from), Kind::Mount, &word, at, state);
                let field = format!("source={CONTEXT}/{}", self.lexer.quote(&cleaned(&path).join("/")));
                if field.contains([',', '"']) { format!("\"{}\"", field.replace('"', "\"\"")) } else { field }
            }
            None => return Ok(line.into()),
        };
        Ok([vec![format!("type={kind}"), origin], fields].concat().join(","))
    }

    fn note(
        &mut self,
        parts: impl Iterator<Item = String>,
        kind: Kind,
        word: &str,
        at: &Instruction,
        state: &State,
    ) {
        let (mut parts, mut kind) = (Vec::from_iter(parts), kind);
        // What is unknown may be any number of folders.
        for part in parts.iter_mut().filter(|part| part.contains(UNKNOWN)) {
            (*part, kind) = ("**".into(), Kind::Parents);
        }
        let (place, trigger_of) = (self.request.place(at.line), state.trigger_of.clone());
        let provisional = state.unpinned && word.contains('$');
        self.reading.sources.push(Source { parts, kind, provisional, place, trigger_of });
    }
}

/// A URL, or git's `USER@HOST:PATH`.
fn is_remote(source: &str) -> bool {
    source.contains("://")
        || source.split_once(':').is_some_and(|(at, _)| at.contains('@') && !at.contains('/'))
}

fn shallow(pattern: &str) -> String {
    let mut chars = Vec::from_iter(pattern.chars());
    chars.dedup_by(|one, other| (*one, *other) == ('*', '*'));
    chars.into_iter().collect()
}

/// To Docker, the context is a root that `..` cannot leave.
fn cleaned(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    parts
}
