//! What a filter prints: exactly where it has a model, and else what can be said of any output of its kind.

use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Options;
use super::text::Model;
use crate::partial_text::{COMPUTED, NUL, UNTOLD, has_gap, is_reserved, is_unknown};
use crate::shell::Tracer;
use crate::shell::builtins::read::lines;
use crate::shell::fields;
use crate::shell::flow::Flow;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::syntax::{is_name, name_length};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Same,
    /// Some of the lines, unless one of these options is given.
    Lines(&'static str),
    /// Some of the words.
    Words,
    /// Some of the words, unless the program builds new ones.
    Queried,
    Rewritten,
    /// Text in which no word of the input lives on.
    Decoded,
    Unrelated,
}

/// What a query needs in order to print a word that is not in its input.
const BUILDS: [&str; 12] =
    ["sub(", "substr", "printf", "\\(", "join", "trimstr", "split", "case", "tolower", "toupper", "@", "+"];

fn is_exact(text: &str) -> bool {
    !text.bytes().any(|byte| is_reserved(byte) && byte != NUL as u8)
}

impl Tracer<'_> {
    pub(super) fn print_filtered(
        &mut self,
        name: &str,
        output: Output,
        options: &Options,
        program: &Value,
        input: &Value,
    ) -> Flow {
        let can_judge = |text: &str| is_exact(text) || name == "tr";
        let is_worthwhile = input.texts().any(can_judge) && !self.is_found_order(name, input);
        let model = is_worthwhile.then(|| self.filter_model(name, options, program)).flatten();
        let model = model.filter(|model| model.is_linewise || !input.is_several());
        self.spend(if model.is_some() { 1 + input.bytes() * (4 + program.bytes() / 16) / 1024 } else { 0 });
        let model = model.filter(|_| !self.stopped());
        let (mut printed, mut statuses) = (None::<Value>, Vec::new());
        for text in input.texts() {
            let exact = model.as_ref().filter(|_| can_judge(text)).and_then(|model| model.run(text));
            statuses.push(exact.as_ref().and_then(|exact| exact.ok).into());
            let part = match exact {
                _ if self.state.output.is_none() => continue,
                Some(exact) if exact.unordered => any_lines(&exact.text.into(), '\n'),
                Some(exact) => exact.text.into(),
                None => self.inexact_output(name, output, options, program, text),
            };
            printed = Some(printed.map_or(part.clone(), |so_far| so_far.union(&part)));
        }
        if let Some(printed) = printed {
            self.print(&printed.several_if(input.is_several()));
        }
        self.outcome(Truth::of_any(statuses))
    }

    /// Compiling a regular expression takes as long as a hundred commands, so each model is made once.
    fn filter_model(&mut self, name: &str, options: &Options, program: &Value) -> Option<Rc<Model>> {
        let key = format!("{name} {:?} {program:?} {}", options.given, options.operands.is_empty());
        if !self.filter_models.contains_key(&key) {
            self.spend(16 + 2 * program.bytes());
            let model = (!self.stopped()).then(|| Model::of(name, options, program.single())).flatten();
            self.filter_models.insert(key.clone(), model.map(Rc::new));
        }
        self.filter_models[&key].clone()
    }

    /// `find` lists files in no fixed order, so any of them may be the first.
    fn is_found_order(&mut self, name: &str, input: &Value) -> bool {
        let first =
            input.texts().filter_map(|text| text.split_once('\n')).filter(|(_, rest)| !rest.is_empty());
        let mut paths = first.map(|(first, _)| first).filter(|first| first.contains('/') && !has_gap(first));
        matches!(name, "head" | "tail")
            && paths.any(|path| !self.find(&path.into(), Intent::Operand).targets.is_empty())
    }

    fn inexact_output(
        &mut self,
        name: &str,
        output: Output,
        options: &Options,
        program: &Value,
        text: &str,
    ) -> Value {
        let input = Value::from(text);
        let builds = |program: &str| {
            let printed = program.split_once("print").map_or("", |(_, printed)| printed);
            printed.contains('"') || BUILDS.iter().any(|word| program.contains(word))
        };
        match output {
            Output::Same if options.given.is_empty() => input,
            Output::Lines(_) if is_unknown(text) => input,
            Output::Lines(unless) if !options.has(unless) => {
                self.spend(text.len() / 64);
                any_lines(&input, if options.has("z zero-terminated null-data") { NUL } else { '\n' })
            }
            Output::Unrelated => Value::unknown(),
            Output::Decoded => self.decoded(name, options, text),
            Output::Rewritten
                if name == "envsubst"
                    && let Some(listed) = program.known() =>
            {
                self.substituted_variables(text, listed)
            }
            Output::Rewritten => self.computed_from(&input),
            Output::Queried if program.texts().any(builds) => self.computed_from(&input),
            _ => self.picked_from(&input),
        }
    }

    /// `envsubst`, which replaces the variables that are `listed`, or all if none is.
    fn substituted_variables(&mut self, text: &str, listed: &str) -> Value {
        let mut parts = text.split('$');
        let mut out = Value::from(parts.next().unwrap_or_default());
        for part in parts {
            let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (name, rest) = braced.unwrap_or(part.split_at(name_length(part)));
            let is_listed = listed.is_empty()
                || listed.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == name);
            let value = match self.state.variable(name).map_or(Truth::Yes, |variable| variable.exported) {
                _ if !is_name(name) || !is_listed => format!("${}", &part[..part.len() - rest.len()]).into(),
                Truth::No => "".into(),
                Truth::Yes => self.value(name).or_empty(),
                Truth::Maybe => self.value(name).or_empty().union(&"".into()),
            };
            // Each variable with several values would multiply the whole text.
            let is_few = out.texts().len() * value.texts().len() <= 4;
            out = out.concat(&if is_few { value } else { Value::gap(UNTOLD) }).concat(&rest.into());
            self.spend(1 + out.bytes() / 512);
            if self.stopped() {
                break;
            }
        }
        out
    }

    /// A watch learns a name that a script has disguised. Without one it is worked out, which takes in less than
    /// any guess. It decides no branch, since it must lead to all that the watched trace does.
    fn decoded(&mut self, name: &str, options: &Options, text: &str) -> Value {
        if !is_exact(text) {
            return self.derived_from(&text.into());
        }
        let decoded = match name {
            "rev" => Some(
                text.split('\n').map(|line| line.chars().rev().collect()).collect::<Vec<String>>().join("\n"),
            ),
            _ if !options.has("d D decode") => return Value::unknown(),
            _ => BASE64_STANDARD
                .decode(text.replace('\n', ""))
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok()),
        };
        match decoded.filter(|text| is_exact(text) && !self.collector.request.watched) {
            Some(text) => Value::from(text).several_if(true),
            None => Value::gap(COMPUTED),
        }
    }
}

fn any_lines(text: &Value, end: char) -> Value {
    fields::any(&lines(text, end)).concat(&end.to_string().into()).several_if(true)
}
