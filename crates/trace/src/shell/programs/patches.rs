//! `patch` and `git apply`, which open the files that a patch names.

use super::Options;
use crate::partial_text::joined;
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{Count, Field};
use crate::shell::flow::Flow;
use crate::shell::state::Stream;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Target};
use crate::tree::{Entry, TEXT_LIMIT};

/// The paths in a patch's headers.
fn patched_paths(patch: &str) -> impl Iterator<Item = &str> {
    let headers = ["--- ", "+++ ", "*** ", "Index: ", "rename from ", "copy from ", "diff --git "];
    let paths =
        patch.lines().filter_map(move |line| headers.iter().find_map(|header| line.strip_prefix(header)));
    paths
        .flat_map(|rest| [rest.split('\t').next(), rest.split(' ').next()])
        .flatten()
        .map(|path| path.trim_matches('"'))
}

impl Tracer<'_> {
    pub(super) fn patch(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "p i d o r B F z V strip input directory output");
        self.in_process(|tracer| {
            options.values("d directory").for_each(|folder| _ = tracer.enter_folder(&folder.value, false));
            let mut patches: Vec<Field> = options.values("i input").cloned().collect();
            if let Some((file, rest)) = options.operands.split_first() {
                tracer.read_if_there(&file.value, Intent::Operand, Extent::Presence, "patches");
                tracer.change(&file.value, |change| change.edited = true);
                patches.extend_from_slice(rest);
            }
            tracer.apply_patches(&patches, &".".into());
            options.values("o output").for_each(|file| tracer.create(&file.value));
            tracer.opaque()
        })
    }

    /// Applies patch files, or else the standard input, to what is in `folder`.
    pub(super) fn apply_patches(&mut self, files: &[Field], folder: &Value) {
        let mut targets = Vec::new();
        for file in files.iter().filter(|file| file.text() != "-") {
            targets.extend(
                self.read(&file.clone().at_least(Count::Optional), Extent::Presence, "applies").targets,
            );
        }
        match self.state.inputs.get(&0).cloned() {
            Some(Stream::File(path)) => targets.extend(self.find(&path, Intent::Path).targets),
            Some(_) if targets.is_empty() => {
                self.input_text().texts().for_each(|text| self.take_patched(text, folder))
            }
            _ => {}
        }
        self.take_patched_by(&targets, folder);
    }

    pub(super) fn take_patched_by(&mut self, patches: &[Target], folder: &Value) {
        let tree = self.collector.tree;
        for patch in patches.iter().filter(|patch| patch.found.entry != Some(Entry::Folder)) {
            if let Some(bytes) = self.collector.checked(tree.head(&patch.found.path, TEXT_LIMIT)) {
                self.spend(bytes.len() / 1024);
                self.take_patched(&String::from_utf8_lossy(&bytes), folder);
            }
        }
    }

    /// How much of each path is stripped depends on options and on what exists, so every tail of it is tried.
    /// That is a guess, which a watch makes needless.
    fn take_patched(&mut self, patch: &str, folder: &Value) {
        for path in patched_paths(patch).filter(|path| *path != "/dev/null") {
            let tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]).take(4).chain([path]);
            let tails = Value::any_of(tails.filter(|tail| !tail.is_empty()));
            let paths = folder.flat_map(|folder| tails.texts().map(move |tail| joined(folder, tail)));
            for target in self.find(&paths, Intent::Operand).targets {
                if target.found.entry == Some(Entry::Folder) || self.stopped() {
                    continue;
                }
                self.change(&target.spelt.as_str().into(), |change| change.edited = true);
                if !self.collector.request.watched {
                    self.collector.guessing(target.found.path.as_str(), "a patch names it", |collector| {
                        collector.take_whole(&target.found, "patches")
                    });
                }
            }
        }
    }
}
