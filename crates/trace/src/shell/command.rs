//! A simple command: its words are expanded, and its name picks a function, a builtin or a program.

use std::mem::take;

use super::Tracer;
use super::condition::pattern_match;
use super::fields::{Count, Field};
use super::flow::{Flow, Status};
use super::state::{Body, Function};
use super::truth::Truth;
use crate::partial_text::{UNKNOWN, has_gap, is_unknown, known_end, known_start};
use crate::syntax::{Assign, Command, Word, bare};
use crate::tree::Role;

impl Tracer<'_> {
    pub fn simple(&mut self, assigns: &[Assign], words: &[Word], command: &Command) -> Flow {
        self.substituted = None;
        self.blamed.clear();
        let name = words.first().and_then(|word| bare(word));
        if let Some(name @ ("local" | "export" | "declare" | "typeset" | "readonly")) = name {
            return self.redirected(&command.redirects, |tracer| {
                tracer.surviving(true, |tracer| tracer.declare_words(name, &words[1..]))
            });
        }
        let outer_matches = take(&mut self.matched);
        let fields = self.surviving(true, |tracer| tracer.fields(words));
        let matched = std::mem::replace(&mut self.matched, outer_matches);
        self.collector.site.line = command.line;
        if !self.ignores_matches(&fields, command) {
            matched.iter().for_each(|found| self.collector.take(found, Role::Data, "matches"));
        }
        if fields.is_empty() {
            for assign in assigns {
                let binding = self.expand_assignment(assign);
                self.bind(binding);
            }
            let status = self.substituted.unwrap_or(Status::OK);
            return self.redirected(&command.redirects, |tracer| tracer.with_status(status));
        }
        if name == Some("exec") && fields.len() == 1 {
            self.redirect_for_good(&command.redirects);
            return self.outcome(true);
        }
        let flow = self.redirected(&command.redirects, |tracer| tracer.with_prefix(assigns, &fields));
        match name {
            Some("[" | "test") if flow.truth() == Truth::Maybe => {
                self.narrowed_by_test(flow, &words[1..], &fields[1..])
            }
            _ => flow,
        }
    }

    /// The files that a glob matches must be there for it to match them, unless nothing comes of that.
    fn ignores_matches(&self, fields: &[Field], command: &Command) -> bool {
        let is_wrapper = |at: usize| {
            fields[at].text() == "sudo"
                || (fields.get(at + 1).is_some_and(|next| next.text() == "rm")
                    && self.state.function(fields[at].text()).is_some())
        };
        let mut words = (0..fields.len()).skip_while(|&at| is_wrapper(at)).map(|at| fields[at].text());
        match words.next() {
            Some("echo" | "printf" | ":") => self.state.output.is_none() && command.redirects.is_empty(),
            Some("rm") => {
                words.any(|word| word == "--force" || (word.starts_with('-') && word.contains('f')))
            }
            _ => false,
        }
    }

    /// Runs a command with the assignments that stand before it.
    fn with_prefix(&mut self, assigns: &[Assign], fields: &[Field]) -> Flow {
        let mut displaced = Vec::new();
        for assign in assigns {
            displaced.push((&assign.name, self.state.variables.get(&assign.name).cloned()));
            let binding = self.expand_assignment(assign);
            self.bind(binding);
            let mut variable = self.variable_or_unset(&assign.name);
            variable.exported = Truth::Yes;
            self.store(&assign.name, variable);
            self.exports.note_prefix(&assign.name);
        }
        let flow = self.invoke(fields, true);
        if displaced.is_empty() {
            return flow;
        }
        flow.changed(|shell| {
            displaced.iter().rev().for_each(|(name, old)| shell.variables.set(name, old.clone()))
        })
    }

    /// Tries each thing that the first word may be, its absence included.
    pub fn for_each_name(&mut self, fields: &[Field], run: &impl Fn(&mut Self, &[Field]) -> Flow) -> Flow {
        let Some((first, rest)) = fields.split_first() else { return self.outcome(true) };
        if first.count == Count::One && first.value.single().is_some() {
            return run(self, fields);
        }
        let names = first.value.texts().map(Some).chain((first.count != Count::One).then_some(None));
        self.each_of(names.collect(), |tracer, name| {
            tracer.spend(fields.len() / 4);
            tracer.nested(|tracer| {
                let Some(name) = name else { return tracer.for_each_name(rest, run) };
                let more = if first.count == Count::Many { fields } else { rest };
                run(tracer, &[&[Field::new(name)], more].concat())
            })
        })
    }

    pub fn invoke(&mut self, fields: &[Field], with_functions: bool) -> Flow {
        self.for_each_name(fields, &|tracer, fields| {
            let (name, arguments) = (fields[0].text(), &fields[1..]);
            let function = tracer.functions_named(name).filter(|_| with_functions);
            let mut options: Vec<Option<&Body>> =
                function.iter().flat_map(|function| function.bodies.iter().map(Some)).collect();
            if !function.as_ref().is_some_and(|function| function.sure) {
                options.push(None);
            }
            tracer.each_of(options, |tracer, body| match body {
                Some(body) if is_unknown(name) => tracer.call_any_function(name, body, arguments),
                Some(body) => tracer.call_function(name, body, arguments),
                None if let Some(flow) = tracer.builtin(name, arguments) => flow,
                // The path on which the function is not defined is most likely one that never calls it.
                None if function.is_some() && !has_gap(name) && !super::programs::is_known(name) => {
                    tracer.outcome(Truth::Maybe)
                }
                None => {
                    if let Some(handler) = tracer.state.function("command_not_found_handle").cloned()
                        && !name.contains('/')
                        && !super::programs::is_known(name)
                    {
                        tracer.perhaps(|tracer| {
                            tracer.subshell(|tracer| tracer.call_function(name, &handler.bodies[0], fields))
                        });
                    }
                    tracer.program(fields)
                }
            })
        })
    }

    /// A name with a gap may be any function that fits it. With nothing known, it is taken for a program
    /// unless the script has listed its functions.
    fn functions_named(&mut self, name: &str) -> Option<Function> {
        if !has_gap(name) {
            return self.state.function(name).cloned();
        }
        let may_be_any = self.functions_listed && name != UNKNOWN && !self.guessed_runs.in_any_function;
        if name.contains('/') || (is_unknown(name) && !may_be_any) {
            return None;
        }
        let mut names = self.state.functions.names();
        names.retain(|other| other.starts_with(known_start(name)) && other.ends_with(known_end(name)));
        self.spend(4 + names.len() / 4);
        let fitting = names.iter().filter(|other| pattern_match(other, name).possible());
        let bodies = fitting
            .filter_map(|other| self.state.function(other))
            .flat_map(|function| function.bodies.to_vec());
        Some(Function { bodies: bodies.collect(), sure: false, exported: false, process: self.state.process })
    }
}
