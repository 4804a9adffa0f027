//! From a word to the project files that it may name. A word with gaps is widened to a glob or a folder.

use super::Tracer;
use super::flow::Flow;
use super::value::Value;
use crate::glob::Rules;
use crate::input_collector::DECLARE;
use crate::partial_text::{
    COMPUTED, DEEP, GAPS, PICKED, UNKNOWN, UNTOLD, as_glob, basename, below, dirname, has_gap, joined,
    known_end, known_start, tidy,
};
use crate::pattern::Pattern;
use crate::tree::{Entry, ProjectPath, Resolved};

const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// The word may be no path at all.
    Operand,
    /// It names a file or a folder.
    Path,
    /// It is only entered or tested as a folder.
    Folder,
    Source,
    Run,
}

#[derive(Clone)]
pub struct Target {
    /// The guest's path, as the script spells it.
    pub spelt: String,
    pub found: Resolved,
    /// The glob that stands in for a name that is not known.
    pub guess: Option<String>,
    /// It is reached through a copy that the script made.
    pub copied: bool,
}

#[derive(Default)]
pub struct Lookup {
    pub targets: Vec<Target>,
    /// Paths in the project at which there is nothing.
    pub missing: Vec<ProjectPath>,
    /// What the script itself wrote there.
    pub texts: Vec<Value>,
    /// It may be a file that is not the project's.
    pub elsewhere: bool,
}

impl Tracer<'_> {
    pub fn names_project(&self, text: &str) -> bool {
        !self.mount.is_empty() && text.contains(self.mount)
    }

    /// The absolute paths that `text` may stand for. One that starts with a gap has no known root.
    pub fn absolute(&self, text: &str) -> Vec<String> {
        if text.starts_with('/') {
            vec![text.into()]
        } else {
            self.state.cwd.texts().map(|cwd| joined(cwd, text)).collect()
        }
    }

    /// The path from the root, if an absolute path leads into the project. It may still hold `..`.
    pub fn inside(&self, path: &str) -> Option<String> {
        let stays =
            |rest: &&str| !rest.contains("..") || ProjectPath::new(rest.trim_start_matches('/')).is_some();
        let rest = match below(path, self.mount).filter(stays) {
            Some(rest) => rest.trim_start_matches('/').into(),
            None if path.contains("/.") || path.contains("//") => below(&tidy(path), self.mount)?.into(),
            // A set of paths that was blurred, or the mount and something unknown.
            None if has_gap(path) && path.starts_with('/') => {
                let start = known_start(path);
                let blurred = self.mount.starts_with(start) && path[start.len()..].starts_with(DEEP);
                (blurred || start == self.mount)
                    .then(|| format!("{DEEP}{}", path[start.len()..].trim_start_matches(GAPS)))?
            }
            None => return None,
        };
        // A project that is mounted at `/` shares it with the guest's own folders.
        let first = || rest.split('/').next().and_then(|first| self.collector.probe(first));
        (!self.mount.is_empty() || (path.starts_with('/') && first().is_some())).then_some(rest)
    }

    /// The working directories that are in the project, as paths from the root.
    pub fn project_cwds(&self) -> Vec<String> {
        let inside = self.state.cwd.texts().filter_map(|cwd| self.inside(cwd));
        inside.map(|cwd| if cwd.is_empty() { ".".into() } else { cwd }).collect()
    }

    pub fn find(&mut self, word: &Value, intent: Intent) -> Lookup {
        let mut lookup = Lookup::default();
        for text in word.texts() {
            // What the guest names in the working directory is what a program has put there.
            let text = if text.strip_prefix("./") == Some(UNKNOWN) { UNKNOWN } else { text };
            let vague = text.starts_with(GAPS);
            lookup.elsewhere |= vague || text.is_empty();
            if text.is_empty() || text.len() > MAX_PATH || (vague && !self.may_be_relative(text, intent)) {
                continue;
            }
            for mut path in self.absolute(text) {
                // A computed name may lead through any folders below one of the project's.
                if text.starts_with(COMPUTED) && self.inside(&path).is_some() {
                    let at = path.len() - text.len();
                    path.replace_range(at..=at, &DEEP.to_string());
                }
                self.spend(1);
                if self.is_left_to_watch(text) || self.is_left_to_watch(&path) {
                    lookup.elsewhere = true;
                } else {
                    self.find_at(&path, text, intent, 0, &mut lookup);
                }
            }
        }
        lookup
    }

    /// Whether a watch will learn the file that `text` names, so that there is no need to guess.
    pub fn is_left_to_watch(&self, text: &str) -> bool {
        self.collector.request.watched && text.contains(COMPUTED)
    }

    /// Whether to try a word that starts with a gap in the working directory. Most such words are no paths.
    fn may_be_relative(&self, text: &str, intent: Intent) -> bool {
        let is_name = |part: &str| part.contains(|c: char| c.is_alphanumeric());
        let in_subfolder = || self.project_cwds().iter().any(|cwd| cwd != ".");
        match intent {
            _ if is_name(known_end(text)) => true,
            Intent::Operand => false,
            _ if text.starts_with(COMPUTED) => true,
            _ if is_name(text) => in_subfolder(),
            Intent::Run => false,
            _ => text.contains([UNTOLD, PICKED, DEEP]) && !text.contains('/') && in_subfolder(),
        }
    }

    pub(super) fn find_at(
        &mut self,
        path: &str,
        spelt: &str,
        intent: Intent,
        copies: usize,
        lookup: &mut Lookup,
    ) {
        let relative = self.inside(path);
        let key = if self.guest.len() == 0 { String::new() } else { tidy(path) };
        let replaced = self.guest.at(&key).is_some_and(|change| change.replaced);
        let copied = copies > 0;
        let relative = relative.filter(|_| !replaced || copied);
        let is_guests = relative.is_none();
        match relative {
            Some(relative) if has_gap(&relative) => {
                lookup.elsewhere = true;
                let found = self.widened(&relative, intent);
                lookup.targets.extend(found.into_iter().map(|target| Target { copied, ..target }));
            }
            Some(relative) => match self.collector.look(&relative) {
                Some(found) if found.entry.is_some() => {
                    lookup.targets.push(Target { spelt: spelt.into(), found, guess: None, copied });
                }
                Some(found) if !copied => lookup.missing.push(found.path),
                _ => lookup.elsewhere = true,
            },
            None => {}
        }
        let found = lookup.targets.len() + lookup.texts.len();
        self.find_origins(&key, spelt, intent, copies, lookup);
        let has_origin = lookup.targets.len() + lookup.texts.len() > found;
        lookup.elsewhere |= is_guests && !copied && !(has_origin && self.is_all_known(&key, intent));
    }

    /// What stands in for a path with gaps.
    pub(super) fn widened(&mut self, relative: &str, intent: Intent) -> Vec<Target> {
        let is_vague = |part: &str| !part.is_empty() && part.trim_matches(GAPS).is_empty();
        let (mut folder, mut whole_tail) = (relative, false);
        while is_vague(basename(folder)) {
            (folder, whole_tail) = (dirname(folder), true);
        }
        let is_code = matches!(intent, Intent::Source | Intent::Run);
        let whole_tail = whole_tail && intent != Intent::Folder;
        let below_folder = if folder == "." { "**".into() } else { format!("{}/**", as_glob(folder)) };
        let pattern = if whole_tail { below_folder } else { as_glob(relative) };
        let declared = self.declared_matches(&pattern, intent == Intent::Source && whole_tail);
        if !declared.is_empty() {
            return declared;
        }
        let because = format!("cannot tell which file this names: {}", self.blame());
        if whole_tail && tidy(folder) == "." {
            if basename(relative) != PICKED.to_string() {
                self.collector.take_everything(&because, DECLARE);
            }
            return Vec::new();
        }
        let listed = self.collector.listed;
        let mut found = self
            .collector
            .glob(&if whole_tail && !is_code { as_glob(folder) } else { pattern.clone() }, Rules::WIDE);
        self.spend(found.len() + (self.collector.listed - listed) / 4);
        let only_folders = intent == Intent::Folder && pattern.ends_with("**");
        found.retain(|found| !only_folders || found.found.entry == Some(Entry::Folder));
        found.retain(|found| !self.collector.withholds(&found.found.path));
        if whole_tail && found.iter().any(|found| !self.collector.has_whole(&found.found.path)) {
            let outcome = format!("all of `{}` is an input", as_glob(&tidy(folder)));
            if !self.collector.site.settled && self.collector.is_first(&outcome) {
                self.collector.unsure(format!("{because}, so {outcome}"), DECLARE);
            }
        }
        let target = |found: crate::glob::Match| Target {
            spelt: joined(self.mount, &found.spelt),
            found: found.found,
            guess: Some(pattern.clone()),
            copied: false,
        };
        found.into_iter().map(target).collect()
    }

    /// The files that a directive offers in place of a guess.
    pub(super) fn declared_matches(&self, glob: &str, with_source: bool) -> Vec<Target> {
        let source = self.declared.source.iter().flatten().filter(|_| with_source);
        let pattern = Pattern::new(&tidy(glob).replace("**/", "*"));
        let inputs = self.declared.inputs.iter().filter(|found| pattern.matches(found.path.as_str()));
        let target = |found: &Resolved| Target {
            spelt: joined(self.mount, found.path.as_str()),
            found: found.clone(),
            guess: None,
            copied: false,
        };
        source.chain(inputs).map(target).collect()
    }

    pub fn is_edited(&self, target: &Target) -> bool {
        self.guest.len() > 0
            && self.guest.any(&joined(self.mount, target.found.path.as_str()), |change| change.edited)
    }

    pub fn may_be_removed(&self, target: &Target) -> bool {
        self.guest.len() > 0
            && self.guest.any(&joined(self.mount, target.found.path.as_str()), |change| change.removed)
    }

    /// Why the current command's words are not known.
    pub fn blame(&self) -> String {
        let mut names: Vec<String> =
            self.blamed.iter().filter(|(_, unset)| !unset).map(|(name, _)| format!("`${name}`")).collect();
        names.dedup();
        match &names[..] {
            [] if self.state.cwd.texts().any(has_gap) => "the working directory is not known".into(),
            [] => "part of its name is not known".into(),
            [name] => format!("{name} is not known"),
            _ => format!("{} are not known", names[..names.len().min(3)].join(" and ")),
        }
    }

    /// Marks all that `run` takes as a guess, if `target` is one.
    pub fn following(&mut self, target: &Target, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let Some(pattern) = &target.guess else { return run(self) };
        let assumption = if pattern.contains("**") { "" } else { ", and is taken to hold no slash" };
        let outer = self.collector.begin_guess(pattern, &format!("{}{assumption}", self.blame()));
        let blamed = self.blamed.clone();
        let flow = self.doubtful(true, run);
        (self.collector.site.widened, self.blamed) = (outer, blamed);
        flow
    }
}
