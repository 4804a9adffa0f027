//! Word expansion, in the shell's order: braces, tildes, parameters and substitutions, splitting, globs.

pub mod operators;
mod parameter;
mod split;

use std::mem::take;

use super::Tracer;
use super::fields::{self, Field};
use super::state::{Setting, Stream};
use super::truth::Truth;
use super::value::Value;
use crate::braces;
use crate::partial_text::{GAPS, NUL, UNSET};
use crate::pattern::{escaped, has_wildcard};
use crate::syntax::{Kind, Part, Redirection, Statement, Word};
use crate::tree::Role;

/// Past this many words, a list is summed up as any number of them.
const MAX_WORDS: usize = 12_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    /// Written in the script: a glob, but never split.
    Bare,
    Quoted,
    /// The result of an unquoted expansion: split, then a glob.
    Split,
}

enum Piece {
    Text(Value, Quoting),
    /// `$@` and its kind, which end one word and start another.
    List(Vec<Field>, Quoting),
    /// An unquoted `$*`, which is joined by `IFS` where nothing is split.
    Star(Vec<Field>),
}

impl Tracer<'_> {
    /// The words of a command. What their globs match is left in `self.matched`.
    pub fn fields(&mut self, words: &[Word]) -> Vec<Field> {
        let mut fields = Vec::with_capacity(words.len());
        for word in words {
            match &word[..] {
                [Part::Quoted(text)] => fields.push(Field::new(text.clone())),
                [Part::Bare(text)] if text == "[" || !(has_wildcard(text) || text.contains(['{', '~'])) => {
                    fields.push(Field::new(text.clone()));
                }
                _ => match braces::expand(word) {
                    Some(words) => words.iter().for_each(|word| self.word_fields(word, &mut fields)),
                    None => self.word_fields(word, &mut fields),
                },
            }
        }
        self.spend(fields.len() / 4);
        // The words of a glob stay, since each is needed to tell which files were matched.
        if fields.len() > MAX_WORDS + self.matched.len() {
            let rest = fields.split_off(words.len().min(MAX_WORDS));
            fields.push(Field::many(fields::any(&rest)));
        }
        fields
    }

    /// As [`Tracer::fields`], where the outcome depends on what a glob matches even if nothing is opened.
    pub fn fields_that_count(&mut self, words: &[Word]) -> Vec<Field> {
        let (outer, line) = (take(&mut self.matched), self.collector.site.line);
        let fields = self.fields(words);
        self.collector.site.line = line;
        for found in std::mem::replace(&mut self.matched, outer) {
            self.collector.take(&found, Role::Data, "matches");
        }
        fields
    }

    fn word_fields(&mut self, word: &[Part], fields: &mut Vec<Field>) {
        self.spend(1);
        if !self.stopped() {
            let mut pieces = Vec::new();
            self.pieces(word, Quoting::Bare, &mut pieces);
            self.split(pieces, fields);
        }
    }

    /// A word where nothing is split or matched.
    pub fn string(&mut self, word: &[Part]) -> Value {
        self.flattened(word, Quoting::Bare, None)
    }

    /// A word as if it stood in double quotes.
    pub fn quoted_string(&mut self, word: &[Part]) -> Value {
        self.flattened(word, Quoting::Quoted, None)
    }

    /// The right side of an assignment, where a tilde counts after a colon too.
    pub fn assigned_string(&mut self, word: &[Part]) -> Value {
        if !word.iter().any(|part| matches!(part, Part::Bare(text) if text.contains(":~"))) {
            return self.string(word);
        }
        let mut value = Value::from("");
        for part in word {
            let Part::Bare(text) = part else {
                value = value.concat(&self.string(std::slice::from_ref(part)));
                continue;
            };
            for (index, item) in text.split(':').enumerate() {
                value = value
                    .concat(&if index > 0 { ":" } else { "" }.into())
                    .concat(&self.string(&[Part::Bare(item.into())]));
            }
        }
        value
    }

    /// A word as a pattern, in which what was quoted matches only itself.
    pub fn pattern(&mut self, word: &[Part]) -> Value {
        self.flattened(word, Quoting::Bare, Some(escaped))
    }

    pub fn regex(&mut self, word: &[Part]) -> Value {
        self.flattened(word, Quoting::Bare, Some(regex::escape))
    }

    fn flattened(&mut self, word: &[Part], quoting: Quoting, quote: Option<fn(&str) -> String>) -> Value {
        let mut pieces = Vec::new();
        self.pieces(word, quoting, &mut pieces);
        let texts = pieces.into_iter().map(|piece| {
            let (text, quoting) = match piece {
                Piece::Text(text, quoting) => (text, quoting),
                Piece::List(list, quoting) => (fields::joined(&list, " "), quoting),
                Piece::Star(list) => (self.joined_by_separator(&list), Quoting::Split),
            };
            quote.filter(|_| quoting == Quoting::Quoted).map_or(text.clone(), |quote| text.map(quote))
        });
        let texts = texts.collect();
        self.concatenated(texts)
    }

    fn joined_by_separator(&self, list: &[Field]) -> Value {
        let separator = self.separators().map_or(" ".into(), |all| all.chars().take(1).collect::<String>());
        fields::joined(list, &separator)
    }

    fn concatenated(&mut self, mut values: Vec<Value>) -> Value {
        if values.len() == 1 {
            return values.remove(0);
        }
        let mut whole = Value::from("");
        for run in values.chunk_by(|a, b| a.single().is_some() && b.single().is_some()) {
            for run in run.chunks(64) {
                let next = match run {
                    [only] => only.clone(),
                    _ => run.iter().filter_map(Value::single).collect::<String>().into(),
                };
                whole = whole.concat(&next);
                self.spend(whole.bytes() / 256);
                if self.stopped() {
                    return Value::unknown();
                }
            }
        }
        whole
    }

    /// `literal` is how the word's own unquoted text counts.
    fn pieces(&mut self, word: &[Part], literal: Quoting, pieces: &mut Vec<Piece>) {
        let quoting = if literal == Quoting::Quoted { literal } else { Quoting::Split };
        for (index, part) in word.iter().enumerate() {
            match part {
                Part::Bare(text)
                    if index == 0
                        && literal != Quoting::Quoted
                        && text.starts_with('~')
                        && (word.len() == 1 || text.contains('/')) =>
                {
                    let (user, rest) = text[1..].split_at(text.find('/').unwrap_or(text.len()) - 1);
                    pieces.push(Piece::Text(self.home(user), Quoting::Quoted));
                    pieces.push(Piece::Text(rest.into(), literal));
                }
                Part::Bare(text) => pieces.push(Piece::Text(text.clone().into(), literal)),
                Part::Quoted(text) => pieces.push(Piece::Text(text.clone().into(), Quoting::Quoted)),
                Part::Double(inside) => self.pieces(inside, Quoting::Quoted, pieces),
                Part::Parameter(parameter) => {
                    self.parameter(parameter, quoting, index == 0 && word.len() > 1, pieces)
                }
                Part::Command(list) => pieces.push(Piece::Text(self.substitution(list), quoting)),
                Part::Process(list) => {
                    pieces.push(Piece::Text(self.process_substitution(list), Quoting::Quoted))
                }
                Part::Arithmetic(expression) => {
                    let number = self.arithmetic_word(expression);
                    pieces.push(Piece::Text(
                        number.map_or_else(Value::unknown, |n| n.to_string().into()),
                        Quoting::Quoted,
                    ));
                }
                Part::Assign(_) => unreachable!("only the builtins that declare are given assignments"),
            }
        }
    }

    fn home(&mut self, user: &str) -> Value {
        self.collector.read_variable("HOME");
        match user {
            "" => self
                .value("HOME")
                .map(|home| if home == UNSET || home.starts_with(GAPS) { "/home/\0" } else { home }),
            "+" => self.state.cwd.clone(),
            "-" => self.value("OLDPWD").or_empty(),
            "root" => "/root".into(),
            user => format!("/home/{user}").into(),
        }
    }

    /// What a list prints. The command around it is left as it was.
    fn printed_by(&mut self, list: &[Statement]) -> (Value, super::flow::Status) {
        let outer = (take(&mut self.blamed), self.status, self.collector.site.line);
        let printed = self.captured(|tracer| {
            // Bash turns `set -e` off in a substitution, and dash does not.
            if tracer.state.option(Setting::Errexit) == Truth::Yes {
                tracer.shell().options[Setting::Errexit as usize] = Truth::Maybe;
            }
            match list {
                // `$(< file)`
                [Statement { first, rest, .. }]
                    if let [command] = &first.commands[..]
                        && matches!(&command.kind, Kind::Simple { words, assigns } if words.is_empty() && assigns.is_empty())
                        && rest.is_empty()
                        && command.redirects.iter().any(|redirect| matches!(redirect.kind, Redirection::Read(_))) =>
                {
                    tracer.redirected(&command.redirects, |tracer| {
                        let text = tracer.input_text();
                        tracer.print(&text);
                        tracer.outcome(Truth::Maybe)
                    })
                }
                _ => tracer.list(list),
            }
        });
        (self.blamed, self.status, self.collector.site.line) = outer;
        printed
    }

    fn substitution(&mut self, list: &[Statement]) -> Value {
        let (text, status) = self.printed_by(list);
        self.substituted = Some(status);
        text.map(|text| text.trim_end_matches('\n').replace(NUL, ""))
    }

    fn process_substitution(&mut self, list: &[Statement]) -> Value {
        let input = self.state.inputs.get(&0).cloned();
        self.shell().set_input(0, Some(Stream::of(Value::unknown())));
        let (text, _) = self.printed_by(list);
        self.shell().set_input(0, input);
        // One name for each place in the script, so that a loop settles.
        let path = format!("/dev/fd/{}", list.as_ptr().addr());
        self.guest.change(&path, |change| change.text = Some(text));
        path.into()
    }
}
