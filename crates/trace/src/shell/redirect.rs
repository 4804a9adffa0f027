//! Redirections. They name files, and they carry known text from one command to the next.

use std::rc::Rc;

use super::Tracer;
use super::access::Extent;
use super::fields::{self, Field};
use super::flow::Flow;
use super::state::{Shell, Stream};
use super::value::Value;
use super::word_to_files::Intent;
use crate::syntax::{Redirect, Redirection, Word};

/// What a command's redirections have displaced.
#[derive(Clone, Default)]
pub struct Saved {
    inputs: Vec<(u32, Option<Stream>)>,
    output: Option<Option<Value>>,
    /// Where standard error goes, if these redirections say.
    errors: Option<Errors>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Errors {
    Shown,
    Dropped,
    WithOutput,
}

impl Shell {
    pub fn set_input(&mut self, descriptor: u32, stream: Option<Stream>) {
        let inputs = Rc::make_mut(&mut self.inputs);
        match stream {
            Some(stream) => inputs.insert(descriptor, stream),
            None => inputs.remove(&descriptor),
        };
    }

    fn restore(&mut self, saved: &Saved) {
        for (descriptor, stream) in saved.inputs.iter().rev() {
            self.set_input(*descriptor, stream.clone());
        }
        if let Some(output) = &saved.output {
            self.output = output.clone();
        }
    }
}

impl Tracer<'_> {
    pub fn redirected(&mut self, redirects: &[Redirect], run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        if redirects.is_empty() {
            return run(self);
        }
        let line = self.collector.site.line;
        let (saved, file) = self.apply(redirects);
        self.redirections.push(saved);
        let flow = run(self);
        let saved = self.redirections.pop().unwrap_or_default();
        if let Some((file, append)) = file {
            let written = flow.ok.iter().chain(&flow.failed).filter_map(|state| state.output.clone());
            let text = written.reduce(|a, b| a.union(&b)).unwrap_or_else(Value::unknown);
            self.collector.site.line = line;
            self.write(&file, &text, append);
        }
        let mut flow = flow;
        // The command does not run if a file cannot be opened.
        if self.tested && redirects.iter().any(|redirect| redirect.may_fail()) {
            flow.failed = self.join_states(flow.failed, flow.ok.clone());
        }
        if saved.inputs.is_empty() && saved.output.is_none() {
            flow
        } else {
            flow.changed(|shell| shell.restore(&saved))
        }
    }

    /// `exec` with no command. Output that goes elsewhere from here on is no longer followed.
    pub fn redirect_for_good(&mut self, redirects: &[Redirect]) {
        let (saved, file) = self.apply(redirects);
        if let Some((file, append)) = file {
            self.write(&file, &Value::unknown(), append);
        }
        if let Some(output) = saved.output {
            self.shell().output = output.map(|text| text.concat(&Value::unknown()));
        }
    }

    pub fn undo_redirections_for_jump(&mut self, keep: usize) {
        for saved in self.redirections[keep..]
            .iter()
            .rev()
            .filter(|saved| saved.output.is_some() || !saved.inputs.is_empty())
        {
            Rc::make_mut(&mut self.state).restore(saved);
        }
    }

    /// Runs something whose output is captured apart from that of the commands around it.
    pub fn with_own_output(&mut self, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let errors = (self.errors() == Errors::WithOutput).then_some(Errors::Shown);
        self.redirections.push(Saved { errors, ..Saved::default() });
        let flow = run(self);
        self.redirections.pop();
        flow
    }

    fn errors(&self) -> Errors {
        self.redirections.iter().rev().find_map(|saved| saved.errors).unwrap_or(Errors::Shown)
    }

    /// Whether the script throws the current command's complaints away.
    pub fn is_silenced(&self) -> bool {
        self.errors() == Errors::Dropped
    }

    fn target(&mut self, word: &Word) -> Field {
        match &self.fields_that_count(std::slice::from_ref(word))[..] {
            [only] => Field::new(only.value.clone()),
            several => Field::many(fields::any(several)),
        }
    }

    /// Returns what to restore, and the file that standard output now goes to.
    fn apply(&mut self, redirects: &[Redirect]) -> (Saved, Option<(Value, bool)>) {
        let (mut saved, mut file) = (Saved::default(), None);
        for Redirect { descriptor, kind } in redirects {
            let mut output = None;
            let stream = match kind {
                Redirection::Read(word) => Some(self.opened(word)),
                Redirection::HereString(word) => Some(Stream::of(self.string(word).concat(&"\n".into()))),
                Redirection::HereDocument(body) => {
                    Some(Stream::of(body.get().map_or("".into(), |body| self.string(body))))
                }
                Redirection::Write { target, append } => {
                    let target = self.target(target).value;
                    let is_device = target.texts().all(|path| path.starts_with("/dev/"));
                    match (descriptor, target.known()) {
                        (1, Some("/dev/stdout")) => {}
                        (1, _) if is_device => output = Some(None),
                        (1, _) => (output, file) = (Some(Some("".into())), Some((target, *append))),
                        (2, Some("/dev/null")) => saved.errors = Some(Errors::Dropped),
                        _ => self.write(&target, &Value::unknown(), *append),
                    }
                    None
                }
                Redirection::Duplicate(word) => {
                    let from = self.string(word);
                    let number = from.known().and_then(|text| text.trim_end_matches('-').parse().ok());
                    match (*descriptor, number) {
                        (1, Some(1)) => {}
                        (1, Some(2)) if saved.errors.unwrap_or(self.errors()) == Errors::WithOutput => {}
                        (1, Some(2)) => output = Some(None),
                        (2, Some(1)) if saved.output.is_some() && file.is_none() => {
                            saved.errors = Some(Errors::Dropped)
                        }
                        (2, Some(1)) => saved.errors = Some(Errors::WithOutput),
                        // With descriptors swapped about, anything may end up in the output.
                        (1, _) | (3.., Some(1)) => self.print(&Value::unknown()),
                        _ => {}
                    }
                    let copy = number.and_then(|number| self.state.inputs.get(&number).cloned());
                    // Two descriptors would share one position, so neither can be followed line by line.
                    let rest = copy.map(|stream| self.stream_text(&stream).several_if(true));
                    (*descriptor == 0 || rest.is_some())
                        .then(|| Stream::of(rest.unwrap_or_else(Value::unknown)))
                }
            };
            if let Some(stream) = stream {
                saved.inputs.push((*descriptor, self.state.inputs.get(descriptor).cloned()));
                self.shell().set_input(*descriptor, Some(stream));
            }
            if let Some(output) = output {
                saved.output.get_or_insert(self.state.output.clone());
                if self.state.output != output {
                    self.shell().output = output;
                }
            }
        }
        (saved, file)
    }

    fn opened(&mut self, word: &Word) -> Stream {
        let file = self.target(word);
        match file.known() {
            Some("/dev/null") => return Stream::of("".into()),
            Some("/dev/stdin") => return Stream::of(self.input_text()),
            _ => {}
        }
        let lookup = self.read(&file, Extent::Presence, "reads");
        if lookup.targets.is_empty() {
            return Stream::of(self.contents(&lookup));
        }
        Stream::File(file.value.flat_map(|text| self.absolute(text)))
    }

    pub fn stream_text(&mut self, stream: &Stream) -> Value {
        match stream {
            Stream::Text { text, consumed: 0 } => text.clone(),
            Stream::Text { text, consumed } => text.map(|text| &text[*consumed..]),
            Stream::File(path) => {
                let lookup = self.find(path, Intent::Path);
                self.contents(&lookup)
            }
        }
    }

    /// What is left to read on standard input.
    pub fn input_text(&mut self) -> Value {
        let stream = self.state.inputs.get(&0).cloned();
        stream.map_or_else(Value::unknown, |stream| self.stream_text(&stream))
    }
}

impl Redirect {
    fn may_fail(&self) -> bool {
        match &self.kind {
            Redirection::Read(word) | Redirection::Write { target: word, .. } => {
                !matches!(&word[..], [crate::syntax::Part::Process(_)])
                    && crate::syntax::bare(word) != Some("/dev/null")
            }
            _ => false,
        }
    }
}
