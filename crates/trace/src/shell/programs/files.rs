//! Programs that copy, link, create or delete files. A copy is remembered, so that it leads to its origin.

use super::Options;
use crate::partial_text::{GAPS, basename, dirname, has_gap, joined, shown};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::{self, Count, Field};
use crate::shell::flow::Flow;
use crate::shell::truth::Truth;
use crate::shell::value::Value;
use crate::shell::word_to_files::{Intent, Lookup};
use crate::tree::Entry;

/// Where a copy or a link is put.
struct Destination {
    path: Value,
    /// Whether the path is a folder to put it in, and not its own new name.
    is_folder: Truth,
}

impl Destination {
    /// Splits the operands into sources and destination.
    fn of<'o>(options: &'o Options, folder_option: &str) -> Option<(&'o [Field], Self)> {
        if let Some(folder) = options.value(folder_option) {
            return Some((&options.operands, Self { path: folder.value.clone(), is_folder: Truth::Yes }));
        }
        let (last, sources) = options.operands.split_last()?;
        // If the last word may be absent or several, any of the words may be a source.
        let sources = if last.count == Count::One { sources } else { &options.operands };
        let several = fields::length(sources).is_some_and(|count| count > 1);
        let is_folder = match () {
            () if options.has("T no-target-directory") => Truth::No,
            () if several || last.value.texts().all(|path| path.ends_with('/') || path == ".") => Truth::Yes,
            () => Truth::Maybe,
        };
        Some((sources, Self { path: last.value.clone(), is_folder }))
    }

    /// The paths that `source` may end up at.
    fn paths(&self, source: &str) -> Value {
        self.path.flat_map(|path| {
            let inside = self.is_folder.possible().then(|| joined(path, basename(source)));
            inside.into_iter().chain((!self.is_folder).possible().then(|| path.to_owned()))
        })
    }
}

impl Tracer<'_> {
    pub(super) fn copy(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let valued = match name {
            "install" => "m o g t S mode owner group target-directory suffix",
            "rsync" => "e f T exclude include filter exclude-from include-from files-from chmod chown rsh",
            _ => "t S target-directory suffix",
        };
        let options = Options::parse(arguments, valued);
        if name == "install" && options.has("d directory") {
            options.operands.iter().for_each(|folder| self.fill(&folder.value));
            return self.opaque_status();
        }
        for list in options.values("exclude-from include-from").filter(|list| list.text() != "-") {
            self.read(list, Extent::Presence, "reads");
        }
        let folder_option = if name == "rsync" { "" } else { "t target-directory" };
        let Some((sources, mut destination)) = Destination::of(&options, folder_option) else {
            return self.opaque_status();
        };
        if let (Some(list), [base]) = (options.value("files-from"), sources) {
            let names = self.listed_names(list);
            if !names.texts().any(has_gap) {
                for name in names.texts() {
                    let source =
                        Field::many(base.value.map(|base| joined(base, name.trim_start_matches('/'))));
                    let lookup = self.read(&source, Extent::Contents, "copies");
                    let to = Destination {
                        path: destination.path.map(|path| joined(path, name.trim_start_matches('/'))),
                        is_folder: Truth::No,
                    };
                    self.remember_copies(false, &source, &lookup, &to);
                }
                return self.opaque_status();
            }
        }
        let known_flags =
            sources.iter().all(|source| !source.value.texts().any(|text| text.starts_with(GAPS)));
        let shallow =
            known_flags && (name == "install" || (name == "cp" && !options.has("r R a recursive archive")));
        self.settle(&mut destination);
        for source in sources {
            let lookup =
                self.read(source, if shallow { Extent::Presence } else { Extent::Contents }, "copies");
            self.remember_copies(name == "rsync", source, &lookup, &destination);
            if name == "mv" && (!lookup.targets.is_empty() || !lookup.texts.is_empty()) {
                self.change(&source.value, |change| change.edited = true);
            }
        }
        self.opaque_status()
    }

    /// A command that prints nothing, and may fail.
    pub fn opaque_status(&mut self) -> Flow {
        self.outcome(Truth::Maybe)
    }

    /// Finds out whether a destination in the project is a folder.
    fn settle(&mut self, destination: &mut Destination) {
        if destination.is_folder == Truth::Maybe && destination.path.known().is_some() {
            let lookup = self.find(&destination.path, Intent::Folder);
            if !lookup.elsewhere
                && !lookup.targets.is_empty()
                && lookup.targets.iter().all(|target| target.found.entry == Some(Entry::Folder))
            {
                destination.is_folder = Truth::Yes;
            }
        }
    }

    fn remember_copies(
        &mut self,
        slash_means_contents: bool,
        source: &Field,
        lookup: &Lookup,
        to: &Destination,
    ) {
        let place = |spelt: &str| {
            if slash_means_contents && spelt.ends_with('/') { to.path.clone() } else { to.paths(spelt) }
        };
        for spelt in source.value.texts() {
            let (paths, is_contents) = (place(spelt), basename(spelt) == "." || spelt.ends_with('/'));
            if is_contents {
                self.fill(&paths)
            } else {
                self.create(&paths)
            }
            let is_known = !lookup.targets.is_empty() || !lookup.texts.is_empty();
            if is_known && source.count == Count::One && source.value.single().and(to.path.single()).is_some()
            {
                self.note_placed(&paths);
            } else if !is_known && !is_contents {
                self.note_edit(&paths);
            }
            for text in &lookup.texts {
                self.change(&paths, |change| {
                    change.text = Some(change.text.as_ref().map_or(text.clone(), |old| old.union(text)))
                });
            }
        }
        for target in &lookup.targets {
            let origin = joined(self.mount, target.found.path.as_str());
            // A folder that stands for an unknown file in it may have given up any one of them.
            let paths = if target.guess.as_ref().is_some_and(|glob| glob.ends_with("**")) {
                to.path.clone()
            } else {
                place(&target.spelt)
            };
            // A file's copy is never `/usr/bin` itself.
            let is_folder = target.found.entry == Some(Entry::Folder);
            let is_system_folder =
                |path: &str| path.matches('/').count() == 1 && path.starts_with('/') || path.ends_with("bin");
            if let Some(paths) = paths.filter(|path| {
                is_folder
                    || to.is_folder == Truth::No
                    || !to.path.texts().any(|own| own == path)
                    || !is_system_folder(path)
                    || path.contains('.')
            }) {
                self.change(&paths, |change| {
                    change.copies.extend((change.copies.len() < 64).then(|| origin.clone()))
                });
            }
        }
    }

    pub(super) fn link(&mut self, arguments: &[Field]) -> Flow {
        let mut options = Options::parse(arguments, "t S target-directory suffix");
        if options.operands.len() == 1 && !options.has("t target-directory") {
            options.operands.push(Field::new("."));
        }
        if !options.has("s symbolic") {
            return self.copy("cp", arguments);
        }
        let Some((sources, mut destination)) = Destination::of(&options, "t target-directory") else {
            return self.opaque_status();
        };
        self.settle(&mut destination);
        for text in sources.iter().flat_map(|source| source.value.texts()) {
            let links = destination.paths(text);
            // A relative target is seen from the link, unless `-r` works that out.
            let from_link = |link: &str| {
                if options.has("r relative") || text.starts_with(GAPS) {
                    text.into()
                } else {
                    joined(dirname(link), text)
                }
            };
            let targets = self
                .read_if_there(&links.map(from_link), Intent::Operand, Extent::Contents, "links to")
                .targets;
            self.create(&links);
            if !targets.is_empty()
                && matches!(sources, [only] if only.value.single().and(destination.path.single()).is_some())
            {
                self.note_placed(&links);
            }
            for target in &targets {
                let origin = if target.copied {
                    self.absolute(&target.spelt)
                } else {
                    vec![joined(self.mount, target.found.path.as_str())]
                };
                self.change(&links, |change| {
                    change
                        .links
                        .extend(origin.iter().take(64_usize.saturating_sub(change.links.len())).cloned())
                });
            }
            if let Some(target) = targets.iter().find(|target| !target.copied)
                && self.lasts(&links)
                && !self.collector.site.settled
                && self.collector.is_first("a link that will dangle")
            {
                let message = format!(
                    "this link to `{}` will dangle, since the project is gone after the step",
                    shown(target.found.path.as_str())
                );
                self.collector.warn(message, "copy the file, and link to the copy if need be");
            }
        }
        self.opaque_status()
    }

    pub(super) fn remove(&mut self, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "");
        for operand in &options.operands {
            if !options.has("f force") {
                self.read(operand, Extent::Presence, "removes");
            }
            let paths = operand.value.flat_map(|text| {
                if text.starts_with(GAPS) || text.is_empty() { Vec::new() } else { self.absolute(text) }
            });
            if let Some(paths) = paths.filter(|path| self.inside(path).is_some()) {
                self.change(&paths, |change| change.removed = true);
            }
        }
        self.opaque_status()
    }

    pub(super) fn change_mode(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "reference");
        // A mode such as `-x` looks like an option.
        let mode_is_option = options.has("reference") || (name == "chmod" && options.has("x w r X s t"));
        for file in
            options.operands.iter().skip(usize::from(!mode_is_option)).chain(options.value("reference"))
        {
            let lookup = self.read(file, Extent::Presence, "changes");
            if name == "chmod" && !lookup.targets.is_empty() {
                self.change(&file.value, |change| change.mode_changed = true);
            }
        }
        self.opaque_status()
    }

    pub(super) fn make_file(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let options = Options::parse(arguments, "m d r t s mode date reference size");
        for reference in options.values("r reference") {
            self.read(reference, Extent::Presence, "reads");
        }
        for operand in &options.operands {
            let lookup = self.read_if_there(&operand.value, Intent::Folder, Extent::Presence, "touches");
            if lookup.targets.is_empty() || name == "truncate" {
                self.create(&operand.value);
            }
        }
        self.opaque_status()
    }

    pub(super) fn tee(&mut self, arguments: &[Field]) -> Flow {
        let (options, text) = (Options::parse(arguments, ""), self.input_text());
        options.operands.iter().for_each(|file| self.write(&file.value, &text, options.has("a append")));
        self.print(&text);
        self.opaque_status()
    }

    pub(super) fn dd(&mut self, arguments: &[Field]) -> Flow {
        for text in arguments.iter().flat_map(|argument| argument.value.texts()) {
            match text.split_once('=') {
                Some(("if", file)) => {
                    _ = self.read_if_there(&file.into(), Intent::Path, Extent::Presence, "reads")
                }
                Some(("of", file)) => self.write(&file.into(), &Value::unknown(), true),
                _ => {}
            }
        }
        self.opaque()
    }
}
