//! Hands a program in Python, Node and the like to its scanner, and follows the commands that it may start.

use super::unknown::Origin;
use crate::input_collector::Site;
use crate::languages::python::{self, Program};
use crate::languages::{Language, Started, build_files, scripting};
use crate::partial_text::{has_gap, joined, shown};
use crate::shell::Tracer;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Target};
use crate::tree::Entry;

/// How many programs in other languages, each started by the one before, have their commands followed.
const MAX_STARTED_DEPTH: usize = 2;

impl Tracer<'_> {
    pub(super) fn other_language(
        &mut self,
        language: Language,
        target: &Target,
        arguments: &[Field],
    ) -> Flow {
        let (cwd, path) = (self.project_cwds(), &target.found.path);
        match language {
            Language::Python => self.python(Program::File(&target.found)),
            Language::Scripting if target.found.entry == Some(Entry::Folder) => {
                build_files::follow(&mut self.collector, &target.found, "it")
            }
            Language::Scripting => {
                let started = scripting::follow(&mut self.collector, scripting::Program::File(path), &cwd);
                self.follow_started(started);
            }
            Language::Make => _ = self.build("make", &[Field::new("-f"), Field::new(target.spelt.as_str())]),
            _ => {}
        }
        self.run_unknown(path.name(), arguments, Origin::Projects)
    }

    pub(super) fn python(&mut self, program: Program) {
        let folders = self.value("PYTHONPATH").or_empty();
        let folders = folders.texts().flat_map(|path| path.split(':')).filter(|folder| !folder.is_empty());
        let path: Vec<String> = folders
            .flat_map(|folder| self.absolute(folder))
            .filter_map(|folder| self.inside(&folder))
            .collect();
        let path: Vec<String> = path.iter().map(|folder| crate::partial_text::tidy(folder)).collect();
        let cwd = self.project_cwds();
        self.exports.remove("PYTHONPATH");
        self.spend(64);
        let started = python::follow(&mut self.collector, program, &cwd, &path);
        self.follow_started(started);
    }

    /// Follows the commands and scripts that a program in another language may start.
    fn follow_started(&mut self, started: Vec<(Site, Started)>) {
        // A program may well name itself in a command.
        if self.guessed_runs.depth >= MAX_STARTED_DEPTH {
            return;
        }
        self.guessed_runs.depth += 1;
        let outer = self.collector.site.clone();
        for (site, started) in started {
            self.collector.site = site;
            match started {
                Started::Command(code) => {
                    self.collector.begin_guess(&shown(&code), "the program may run this in a shell");
                    self.guess_command(&code.into());
                }
                Started::Script(found) => {
                    let spelt = joined(self.mount, found.path.as_str());
                    let arguments = [Field::many(Value::unknown())];
                    self.guess_run(&Target { spelt, found, guess: None, copied: false }, &arguments);
                }
            }
        }
        self.collector.site = outer;
        self.guessed_runs.depth -= 1;
    }

    /// Inline code that asks nothing of the guest computes what it prints from its own text.
    fn origin_of(&mut self, code: &Value, arguments: &[Field]) -> Origin {
        let files = Value::any_of([self.files_among_words(code), self.mentioned(code)].concat());
        let mut files =
            self.find(&files.map(|file| if has_gap(file) { "" } else { file }), Intent::Operand).targets;
        files.retain(|file| self.collector.role(&file.found.path).is_some());
        let asks_guest = |code: &str| {
            has_gap(code)
                || ["import", "require", "use ", "process.", "$^", "PHP_", "RUBY_"]
                    .iter()
                    .any(|it| code.contains(it))
        };
        let has_input = !arguments.is_empty() || self.state.inputs.contains_key(&0);
        match () {
            () if !files.is_empty() => Origin::Reading(files),
            () if has_input || code.texts().any(asks_guest) => Origin::Guests,
            () => Origin::Projects,
        }
    }

    /// Code that the script holds itself, for the interpreter `name`.
    pub(super) fn other_language_text(
        &mut self,
        language: Language,
        name: &str,
        text: &Value,
        arguments: &[Field],
    ) -> Flow {
        for code in text.texts() {
            self.collector.mention_variables(code.as_bytes());
            if language == Language::Python {
                self.python(Program::Text(code));
            } else {
                let cwd = self.project_cwds();
                let started = scripting::follow(&mut self.collector, scripting::Program::Text(code), &cwd);
                self.follow_started(started);
            }
        }
        if language != Language::Python {
            self.take_mentions(text, "reads");
        }
        let origin =
            if self.state.output.is_some() { self.origin_of(text, arguments) } else { Origin::Guests };
        self.run_unknown(name, arguments, origin)
    }
}
