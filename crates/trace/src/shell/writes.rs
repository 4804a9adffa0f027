//! What commands create and write. Those files are no inputs, but their text may be run later.

use super::Tracer;
use super::access::Extent;
use super::guest_files::Change;
use super::value::Value;
use super::word_to_files::Intent;
use crate::partial_text::{COMPUTED, GAPS, below, dirname, has_gap, shown, tidy};
use crate::tree::{Entry, Role};

impl Tracer<'_> {
    /// Applies a change to each guest path that `word` may name.
    pub fn change(&mut self, word: &Value, apply: impl Fn(&mut Change)) {
        for text in word.texts().filter(|text| !text.is_empty()) {
            // Unknown text is most likely a path of the guest's, not a name in this folder.
            let paths = if text.starts_with(GAPS) { vec![text.into()] } else { self.absolute(text) };
            paths.iter().for_each(|path| self.guest.change(&tidy(path), &apply));
        }
    }

    /// Notes that the command creates `word`. In the project, the folder for it must then be there.
    pub fn create(&mut self, word: &Value) {
        for (path, relative) in self.in_project(word) {
            self.guest.change(&path, |change| (change.made, change.edited) = (true, true));
            self.keep_folder(dirname(&relative));
        }
    }

    /// Notes that anything may appear in the folder `word`, which does not disturb what is there.
    pub fn fill(&mut self, word: &Value) {
        for (path, relative) in self.in_project(word) {
            self.guest.change(&path, |change| change.made = true);
            self.keep_folder(&relative);
        }
    }

    /// The places in the project that `word` may name: each as an absolute path, and from the root.
    fn in_project(&self, word: &Value) -> Vec<(String, String)> {
        let paths = word.texts().filter(|text| !text.starts_with(GAPS)).flat_map(|text| self.absolute(text));
        paths.filter_map(|path| Some((tidy(&path), self.inside(&path)?))).collect()
    }

    pub fn keep_folder(&mut self, relative: &str) {
        if let Some(folder) =
            self.collector.probe(relative).filter(|found| found.entry == Some(Entry::Folder))
        {
            self.collector.take(&folder, Role::Data, "writes in");
        }
    }

    /// Notes that the command writes `text` to the file `word`.
    pub fn write(&mut self, word: &Value, text: &Value, append: bool) {
        if word.texts().all(|path| path.starts_with("/dev/")) {
            return;
        }
        if append {
            self.read_if_there(word, Intent::Operand, Extent::Presence, "appends to");
        }
        self.create(word);
        let sure = word.single().is_some() && self.state.cwd.single().is_some() && self.uncertainty() == 0;
        let replaces =
            sure && !append && !word.texts().any(|path| self.inside(path).is_some_and(|path| has_gap(&path)));
        let is_news =
            text.texts().any(|text| text.contains(COMPUTED) || !text.trim_matches(GAPS).trim().is_empty());
        if is_news || replaces {
            self.spend(text.bytes() / 128);
            self.change(word, |change| {
                if replaces {
                    *change = Change { made: change.made, replaced: true, ..Change::default() };
                }
                change.text = match change.text.take() {
                    old if !is_news => old,
                    Some(old) if append && sure => Some(old.concat(text)),
                    Some(old) if append => Some(old.union(text).several_if(true)),
                    Some(old) => Some(old.union(text)),
                    None => Some(text.clone()),
                };
            });
        }
        let is_copy = |path: &String| self.guest.any(&tidy(path), |change| !change.copies.is_empty());
        if !is_news || word.texts().flat_map(|text| self.absolute(text)).any(|path| is_copy(&path)) {
            self.note_edit(word);
        } else if !append && word.single().is_some() {
            self.note_placed(word);
        }
        self.warn_of_lasting_reference(word, text);
    }

    /// Notes that the guest's files at `paths` now are what the script has put there.
    pub fn note_placed(&mut self, paths: &Value) {
        let region = self.region();
        for text in paths.texts() {
            if let [path] = &self.absolute(text)[..] {
                self.guest.placed.insert(tidy(path), region);
            }
        }
    }

    /// Notes that a file which the script wrote or copied may have been changed in an unknown way.
    pub fn note_edit(&mut self, word: &Value) {
        let is_known = |path: &String| {
            self.guest.any(&tidy(path), |change| change.text.is_some() || !change.copies.is_empty())
        };
        if let Some(known) =
            word.filter(|text| self.guest.holds_code && self.absolute(text).iter().any(is_known))
        {
            self.change(&known, |change| change.edited = true);
        }
    }

    /// Whether what is put at `word` stays in the image, where the project does not.
    pub fn lasts(&self, word: &Value) -> bool {
        let fleeting = |path: &String| {
            ["/tmp", "/run", "/var/tmp", "/var/log", "/dev", "/proc", self.mount]
                .iter()
                .any(|folder| below(path, folder).is_some())
                || path.ends_with(".log")
        };
        !word
            .texts()
            .filter(|text| !text.starts_with(GAPS))
            .flat_map(|text| self.absolute(text))
            .all(|path| fleeting(&path))
    }

    fn warn_of_lasting_reference(&mut self, file: &Value, text: &Value) {
        if text.texts().any(|text| self.names_project(text))
            && self.lasts(file)
            && let Some(path) = self.mentioned(text).first()
        {
            let path = shown(&tidy(path));
            let message = format!(
                "this writes `{path}` into a file of the image, but the project is gone after the step"
            );
            if !self.collector.site.settled && self.collector.is_first("a path written into the image") {
                self.collector.warn(message, "copy the file into the guest and name the copy");
            }
        }
    }
}
