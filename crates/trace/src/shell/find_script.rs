//! Finds the code that a word runs or sources, on `PATH` too, and says when its place cannot be told.

use super::Tracer;
use super::fields::{Count, Field};
use super::value::Value;
use super::word_to_files::{Intent, Target};
use crate::partial_text::{
    DEEP, GAPS, HOLE, as_glob, basename, has_gap, joined, known_end, known_start, shown, tidy,
};
use crate::tree::Entry;

const USUAL_SCRIPTS: [&str; 8] = [
    "install.sh",
    "setup.sh",
    "build.sh",
    "autogen.sh",
    "bootstrap.sh",
    "configure.sh",
    "make.sh",
    "setup.py",
];

/// One of the things that may be run or sourced.
pub enum Code {
    File(Target),
    Text(Value),
    Elsewhere,
}

impl Tracer<'_> {
    /// All that running or sourcing `word` may mean. What is missing or cannot be placed is reported.
    pub fn find_code(&mut self, word: &Field, intent: Intent) -> Vec<Code> {
        if self.collector.site.muted {
            return vec![Code::Elsewhere];
        }
        let mut lookup = self.find(&word.value, intent);
        lookup.targets.retain(|target| target.found.entry != Some(Entry::Folder));
        let is_guess =
            |target: &Target| target.guess.is_some() && word.value.texts().all(|text| text.starts_with(GAPS));
        if lookup.targets.iter().all(is_guess) && lookup.texts.is_empty() {
            let mut found = self.unplaced(&word.value, intent);
            lookup.targets.retain(|old| {
                !self.collector.site.settled && found.iter().all(|new| new.found.path != old.found.path)
            });
            lookup.targets.append(&mut found);
        }
        // `source` searches the guest's `PATH` too, where files seldom have an extension.
        lookup.elsewhere |= word.value.texts().any(|name| !name.contains(['/', '.']))
            && intent == Intent::Source
            && lookup.targets.is_empty();
        // `sh` ends at a file that it cannot source.
        let followed = self.followed;
        self.followed &= !(self.state.posix && intent == Intent::Source);
        self.report_missing(word, &lookup);
        self.followed = followed;
        let elsewhere = lookup.elsewhere
            || !lookup.missing.is_empty()
            || (lookup.targets.is_empty() && lookup.texts.is_empty())
            || lookup.targets.iter().any(|target| self.is_edited(target));
        let files = lookup.targets.into_iter().map(Code::File);
        let mut options: Vec<Code> = files.chain(lookup.texts.into_iter().map(Code::Text)).collect();
        options.extend((elsewhere || word.count != Count::One).then_some(Code::Elsewhere));
        options
    }

    /// Code whose root is unknown may be any project file whose path ends as it does.
    fn unplaced(&mut self, word: &Value, intent: Intent) -> Vec<Target> {
        let verb = if intent == Intent::Source { "sources" } else { "runs" };
        if intent == Intent::Source && self.declared.source.is_some() {
            return self.declared_matches("", true);
        }
        let paths: Vec<String> = word
            .texts()
            .flat_map(|text| if text.starts_with(GAPS) { vec![text.into()] } else { self.absolute(text) })
            .collect();
        let rootless = paths.iter().find(|path| path.starts_with(GAPS));
        let Some(path) = rootless.filter(|_| !paths.iter().any(|path| self.names_project(path))) else {
            self.warn_of_unset_root(word, verb);
            return Vec::new();
        };
        let ending = known_end(path).split('/').filter(|part| !matches!(*part, "" | "." | ".."));
        let ending = ending.collect::<Vec<_>>().join("/");
        let glob =
            if known_end(path).starts_with('/') { format!("**/{}", as_glob(&ending)) } else { "**".into() };
        let declared = self.declared_matches(&glob, false);
        if !declared.is_empty() || self.collector.site.settled || self.is_left_to_watch(path) {
            return declared;
        }
        // Every download has an `install.sh`, so one in a folder that the guest has named is not the project's.
        let is_guests = path.starts_with(HOLE);
        let is_telling = !is_guests
            || intent == Intent::Source
            || ending.contains('/')
            || (ending.contains('.') && !USUAL_SCRIPTS.contains(&ending.as_str()));
        let mut found = match is_telling && !ending.is_empty() && glob != "**" {
            true => self.widened(&format!("{DEEP}/{ending}"), intent),
            false => Vec::new(),
        };
        found.retain(|target| target.found.entry != Some(Entry::Folder));
        if !found.is_empty() || (!is_guests && intent == Intent::Source) {
            self.cannot_place(path, verb);
        }
        found
    }

    /// `$LIB/log.sh` with no `LIB` is `/log.sh`, which is hardly meant.
    fn warn_of_unset_root(&mut self, word: &Value, verb: &str) {
        let usual = [
            "bin", "boot", "dev", "etc", "home", "lib", "mnt", "opt", "proc", "root", "run", "sbin", "srv",
            "tmp", "usr", "var",
        ];
        let rooted = |path: &str| {
            path.starts_with('/') && !usual.contains(&path.split('/').nth(1).unwrap_or_default())
        };
        if let Some(path) = word.known().filter(|path| rooted(path) && self.inside(path).is_none())
            && let Some((name, _)) =
                self.blamed.first().filter(|(name, leads_unset)| *leads_unset && name != "HOME")
        {
            let message = format!("`{name}` is not set, so this {verb} the guest's `{path}`");
            if self.is_first_blame() {
                self.collector
                    .unsure(message, "set the variable in `env`, or put `# tmpl: ignore` on the line above");
            }
        }
    }

    /// Whether no line has been warned of yet for the variable that the current command starts its path with.
    fn is_first_blame(&mut self) -> bool {
        let cause = format!("the root {}", self.blamed.first().map_or("", |(name, _)| name));
        !self.collector.site.settled && self.collector.is_first(&cause)
    }

    /// Says that the code named by `word` could be anywhere.
    fn cannot_place(&mut self, word: &str, verb: &str) {
        if !self.is_first_blame() {
            return;
        }
        let what = if known_start(word).is_empty() && word.len() == 1 {
            "this".into()
        } else {
            format!("`{}`", shown(word))
        };
        let message = format!("cannot tell where the file that {what} {verb} is: {}", self.blame());
        self.collector.unsure(
            message,
            "put `# shellcheck source=PATH`, `# tmpl: input GLOB` or `# tmpl: ignore` on the line above",
        );
    }

    /// Where a bare name may be found: in the folders of `PATH` that the project has a hand in, and `here`.
    pub fn on_path(&mut self, name: &Value, here: bool) -> Value {
        if name.texts().all(|name| name.contains('/') || name.starts_with(GAPS)) {
            return name.clone();
        }
        let path = self.value("PATH");
        name.flat_map(|name| {
            if name.contains('/') || name.starts_with(GAPS) {
                return vec![name.to_owned()];
            }
            let (mut found, mut misses) = (Vec::new(), false);
            for path in path.texts() {
                let mut candidates = path
                    .split(':')
                    .filter(|folder| !folder.starts_with(GAPS))
                    .map(|folder| joined(if folder.is_empty() { "." } else { folder }, name));
                let hit = candidates.find(|candidate| self.is_known_file(candidate));
                misses |= hit.is_none();
                found.extend(hit);
            }
            found.extend((here && misses).then(|| name.to_owned()));
            found
        })
    }

    fn is_known_file(&self, path: &str) -> bool {
        let in_project = |path: &str| {
            self.inside(path).is_some_and(|relative| match self.collector.probe(&relative) {
                Some(found) => found.entry != Some(Entry::Folder),
                None => has_gap(&relative) && !has_gap(basename(&relative)),
            })
        };
        self.absolute(path).iter().any(|path| {
            in_project(path)
                || self.guest.covering(&tidy(path)).any(|(change, rest)| {
                    let mut sources = change.copies.iter().chain(&change.links);
                    (rest.is_empty() && change.text.is_some())
                        || sources.any(|source| rest.is_empty() || in_project(&joined(source, rest)))
                })
        })
    }
}
