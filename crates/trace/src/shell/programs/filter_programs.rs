//! The files that a program for sed, awk or jq opens by itself, and the commands that it runs.

use std::collections::HashSet;

use super::Options;
use crate::partial_text::{GAPS, HOLE, dirname, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Lookup};
use crate::tree::Entry;

/// The strings in double quotes, each with the text before it and whether more is joined to its end.
fn strings(program: &str) -> impl Iterator<Item = (&str, String)> {
    let parts: Vec<&str> = program.split('"').collect();
    (1..parts.len()).step_by(2).map(move |at| {
        let is_joined =
            |part: &&str| part.trim_start().chars().next().is_none_or(|c| c.is_alphabetic() || c == '$');
        let (mut text, mut next) = (parts[at].to_owned(), at + 1);
        // `"conf/" name ".txt"` is one name with a gap.
        while let Some(between) = parts.get(next).copied().filter(|part| is_joined(part) && next < at + 16) {
            text.extend((!between.trim().is_empty()).then_some(HOLE));
            if between.contains([')', ';', ',', '}', '\n']) {
                break;
            }
            text.push_str(parts.get(next + 1).unwrap_or(&""));
            next += 2;
        }
        (parts[at - 1].trim_end(), text)
    })
}

impl Tracer<'_> {
    pub(super) fn follow_filter_program(&mut self, name: &str, options: &Options, program: &Value) {
        let settings = options.other_values("f file from-file o output L library-path e expression");
        let mut paths = Vec::new();
        for text in settings.map(|setting| &setting.value).chain([program]) {
            text.texts().for_each(|text| self.collector.mention_variables(text.as_bytes()));
            paths.extend(self.mentioned(text));
        }
        // A folder in a program is only text.
        paths.retain(|path| !has_gap(dirname(path)) && !path.ends_with(GAPS));
        self.take_files(&Value::any_of(paths));
        for text in program.texts() {
            match name {
                "sed" | "gsed" => self.follow_sed(text),
                _ if name.ends_with("awk") => self.follow_awk(text, options, &mut HashSet::new()),
                _ if name.ends_with('q') => self.follow_jq(text, ".", options, &mut HashSet::new()),
                _ => {}
            }
        }
    }

    fn take_files(&mut self, paths: &Value) -> Lookup {
        let mut lookup = self.find(paths, Intent::Operand);
        lookup.targets.retain(|target| target.found.entry != Some(Entry::Folder));
        lookup.targets.iter().for_each(|target| self.take_target(target, Extent::Presence, "reads"));
        lookup
    }

    /// `r FILE` and `R FILE` take the rest of their line, and may follow any address.
    fn follow_sed(&mut self, program: &str) {
        for line in program.lines() {
            if let Some(command) =
                line.trim_start_matches(|c: char| c.is_ascii_digit() || c == '$').strip_prefix("e ")
            {
                self.guess_command(&command.into());
            }
            let commands = line.match_indices(['r', 'R']).map(|(at, _)| line.split_at(at));
            let is_command =
                |(before, _): &(&str, &str)| !before.ends_with(|c: char| c.is_alphabetic() && c != 'I');
            let files = commands.filter(is_command).map(|(_, rest)| rest[1..].trim());
            let files = files.filter(|file| !file.ends_with(GAPS) && !file.starts_with(GAPS));
            self.take_files(&Value::any_of(files.take(16)));
        }
    }

    fn follow_awk(&mut self, program: &str, options: &Options, seen: &mut HashSet<String>) {
        let opens = ["getline", "ARGV", "@include", "system"].iter().any(|word| program.contains(word));
        let settings = options.values("v i").chain(&options.operands[options.operands.len().min(1)..]);
        let values = settings.flat_map(|it| it.value.texts()).filter_map(|text| text.rsplit('=').next());
        if !opens && !options.has("i") {
            return;
        }
        self.take_files(&Value::any_of(values.filter(|value| !has_gap(value))));
        for (before, text) in strings(program).filter(|(_, text)| !text.starts_with(GAPS)) {
            if before.ends_with("system(") || (text.contains(' ') && program.contains('|')) {
                self.guess_command(&text.into());
            } else if !text.ends_with(GAPS) || before.ends_with(['<', '(']) {
                let lookup = self.take_files(&Value::any_of([format!("{text}.awk"), text.clone()]));
                if before.ends_with("@include") && seen.insert(text) {
                    let included = self.contents(&lookup);
                    included.texts().for_each(|included| self.follow_awk(included, options, seen));
                }
            }
        }
    }

    /// `include "name"` and `import "name"` in a program that is in the folder `own`.
    fn follow_jq(&mut self, program: &str, own: &str, options: &Options, seen: &mut HashSet<String>) {
        let given = options.values("L library-path").flat_map(|folder| folder.value.texts());
        let searched =
            strings(program).filter(|(before, _)| before.trim_end_matches([':', ' ']).ends_with("search"));
        let mut folders: Vec<String> = searched.map(|(_, folder)| joined(own, &folder)).collect();
        folders.extend(given.chain([own, "."]).map(String::from));
        for (before, name) in strings(program) {
            // Another string may be next to it, so what seems joined to it is not.
            let name = name.split(HOLE).next().unwrap_or_default();
            if before.ends_with("load(") || before.ends_with("load_str(") {
                self.take_files(&name.into());
            } else if before.ends_with("include") || before.ends_with("import") {
                let last = crate::partial_text::basename(name);
                let files = [format!("{name}.jq"), format!("{name}.json"), format!("{name}/{last}.jq")];
                let paths = folders.iter().flat_map(|folder| files.iter().map(|file| joined(folder, file)));
                for target in self.take_files(&Value::any_of(paths)).targets {
                    if seen.insert(target.found.path.to_string()) {
                        let text =
                            self.contents(&Lookup { targets: vec![target.clone()], ..Lookup::default() });
                        text.texts()
                            .for_each(|text| self.follow_jq(text, dirname(&target.spelt), options, seen));
                    }
                }
            }
        }
    }
}
