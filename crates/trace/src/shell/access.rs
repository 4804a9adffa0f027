//! What commands do with the files that their words name: read them, or fail to find them.

use super::Tracer;
use super::fields::{Count, Field};
use super::value::{MAX_LENGTH, Value};
use super::word_to_files::{Intent, Lookup, Target};
use crate::embedded_paths::mentions;
use crate::input_collector::DECLARE;
use crate::partial_text::{UNTOLD, below, has_gap, is_reserved, is_unknown, joined};
use crate::tree::{Entry, ProjectPath, Role};

/// What is taken of a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Contents,
    /// It only has to exist.
    Presence,
}

impl Tracer<'_> {
    pub fn take_target(&mut self, target: &Target, extent: Extent, verb: &'static str) {
        self.following(target, |tracer| {
            match (&target.found.entry, extent) {
                (Some(Entry::Folder), Extent::Contents) if target.found.path.is_root() => {
                    if !target.copied {
                        tracer.collector.take_everything("a command is given the project's root", DECLARE);
                    }
                }
                (_, Extent::Contents) => tracer.collector.take_whole(&target.found, verb),
                (_, Extent::Presence) => tracer.collector.take(&target.found, Role::Data, verb),
            }
            Default::default()
        });
    }

    /// Takes a file that the command cannot do without.
    pub fn read(&mut self, word: &Field, extent: Extent, verb: &'static str) -> Lookup {
        let lookup = self.read_if_there(&word.value, Intent::Path, extent, verb);
        self.report_missing(word, &lookup);
        lookup
    }

    pub fn read_if_there(
        &mut self,
        word: &Value,
        intent: Intent,
        extent: Extent,
        verb: &'static str,
    ) -> Lookup {
        let lookup = self.find(word, intent);
        for target in &lookup.targets {
            // A guess at a whole folder stands for any file in it.
            let any_below =
                target.guess.as_ref().is_some_and(|glob| glob.ends_with("**")) && intent != Intent::Folder;
            self.take_target(target, if any_below { Extent::Contents } else { extent }, verb);
        }
        lookup
    }

    /// Takes the project paths inside a longer text.
    pub fn take_mentions(&mut self, text: &Value, verb: &'static str) -> Vec<Target> {
        let mut paths = self.mentioned(text);
        // In a sentence, the root is most likely part of a message.
        let is_phrase = text.texts().all(|text| text.contains(char::is_whitespace));
        paths.retain(|path| !is_phrase || path.trim_end_matches('/') != self.mount);
        // A quoted `$TMPL_SRC/*` is a pattern to compare names with.
        let is_literal = !text.texts().any(has_gap);
        paths.retain(|path| !is_literal || !below(path, self.mount).is_some_and(is_unknown));
        paths
            .into_iter()
            .flat_map(|path| self.read_if_there(&path.into(), Intent::Path, Extent::Contents, verb).targets)
            .collect()
    }

    /// The absolute project paths inside a longer text.
    pub fn mentioned(&mut self, text: &Value) -> Vec<String> {
        let exists = |name: &str| self.collector.probe(name).is_some();
        let names = text.texts().flat_map(|text| mentions(text, self.mount, exists));
        let paths: Vec<String> = names.map(|name| format!("{}/{name}", self.mount)).collect();
        self.spend(paths.len() * 4 + text.bytes() / 1024);
        paths
    }

    /// A missing file is an error only if it is surely read, nothing can have made it, and the step ends there.
    pub fn report_missing(&mut self, word: &Field, lookup: &Lookup) {
        let found = !lookup.targets.is_empty() || !lookup.texts.is_empty();
        let Some(path) = lookup.missing.first().filter(|_| !found && !self.collector.is_quiet()) else {
            return;
        };
        let absolute = |path: &ProjectPath| joined(self.mount, path.as_str());
        let accounted_for = |path| self.guest.may_have_made(&absolute(path)) || self.collector.excluded(path);
        // A glob that matches nothing is left as it is, and names no file that could be missing.
        if lookup.missing.iter().any(accounted_for)
            || path.as_str().contains(['*', '?', '['])
            || self.collector.site.settled
        {
            return;
        }
        let visited = self.guest.any(&absolute(path), |change| change.visited);
        let left_behind = visited && !word.value.texts().any(|text| text.starts_with('/'));
        let silenced = self.is_silenced();
        let sure = word.count == Count::One
            && word.value.single().is_some()
            && !lookup.elsewhere
            && self.uncertainty() == 0;
        let error = self.collector.tree.missing(path);
        let optional = "if it is optional, test for it first; if the build makes it, put `# tmpl: ignore` on the line above";
        if sure && self.failure_is_fatal() && !self.tested && !silenced && !visited {
            self.collector.fail(error.hint(optional));
        } else if self.collector.tree.other_case(path).is_some()
            || !(lookup.elsewhere || left_behind || (silenced && self.tested))
        {
            let hint = error.report().hints.first().map_or(optional, String::as_str);
            self.collector.warn(error.report().message.clone(), hint);
        }
    }

    /// Names a file that was looked for in vain, if only letter case stands in the way.
    pub fn report_other_case(&mut self, lookup: &Lookup) {
        for path in &lookup.missing {
            if let Some(other) = self.collector.tree.other_case(path) {
                let message = format!("`{path}` does not exist, but `{other}` differs only in letter case");
                self.collector.warn(message, "spell them alike, since case matters in the guest");
            }
        }
    }

    /// What the files hold, as far as that is known.
    pub fn contents(&mut self, lookup: &Lookup) -> Value {
        let mut options = lookup.texts.clone();
        let unknown = lookup.elsewhere || !lookup.missing.is_empty();
        for target in &lookup.targets {
            let text = self.file_text(target);
            options.extend((text.is_none() || self.is_edited(target)).then(|| Value::gap(UNTOLD)));
            options.extend(text);
        }
        options.extend(unknown.then(Value::unknown));
        options.into_iter().reduce(|a, b| a.union(&b)).unwrap_or_else(Value::unknown)
    }

    fn file_text(&mut self, target: &Target) -> Option<Value> {
        let (tree, path) = (self.collector.tree, &target.found.path);
        let small = tree.size(path).is_ok_and(|size| size <= MAX_LENGTH as u64);
        if !small || !matches!(target.found.entry, Some(Entry::File { .. })) || self.collector.site.muted {
            return None;
        }
        let bytes = self.collector.checked(tree.read(path))?;
        self.spend(bytes.len() / 256);
        // The text keeps its carriage returns as data and loses them as a script, so it may be either.
        let text = std::str::from_utf8(&bytes).ok().filter(|text| !text.bytes().any(is_reserved))?;
        Some(Value::any_of([text.into(), text.replace("\r\n", "\n")]))
    }
}
