//! Reads a C compiler's command line.

use crate::glob::Rules;
use crate::languages::c::{self, Compilation, Header};
use crate::partial_text::{as_glob, has_gap, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::tree::{Entry, Role};

/// The options whose value may be attached or the next word. A longer one comes before any that it starts with.
const VALUED: [&str; 23] = [
    "-include",
    "-imacros",
    "-iquote",
    "-isystem",
    "-idirafter",
    "-isysroot",
    "--include-directory=",
    "--include=",
    "--sysroot=",
    "-framework",
    "-target",
    "-arch",
    "-MF",
    "-MT",
    "-MQ",
    "-I",
    "-D",
    "-U",
    "-L",
    "-l",
    "-o",
    "-x",
    "-F",
];

/// `cc`, `g++-14`, `aarch64-linux-gnu-gcc` and so on.
pub fn is_compiler(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
    let tool = name.rsplit('-').next().unwrap_or(name);
    matches!(
        tool,
        "cc" | "c++"
            | "gcc"
            | "g++"
            | "cpp"
            | "clang"
            | "clang++"
            | "tcc"
            | "nvcc"
            | "mpicc"
            | "mpicxx"
            | "emcc"
            | "icx"
    ) || matches!(name, "c" | "gcc-posix" | "g++-posix")
}

impl Tracer<'_> {
    pub(super) fn compile(&mut self, arguments: &[Field]) -> Flow {
        let mut compilation = Compilation { cwd: self.project_cwds(), ..Compilation::default() };
        let (mut after, mut libraries, mut library_folders) = (Vec::new(), Vec::new(), Vec::new());
        let (mut any_name, mut output) = (false, None);
        let mut words = self.with_response_files(arguments).into_iter();
        while let Some(word) = words.next() {
            let mut next = None;
            for text in word.value.texts() {
                let Some(option) = VALUED.into_iter().find(|option| text.starts_with(option)) else {
                    match text {
                        "-" => compilation.texts.extend(self.input_text().texts().map(String::from)),
                        _ if text.starts_with('-') || !(any_name || c::is_source(text)) => {
                            let targets = self.operand(&text.into());
                            self.follow_includes(&targets);
                        }
                        _ => self.source_file(&word, text, &mut compilation),
                    }
                    continue;
                };
                let value = match &text[option.len()..] {
                    "" => {
                        next.get_or_insert_with(|| words.next().map_or("".into(), |word| word.value)).clone()
                    }
                    attached => attached.into(),
                };
                match option {
                    "-I" | "--include-directory=" => compilation.user.extend(self.project_folders(&value)),
                    "-iquote" => compilation.quote.extend(self.project_folders(&value)),
                    "-isystem" => compilation.system.extend(self.project_folders(&value)),
                    "-idirafter" => after.extend(self.project_folders(&value)),
                    "-include" | "-imacros" | "--include=" => {
                        compilation.forced.extend(value.texts().map(String::from))
                    }
                    "-D" => {
                        let defines = value.texts().filter_map(|define| define.split_once('='));
                        compilation.defines.extend(
                            defines.filter_map(|(name, value)| Some((name.into(), Header::parse(value)?))),
                        );
                    }
                    "-L" => library_folders.extend(self.project_folders(&value)),
                    "-l" => libraries.extend(value.texts().map(String::from)),
                    "-x" => any_name = value.known() != Some("none"),
                    "-o" => output = Some(value),
                    "-MF" => self.create(&value),
                    "-isysroot" | "--sysroot=" | "-F" => _ = self.operand(&value),
                    _ => {}
                }
            }
        }
        for (name, folders) in
            [("CPATH", 0), ("C_INCLUDE_PATH", 1), ("CPLUS_INCLUDE_PATH", 1), ("OBJC_INCLUDE_PATH", 1)]
        {
            let found = self.project_folders(&self.value(name).or_empty().flat_map(|path| path.split(':')));
            [&mut compilation.user, &mut compilation.system][folders].extend(found);
            self.exports.remove(name);
        }
        compilation.system.extend(after);
        self.spend(64);
        c::follow(&mut self.collector, compilation);
        for (folder, name) in
            library_folders.iter().flat_map(|folder| libraries.iter().map(move |name| (folder, name)))
        {
            let file =
                name.strip_prefix(':').map_or_else(|| format!("lib{}.@(a|so|so.*)", as_glob(name)), as_glob);
            for library in self.collector.glob(&joined(&as_glob(folder), &file), Rules::WIDE) {
                self.collector.take(&library.found, Role::Data, "links");
            }
        }
        match output {
            Some(output) => self.write(&output, &Value::unknown(), false),
            None => self.create(&Value::any_of(["./a.out", "./\0.o"])),
        }
        self.opaque()
    }

    fn source_file(&mut self, word: &Field, text: &str, compilation: &mut Compilation) {
        let file = if word.value.single().is_some() { word.clone() } else { Field::many(text.into()) };
        let lookup = self.read(&file, Extent::Presence, "compiles");
        compilation.has_unseen_code |= lookup.targets.is_empty() && lookup.texts.is_empty();
        compilation.texts.extend(lookup.texts.iter().flat_map(|text| text.texts()).map(String::from));
        for target in lookup.targets {
            // Its includes are found beside the name that it is given by, even if that is a link.
            let spelt = self
                .absolute(&target.spelt)
                .first()
                .and_then(|path| self.inside(path))
                .filter(|path| !has_gap(path) && !target.copied);
            compilation.files.push(spelt.unwrap_or_else(|| target.found.path.into()));
        }
    }

    /// The project folders that a word may name, as paths from the root. Nothing is taken.
    fn project_folders(&mut self, word: &Value) -> Vec<String> {
        let targets = self
            .find(word, Intent::Folder)
            .targets
            .into_iter()
            .filter(|target| target.found.entry == Some(Entry::Folder));
        let spelling = |target: crate::shell::word_to_files::Target| {
            let spelt = self.absolute(&target.spelt).first().and_then(|path| self.inside(path));
            let spelt =
                spelt.filter(|path| !target.found.through.is_empty() && !has_gap(path) && !target.copied);
            spelt.unwrap_or_else(|| target.found.path.into())
        };
        targets.map(spelling).collect()
    }

    /// Puts the words of each `@FILE` and `-Wp,…` in its place.
    fn with_response_files(&mut self, arguments: &[Field]) -> Vec<Field> {
        let mut words = Vec::new();
        for argument in arguments {
            if let Some(file) = argument.text().strip_prefix('@').map(Field::new) {
                let lookup = self.read(&file, Extent::Presence, "reads");
                let text = self.contents(&lookup);
                words.extend(
                    text.texts().flat_map(|text| shlex::split(text).unwrap_or_default()).map(Field::new),
                );
            } else if let Some(list) =
                argument.text().strip_prefix("-Wp,").or_else(|| argument.text().strip_prefix("-Wl,"))
            {
                words.extend(
                    list.split(',')
                        .filter(|word| argument.text().starts_with("-Wp") || !self.is_run_path(list, word))
                        .map(Field::new),
                );
            } else {
                words.push(argument.clone());
            }
        }
        words
    }

    /// The linker only writes a run path down.
    fn is_run_path(&self, list: &str, word: &str) -> bool {
        list.contains("-rpath") && (word.contains('/') || word.starts_with('.'))
    }
}
