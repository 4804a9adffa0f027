//! Build tools. Their files are in languages of their own, so each takes the whole folder that it works in.

use super::Options;
use crate::input_collector::DECLARE;
use crate::languages::{ancestor_configs, build_files};
use crate::partial_text::{dirname, joined};
use crate::shell::Tracer;
use crate::shell::access::Extent;
use crate::shell::fields::Field;
use crate::shell::flow::Flow;
use crate::shell::value::Value;
use crate::shell::word_to_files::Intent;
use crate::tree::Entry;

/// The tools that look for their build file in the folders above too.
const CLIMBERS: &str = "cargo go npm yarn pnpm uv poetry pdm hatch bundle rake just";

struct Builder {
    /// The options that name the folder, and those that name a file whose folder it is.
    folder: &'static str,
    file: &'static str,
    /// The other options with a value, which is never read.
    outputs: &'static str,
    /// A working directory is built only if it has one of these. With none listed, it never is.
    markers: &'static str,
}

fn builder(name: &str) -> Option<Builder> {
    let (folder, file, outputs, markers) = match name
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
    {
        "make" | "gmake" | "bmake" => ("C directory", "f file makefile", "", "Makefile makefile GNUmakefile"),
        "ninja" => ("C", "f", "", "build.ninja"),
        "just" => ("d working-directory", "f justfile", "", "justfile Justfile"),
        "cmake" => ("S", "", "B G build install prefix target config", "CMakeLists.txt"),
        "meson" => ("C", "", "prefix", "meson.build"),
        "scons" => ("C", "f", "", "SConstruct"),
        "bazel" | "bazelisk" => ("", "", "", "WORKSPACE MODULE.bazel BUILD BUILD.bazel"),
        "autoreconf" | "autoconf" | "automake" => ("", "", "", "configure.ac"),
        "dpkg-buildpackage" | "debuild" => ("", "", "", "debian"),
        "cargo" => ("C path", "manifest-path", "root target-dir target p package bin", "Cargo.toml"),
        "go" => ("C", "", "o", "go.mod"),
        "npm" | "npx" | "yarn" | "pnpm" => ("C prefix cwd dir", "", "", "package.json"),
        "mvn" | "mvnw" => ("", "f file", "", "pom.xml"),
        "gradle" | "gradlew" => {
            ("p project-dir", "b", "", "build.gradle build.gradle.kts settings.gradle settings.gradle.kts")
        }
        "bundle" | "rake" => ("", "gemfile", "path", "Gemfile Rakefile"),
        "composer" => ("d working-dir", "", "", "composer.json"),
        "uv" | "poetry" | "pdm" | "hatch" | "tox" | "pytest" | "build" => {
            ("C directory project", "", "", "pyproject.toml setup.py")
        }
        "pip" | "pipx" => ("", "", "t d w target prefix root dest wheel-dir", ""),
        "ansible-playbook" => ("", "", "", ""),
        _ => return None,
    };
    Some(Builder { folder, file, outputs, markers })
}

pub fn is_builder(name: &str) -> bool {
    name != "build" && builder(name).is_some()
}

impl Tracer<'_> {
    pub(super) fn build(&mut self, name: &str, arguments: &[Field]) -> Flow {
        let Some(builder) = builder(name) else { return self.unknown_program(name, arguments) };
        let options = Options::parse(
            arguments,
            &[builder.folder, builder.file, builder.outputs, "r requirement"].join(" "),
        );
        self.in_process(|tracer| {
            for folder in options.values(builder.folder) {
                tracer.enter_folder(&folder.value, false);
                tracer.search_upward(name);
            }
            let named = options.has(builder.folder) || options.has(builder.file);
            if named || works_here(name, &options) {
                tracer.build_folder(name, &".".into(), (!named).then_some(builder.markers));
            }
            for file in options.values(builder.file) {
                tracer.read(file, Extent::Presence, "builds");
                tracer.build_folder(name, &file.value.map(dirname), None);
            }
            options.values(builder.outputs).for_each(|output| tracer.fill(&output.value));
            options.values("r requirement").for_each(|list| tracer.requirements(list, 8));
            let known = [builder.folder, builder.file, builder.outputs, "r requirement"].join(" ");
            for word in options.other_values(&known).chain(&options.operands) {
                tracer.builder_operand(name, &word.value);
            }
            if matches!(name, "uv" | "poetry" | "pdm" | "bundle")
                && let Some(at) = arguments.iter().position(|word| matches!(word.text(), "run" | "exec"))
            {
                let command = Options::leading(&arguments[at + 1..], "with python p").operands;
                let is_script = command.first().is_some_and(|first| first.text().ends_with(".py"));
                tracer.perhaps(|tracer| {
                    if is_script { tracer.interpret("python", &command) } else { tracer.program(&command) }
                });
            }
            tracer.hand_over(name);
            if name == "ansible-playbook" {
                tracer.take_unasked(name, arguments);
            }
            tracer.opaque()
        })
    }

    /// Takes the settings that `program` finds in the working directory and above it.
    pub(super) fn search_upward(&mut self, program: &str) {
        if !ancestor_configs::searches(program) {
            return;
        }
        for target in self.find(&".".into(), Intent::Folder).targets.iter().filter(|target| !target.copied) {
            ancestor_configs::take_settings(&mut self.collector, program, &target.found.path);
        }
    }

    /// Most operands are targets or packages. A path is a file to read or another folder to build.
    fn builder_operand(&mut self, tool: &str, word: &Value) {
        let is_path = |text: &str| text.contains(['/', '.']) || matches!(tool, "cmake" | "meson");
        let Some(paths) = word.filter(is_path) else { return };
        let paths = paths.map(|path| path.trim_end_matches("/...").split('[').next().unwrap_or(path));
        for target in self.operand(&paths) {
            let path = joined(self.mount, target.found.path.as_str());
            let in_folder = tool == "ansible-playbook" || (tool == "go" && path.ends_with(".go"));
            match target.found.entry {
                Some(Entry::Folder) => self.build_folder(tool, &path.into(), None),
                _ if in_folder => self.build_folder(tool, &dirname(&path).into(), None),
                _ => {}
            }
        }
    }

    /// With `markers`, the folder counts only if it or one above it holds one of those files.
    fn build_folder(&mut self, tool: &str, folder: &Value, markers: Option<&str>) {
        for mut target in self.find(folder, Intent::Folder).targets {
            let climbs = CLIMBERS.split(' ').any(|it| it == tool);
            let is_named = markers.is_none();
            // A named folder may lie inside the package too, as in `go build ./cmd/tool`.
            let own = || builder(tool).map(|it| it.markers).filter(|_| tool == "go" && !target.copied);
            if let Some(markers) = markers.or_else(own) {
                let is_marked = |folder: &crate::tree::ProjectPath| {
                    markers.split(' ').any(|marker| {
                        !marker.is_empty() && self.collector.probe(folder.child(marker).as_str()).is_some()
                    })
                };
                let upwards = if climbs { usize::MAX } else { 1 };
                let top = target.found.path.ancestors().take(upwards).find(is_marked);
                let is_made = !target.found.path.is_root() && tool.ends_with("make") && tool != "cmake";
                let Some(top) = top.or((is_made || is_named).then(|| target.found.path.clone())) else {
                    continue;
                };
                target.found.path = top;
            }
            if target.found.entry != Some(Entry::Folder)
                || !self.built.insert((target.found.path.clone(), self.collector.is_quiet()))
            {
                continue;
            }
            self.following(&target, |tracer| {
                if !target.copied && !target.found.path.is_root() {
                    ancestor_configs::take_surroundings(&mut tracer.collector, tool, &target.found.path);
                }
                match target.found.path.is_root() {
                    true if target.copied => {}
                    true => tracer
                        .collector
                        .take_everything(&format!("`{tool}` works in the project's root"), DECLARE),
                    false => build_files::follow(&mut tracer.collector, &target.found, tool),
                }
                Flow::default()
            });
        }
        self.fill(folder);
    }

    /// pip's lists can name further lists and folders.
    fn requirements(&mut self, list: &Field, depth: usize) {
        let lookup = self.read(list, Extent::Presence, "reads");
        for target in
            lookup.targets.iter().filter(|target| depth > 0 && target.found.entry != Some(Entry::Folder))
        {
            let Some(bytes) = self.collector.checked(self.collector.tree.read(&target.found.path)) else {
                continue;
            };
            for line in String::from_utf8_lossy(&bytes).lines() {
                self.spend(1);
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    _ if self.stopped() => return,
                    ["-r" | "-c" | "--requirement" | "--constraint", name, ..] if !name.contains("://") => {
                        self.requirements(
                            &Field::many(joined(dirname(&target.spelt), name).into()),
                            depth - 1,
                        );
                    }
                    ["-e", path, ..] | [path, ..] if path.starts_with(['.', '/']) => {
                        self.builder_operand("pip", &path.into())
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Whether the tool is asked to work on the current folder, and not to fetch or report something.
fn works_here(name: &str, options: &Options) -> bool {
    let words: Vec<&str> = options.operands.iter().map(Field::text).collect();
    if options.has("version help") || (options.has("v V") && words.is_empty() && !name.ends_with("make")) {
        return false;
    }
    match (name, &words[..]) {
        ("npm" | "yarn" | "pnpm" | "composer", [first, ..])
            if matches!(*first, "global" | "config" | "cache" | "view" | "root") =>
        {
            false
        }
        ("npm" | "yarn" | "pnpm", _) => !options.has("g global"),
        ("cargo", ["install" | "binstall" | "search", ..])
        | ("go", ["env" | "version", ..])
        | ("uv", ["tool" | "python" | "venv" | "pip", ..]) => false,
        ("go", ["install", package, ..]) => !package.contains('@'),
        ("cmake", words) => words.is_empty() && !options.has("E build install"),
        _ => true,
    }
}
