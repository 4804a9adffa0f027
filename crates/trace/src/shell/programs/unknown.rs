//! Programs with no model. They may read whatever their words, their input or their environment name.

use super::operands::{Meaning, meanings};
use crate::languages::{Language, c, includes};
use crate::partial_text::{COMPUTED, DEEP, GAPS, basename, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::derived_text::is_project_data;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::state::Stream;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Lookup, Target};
use crate::tree::Entry;

/// Whose code an unknown program runs, which tells what its output may name.
pub enum Origin {
    Guests,
    Projects,
    /// A few lines in the script, which name these files.
    Reading(Vec<Target>),
}

impl Tracer<'_> {
    /// Takes what a word names in the project, whole or in part, and returns it.
    pub fn operand(&mut self, word: &Value) -> Vec<Target> {
        let mut targets = Vec::new();
        let in_project = self.state.cwd.texts().any(|cwd| self.inside(cwd).is_some());
        for text in word.texts() {
            self.collector.mention_variables(text.as_bytes());
            let before = targets.len();
            // `$ORIGIN/..` is for the dynamic linker.
            if !text.starts_with(['-', '$']) && (in_project || text.contains('/') || self.guest.holds_code) {
                targets.extend(self.whole_operand(text, !text.contains(GAPS) || text.contains('/')));
            }
            if self.names_project(text) && (targets.len() == before || text.matches(self.mount).count() > 1) {
                targets.extend(self.take_mentions(&text.into(), "reads"));
                for path in
                    self.mentioned(&text.into()).into_iter().filter(|path| !has_gap(path) && path != text)
                {
                    if self.inside(&path).is_some_and(|relative| self.collector.probe(&relative).is_none()) {
                        self.create(&path.into());
                    }
                }
            }
            let attached = text
                .strip_prefix('@')
                .or_else(|| text.get(2..).filter(|_| text.starts_with('-') && !text.starts_with("--")));
            let assigned = text.split_once('=').map(|(_, value)| value.trim_start_matches('@'));
            let is_relative =
                |part: &&str| !part.is_empty() && !part.starts_with(['/', '-']) && !part.contains(GAPS);
            for part in assigned.into_iter().chain(attached).filter(|_| in_project).filter(is_relative) {
                targets.extend(self.whole_operand(
                    part,
                    part.contains('/') || text.starts_with("-I") || (text.starts_with("--") && part != "."),
                ));
            }
        }
        targets
    }

    fn whole_operand(&mut self, text: &str, folders_too: bool) -> Vec<Target> {
        let mut lookup = self.find(&text.into(), Intent::Operand);
        lookup.targets.retain(|target| folders_too || target.found.entry != Some(Entry::Folder));
        lookup.targets.iter().for_each(|target| self.take_target(target, Extent::Contents, "reads"));
        for written in &lookup.texts {
            self.take_mentions(written, "reads");
        }
        self.note_edit(&text.into());
        let files = lookup
            .targets
            .iter()
            .filter(|target| target.found.entry != Some(Entry::Folder) && !target.copied);
        let missing = lookup.missing.iter().filter(|_| text.contains(['.', '/']));
        for path in files.map(|target| &target.found.path).chain(missing) {
            self.guest.note_stem(&joined(self.mount, path.as_str()));
        }
        // A path at which there is nothing yet may be where the program writes.
        if text.starts_with('/') && !lookup.missing.is_empty() {
            self.report_other_case(&lookup);
            self.create(&text.into());
        } else if !lookup.missing.is_empty() && text.contains(['.', '/']) && !has_gap(text) {
            self.change(&text.into(), |change| change.made = true);
        }
        lookup.targets
    }

    pub fn unknown_program(&mut self, name: &str, arguments: &[Field]) -> Flow {
        self.run_unknown(name, arguments, Origin::Guests)
    }

    pub fn run_unknown(&mut self, name: &str, arguments: &[Field], code: Origin) -> Flow {
        if name.starts_with(GAPS) && arguments.iter().any(|argument| argument.value.texts().any(c::is_source))
        {
            return self.compile(arguments);
        }
        let is_projects = matches!(code, Origin::Projects);
        let mut given = if let Origin::Reading(files) = code { files } else { Vec::new() };
        let is_piped = matches!(self.state.inputs.get(&0), Some(Stream::Text { .. }));
        for (index, meaning) in meanings(basename(name), arguments, is_piped).into_iter().enumerate() {
            let argument = &arguments[index];
            let targets = match meaning {
                Meaning::Path => self.operand(&argument.value),
                Meaning::FileAtMost => {
                    argument.value.texts().flat_map(|text| self.whole_operand(text, false)).collect()
                }
                Meaning::Name => continue,
            };
            let before = index.checked_sub(1).map_or("", |before| arguments[before].text());
            targets.iter().for_each(|target| self.handed_to_unknown(target, before, &arguments[index + 1..]));
            self.follow_phrase(name, before, &argument.value);
            given.extend(targets.into_iter().filter(|target| target.guess.is_none()));
        }
        self.hand_over(name);
        self.take_unasked(name, arguments);
        if self.state.output.is_some() {
            let printed = self.unknown_output(given, is_projects);
            self.print(&printed);
        }
        self.opaque_status()
    }

    /// What an unknown program prints is the guest's, unless it was given something of the project's. Given a
    /// folder, or a file that names other files, it is taken to choose among those.
    fn unknown_output(&mut self, given: Vec<Target>, is_projects: bool) -> Value {
        let (folders, mut files): (Vec<_>, Vec<_>) =
            given.into_iter().partition(|it| it.found.entry == Some(Entry::Folder));
        files.retain(|file| !self.is_running(file));
        let mut inputs = Vec::from_iter(is_projects.then(|| Value::gap(COMPUTED)));
        if !files.is_empty() {
            inputs.push(self.contents(&Lookup { targets: files, ..Lookup::default() }));
        }
        // What is left of a loop's input is not meant for the programs in it.
        if let Some(stream @ (Stream::File(_) | Stream::Text { consumed: 0, .. })) =
            self.state.inputs.get(&0).cloned()
        {
            inputs.extend(Some(self.stream_text(&stream)).filter(|text| !text.is_several()));
        }
        let printed = match inputs.into_iter().reduce(|a, b| a.union(&b)).filter(is_project_data) {
            None => Value::unknown(),
            Some(input) => {
                let is_document = input.texts().all(|text| text.trim().contains([' ', '\n', '=', ':', '<']));
                let chooses = is_document && !self.files_among_words(&input).is_empty();
                if chooses { self.picked_from(&input) } else { self.computed_from(&input) }
            }
        };
        let folders = folders.iter().filter(|folder| !folder.found.path.is_root());
        folders.fold(printed, |printed, folder| {
            printed.union(&format!("{}/{}/{DEEP}", self.mount, folder.found.path).into())
        })
    }

    /// The program may be a wrapper or a compiler, so code that it is given is followed in case it is run.
    fn handed_to_unknown(&mut self, target: &Target, before: &str, later: &[Field]) {
        match target.found.entry {
            Some(Entry::Folder) => self.fill(&joined(self.mount, target.found.path.as_str()).into()),
            _ if c::is_source(target.found.path.as_str()) => {
                c::follow_quietly(&mut self.collector, vec![target.found.path.to_string()])
            }
            _ => {
                self.collector.mention_variables_in(&target.found.path);
                let follows_shell = Language::of_interpreter(before).is_some_and(Language::is_shell);
                if follows_shell || self.evident_language(target).is_some() {
                    self.guess_run(target, later);
                } else {
                    self.follow_includes(std::slice::from_ref(target));
                }
            }
        }
    }

    /// Takes the files that these name, which a program reads as its settings or its code.
    pub(super) fn follow_includes(&mut self, targets: &[Target]) {
        let files = targets.iter().filter(|target| target.found.entry != Some(Entry::Folder));
        let (files, cwd) = (files.map(|target| target.found.path.clone()).collect(), self.project_cwds());
        let work = includes::follow_files(&mut self.collector, files, &cwd);
        self.spend(work / 2);
    }

    /// A word with spaces in it may be a command for a shell, as in `script -c`, or for the program itself.
    fn follow_phrase(&mut self, program: &str, before: &str, word: &Value) {
        let is_remote =
            matches!(program, "ssh" | "docker" | "podman" | "kubectl" | "lxc" | "incus" | "vagrant");
        let Some(phrases) = word.filter(|text| text.contains(' ') && !is_remote) else { return };
        let cwd = self.project_cwds();
        for text in phrases.texts() {
            let (option, text) =
                text.split_once('=').filter(|_| text.starts_with("--")).unwrap_or((before, text));
            let first = text.split(' ').next().unwrap_or_default();
            let is_command = matches!(option, "--command" | "--run" | "--exec")
                || (option.starts_with('-') && !option.starts_with("--") && option.ends_with('c'))
                || (matches!(first, "." | "cd" | "exec") || first.contains('/') || super::is_known(first));
            if is_command && (self.names_project(text) || !self.files_among_words(&text.into()).is_empty()) {
                self.guess_command(&text.into());
            }
            let work = includes::follow_text(&mut self.collector, text, &cwd, true);
            self.spend(work / 2);
        }
    }

    /// Takes what the standard input names, by its absolute path or from the working directory.
    pub(super) fn hand_over_input(&mut self) {
        match self.state.inputs.get(&0).cloned() {
            Some(Stream::File(path)) => {
                let targets = self.find(&path, Intent::Path).targets;
                self.follow_includes(&targets);
            }
            Some(stream @ Stream::Text { consumed, .. }) => {
                let (input, cwd) = (self.stream_text(&stream), self.project_cwds());
                input.texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
                self.take_mentions(&input, "reads");
                for text in input.texts().filter(|_| consumed == 0 && !cwd.is_empty()) {
                    let work = includes::follow_text(&mut self.collector, text, &cwd, false);
                    self.spend(work / 2 + text.len() / 32);
                }
            }
            None => {}
        }
    }

    /// What any program that is not understood gets beside its words: input, environment and folder.
    pub fn hand_over(&mut self, program: &str) {
        self.hand_over_input();

        self.hand_over_environment(program);
        for cwd in self.state.cwd.clone().texts().filter(|cwd| self.inside(cwd).is_some()).collect::<Vec<_>>()
        {
            self.guest.change(cwd, |change| change.visited = true);
        }
    }
}
