//! A simple command: its words are expanded, and its name picks a function, a builtin or a program.

use std::mem::take;

use super::Tracer;
use super::fields::{Count, Field};
use super::flow::{Flow, Status};
use super::state::Body;
use super::truth::Truth;
use crate::trace::syntax::{Assign, Command, Word, bare};
use crate::tree::Role;

impl Tracer<'_> {
    pub fn simple(&mut self, assigns: &[Assign], words: &[Word], command: &Command) -> Flow {
        self.substituted = None;
        self.blamed.clear();
        let name = words.first().and_then(|word| bare(word));
        if let Some(name @ ("local" | "export" | "declare" | "typeset" | "readonly")) = name {
            return self.redirected(&command.redirects, |tracer| tracer.declare_words(name, &words[1..]));
        }
        let outer_matches = take(&mut self.matched);
        let fields = self.fields(words);
        let matched = std::mem::replace(&mut self.matched, outer_matches);
        self.ledger.site.line = command.line;
        if !self.ignores_matches(&fields, command) {
            matched.iter().for_each(|found| self.ledger.take(found, Role::Data, "matches"));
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
        let mut words = fields.iter().map(Field::text).skip_while(|word| *word == "sudo");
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
            let function = tracer.state.function(name).filter(|_| with_functions).cloned();
            let mut options: Vec<Option<&Body>> =
                function.iter().flat_map(|function| function.bodies.iter().map(Some)).collect();
            if !function.as_ref().is_some_and(|function| function.sure) {
                options.push(None);
            }
            tracer.each_of(options, |tracer, body| match body {
                Some(body) => tracer.call_function(name, body, arguments),
                None if let Some(flow) = tracer.builtin(name, arguments) => flow,
                // The path on which the function is not defined is most likely one that never calls it.
                None if function.is_some() && !super::programs::is_known(name) => {
                    tracer.outcome(Truth::Maybe)
                }
                None => tracer.program(fields),
            })
        })
    }
}
