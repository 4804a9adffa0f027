//! What is known of text that a program with no model has made of other text, as a name and as code.

use std::collections::BTreeSet;

use super::Tracer;
use super::value::Value;
use crate::partial_text::{
    COMPUTED, DEEP, HOLE, PICKED, UNTOLD, altered, dirname, gap_for, has_gap, is_unknown, joined,
};
use crate::syntax::parse;
use crate::tree::Entry;

/// How many different words of a text are looked up in the project.
const MAX_WORDS: usize = 1000;

fn words(text: &str) -> impl Iterator<Item = &str> {
    let plain = text.split(|c: char| !c.is_alphanumeric() && !"/._-+~@%".contains(c));
    // A name with spaces in it stands between quotes or signs.
    let spaced = text
        .split(['\n', '"', '\'', '=', ':', ',', '\t', '<', '>'])
        .map(|part| part.trim_start_matches([' ', '-']).trim());
    plain
        .chain(spaced.filter(|part| part.contains(' ') && part.contains(['/', '.']) && !has_gap(part)))
        .filter(|word| !word.is_empty())
}

/// Whether there is more to `value` than what the guest has said.
pub fn is_project_data(value: &Value) -> bool {
    let is_known = |line: &str| !line.trim().is_empty() && !line.contains([HOLE, DEEP]) && !is_unknown(line);
    value.texts().any(|text| text.contains(COMPUTED) || text.lines().any(is_known))
}

impl Tracer<'_> {
    /// A project path in `value` may have become another one in the same folder or below.
    pub fn derived_from(&mut self, value: &Value) -> Value {
        let gaps = value.texts().map(|text| gap_for(&altered(text)).to_string());
        Value::any_of(self.folders_mentioned(value).into_iter().chain(gaps))
    }

    /// Some part of `input`, so a project file that it names is one of its words.
    pub fn picked_from(&mut self, input: &Value) -> Value {
        self.made_from(input, PICKED)
    }

    /// Anything at all, though most likely something that is in `input`.
    pub fn computed_from(&mut self, input: &Value) -> Value {
        self.made_from(input, COMPUTED)
    }

    fn made_from(&mut self, input: &Value, gap: char) -> Value {
        if !is_project_data(input) {
            return self.derived_from(input);
        }
        let gap = if input.texts().any(|text| text.contains(COMPUTED)) { COMPUTED } else { gap };
        if !input.texts().all(|text| is_unknown(text.trim())) {
            self.last_filtered = Some(input.clone());
        }
        let (named, is_complete) = self.paths_among_words(input, true);
        let gap = if gap == PICKED && !is_complete { UNTOLD } else { gap };
        let texts = [self.folders_mentioned(input), named, vec![gap.to_string()]];
        Value::any_of(texts.concat())
    }

    fn folders_mentioned(&mut self, value: &Value) -> Vec<String> {
        let paths = self.mentioned(value).into_iter().map(|path| {
            let found = self.inside(&path).and_then(|path| self.collector.probe(&path));
            let is_folder = found.is_some_and(|found| found.entry == Some(Entry::Folder));
            format!("{}/{DEEP}", if is_folder { path.trim_end_matches('/') } else { dirname(&path) })
        });
        paths.collect()
    }

    /// The words of `text` that name a project file from the working directory or from the root.
    pub fn files_among_words(&mut self, text: &Value) -> Vec<String> {
        self.paths_among_words(text, false).0
    }

    /// Returns too whether every word was looked up.
    fn paths_among_words(&mut self, text: &Value, bare_folders: bool) -> (Vec<String>, bool) {
        let is_relative =
            |word: &&str| !word.starts_with('/') && word.contains(char::is_alphanumeric) && word.len() < 256;
        let words: BTreeSet<&str> = text.texts().flat_map(words).filter(is_relative).collect();
        let mut folders = self.project_cwds();
        folders.retain(|folder| folder != "." && !has_gap(folder));
        folders.push(".".into());
        self.spend(text.bytes() / 256 + words.len().min(MAX_WORDS) / 4);
        let names_file = |word: &&str| {
            let mut found = folders.iter().filter_map(|folder| self.collector.probe(&joined(folder, word)));
            found.any(|found| found.entry != Some(Entry::Folder) || bare_folders || word.contains('/'))
        };
        let is_complete = words.len() <= MAX_WORDS;
        // Those that look like paths come first.
        let (likely, others): (Vec<&str>, _) = words.into_iter().partition(|word| word.contains(['/', '.']));
        (
            likely.into_iter().chain(others).take(MAX_WORDS).filter(names_file).map(String::from).collect(),
            is_complete,
        )
    }

    /// Runs code that a filter has made. It is taken to be much like the filter's input, and may give any value
    /// to a variable that is named there.
    pub fn run_filtered_code(&mut self) {
        let Some(input) = self.last_filtered.clone().filter(|_| !self.guessed_runs.in_filtered_code) else {
            return;
        };
        self.spend(input.bytes() / 16);
        if let Some(code) = input.filter(|text| parse(text, 1).fault.is_none()) {
            let settled = std::mem::replace(&mut self.collector.site.settled, true);
            self.guessed_runs.in_filtered_code = true;
            self.perhaps(|tracer| tracer.evaluate(&code));
            self.guessed_runs.in_filtered_code = false;
            self.collector.site.settled = settled;
        }
        self.unsettle_keys(&input);
    }

    /// Lets each variable that is a key in `settings` have any value, unless it holds a path in the project.
    pub fn unsettle_keys(&mut self, settings: &Value) {
        let lowered = settings.map(str::to_lowercase);
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
        let keys = lowered.texts().flat_map(str::lines).flat_map(|line| line.split_inclusive(['=', ':']));
        let keys = keys.filter(|part| part.ends_with(['=', ':']));
        let keys: BTreeSet<&str> =
            keys.filter_map(|part| part.split(|c| !is_in_name(c)).rfind(|word| !word.is_empty())).collect();
        let names = self.state.variables.names();
        self.spend(names.len() / 8 + settings.bytes() / 256);
        for name in names.iter().filter(|name| keys.contains(name.to_lowercase().as_str())) {
            let value = self.value(name);
            if !value.texts().any(|text| self.names_project(text)) {
                self.set(name, value.union(&Value::unknown()));
            }
        }
    }
}
