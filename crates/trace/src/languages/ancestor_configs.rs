//! What a tool finds by searching the folders above the one that it works in: its settings, its version
//! and its workspace. A build that lacked them would succeed, and differ from one in the checkout.

use std::collections::BTreeSet;

use super::{build_files, scan};
use crate::glob::Rules;
use crate::input_collector::InputCollector;
use crate::partial_text::joined;
use crate::tree::{Entry, ProjectPath, Resolved};

/// Each list has spaces between its names.
struct Toolchain {
    programs: &'static str,
    /// What marks a folder as a package of this kind.
    manifests: &'static str,
    files: &'static str,
    /// Files whose values may be paths, such as that of vendored sources.
    settings: &'static str,
    workspaces: &'static [Workspace],
}

/// A file that names packages which are built together.
struct Workspace {
    file: &'static str,
    /// A text without which the file is no workspace's.
    sign: &'static str,
    beside: &'static str,
}

const VERSION_MANAGERS: &str = ".tool-versions mise.toml .mise.toml";

const fn versions(programs: &'static str, manifests: &'static str, files: &'static str) -> Toolchain {
    Toolchain { programs, manifests, files, settings: "", workspaces: &[] }
}

const TOOLCHAINS: &[Toolchain] = &[
    versions("asdf mise", "", ""),
    versions("cargo rustc rustup", "Cargo.toml", "rust-toolchain rust-toolchain.toml"),
    versions("go", "go.mod", ".go-version"),
    versions("node npm npx yarn pnpm corepack nvm fnm", "package.json", ".nvmrc .node-version"),
    versions("python pip pyenv uv poetry pdm hatch tox pytest", "pyproject.toml setup.py", ".python-version"),
    versions("ruby gem rbenv bundle rake", "Gemfile", ".ruby-version"),
    versions("pytest", "", "conftest.py pytest.ini .pytest.ini pyproject.toml tox.ini setup.cfg"),
    versions("bazel bazelisk", "", "MODULE.bazel MODULE.bazel.lock WORKSPACE .bazelrc .bazelversion"),
    Toolchain {
        settings: ".cargo/config.toml .cargo/config",
        workspaces: &[Workspace { file: "Cargo.toml", sign: "[workspace", beside: "Cargo.lock" }],
        ..versions("cargo", "Cargo.toml", "")
    },
    Toolchain {
        workspaces: &[Workspace { file: "go.work", sign: "", beside: "go.work.sum vendor" }],
        ..versions("go", "go.mod", "")
    },
    Toolchain {
        settings: ".npmrc .yarnrc .yarnrc.yml",
        workspaces: &[
            Workspace {
                file: "package.json",
                sign: "\"workspaces\"",
                beside: "package-lock.json npm-shrinkwrap.json yarn.lock .yarn/patches",
            },
            Workspace {
                file: "pnpm-workspace.yaml",
                sign: "",
                beside: "package.json pnpm-lock.yaml .pnpmfile.cjs",
            },
        ],
        ..versions("npm npx yarn pnpm", "package.json", "")
    },
    Toolchain {
        settings: "uv.toml",
        workspaces: &[Workspace { file: "pyproject.toml", sign: "[tool.uv", beside: "uv.lock" }],
        ..versions("uv", "pyproject.toml", "")
    },
    Toolchain {
        workspaces: &[Workspace { file: "pom.xml", sign: "", beside: "" }],
        ..versions("mvn mvnw", "pom.xml", ".mvn .java-version")
    },
    Toolchain {
        workspaces: &[
            Workspace { file: "settings.gradle", sign: "", beside: GRADLE },
            Workspace { file: "settings.gradle.kts", sign: "", beside: GRADLE },
        ],
        ..versions("gradle gradlew", "build.gradle build.gradle.kts", ".java-version")
    },
];

const GRADLE: &str = "build.gradle build.gradle.kts gradle.properties gradle buildSrc";

impl Toolchain {
    fn has(&self, program: &str) -> bool {
        let name = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        self.programs.split(' ').any(|it| it == name)
    }

    fn marks(&self, collector: &InputCollector, folder: &ProjectPath) -> bool {
        self.manifests.split_whitespace().any(|name| collector.probe(folder.child(name).as_str()).is_some())
    }
}

pub fn searches(program: &str) -> bool {
    TOOLCHAINS.iter().any(|toolchain| toolchain.has(program))
}

/// For a program that is started in `folder`, whatever it is asked to do.
pub fn take_settings(collector: &mut InputCollector, program: &str, folder: &ProjectPath) {
    for toolchain in TOOLCHAINS.iter().filter(|toolchain| toolchain.has(program)) {
        Search { collector, program, toolchain, start: folder }.run(false);
    }
}

/// For a `package` that is built. A makefile or the like may call the tool of any manifest that is there.
pub fn take_surroundings(collector: &mut InputCollector, program: &str, package: &ProjectPath) {
    for toolchain in TOOLCHAINS {
        if toolchain.has(program) || (!searches(program) && toolchain.marks(collector, package)) {
            Search { collector, program, toolchain, start: package }.run(true);
        }
    }
}

struct Search<'s, 'a> {
    collector: &'s mut InputCollector<'a>,
    program: &'s str,
    toolchain: &'s Toolchain,
    start: &'s ProjectPath,
}

impl Search<'_, '_> {
    fn run(mut self, builds: bool) {
        let Toolchain { files, settings, workspaces, .. } = *self.toolchain;
        // As a guess, so that a private `.npmrc` with a token in it stays behind.
        let because = format!("`{}` searches the folders above its own", self.program);
        let outer = self.collector.begin_guess(self.start.as_str(), &because);
        for folder in self.start.ancestors() {
            self.take_all(&folder, files);
            self.take_all(&folder, VERSION_MANAGERS);
            for file in self.take_all(&folder, settings) {
                let text = self.text(&file);
                for named in self.named_in(&text, &folder) {
                    self.collector.take_whole(&named, "reads");
                }
            }
        }
        for workspace in workspaces.iter().filter(|_| builds) {
            // The nearest one counts.
            self.start.ancestors().any(|folder| self.take_workspace(workspace, &folder));
        }
        self.collector.site.widened = outer;
    }

    /// Returns whether `folder` is the root of one.
    fn take_workspace(&mut self, workspace: &Workspace, folder: &ProjectPath) -> bool {
        let Some(file) = self.find(folder, workspace.file) else { return false };
        let mut text = self.text(&file);
        if !text.contains(workspace.sign) {
            return false;
        }
        if folder == self.start {
            // Maven's modules nest.
            return workspace.file != "pom.xml";
        }
        self.collector.take_whole(&file, "reads");
        self.take_all(folder, workspace.beside);
        if text.contains("[package]") || text.contains("[build-system]") {
            self.take_all(folder, "src build.rs");
        }
        if workspace.file.starts_with("settings.gradle") {
            text = text.replace(':', "/");
        }
        let mut named = self.named_in(&text, folder);
        named.retain(|it| it.entry != Some(Entry::Folder) || self.toolchain.marks(self.collector, &it.path));
        // All are taken first, so that one member's path to another draws no warning.
        named.extend(self.collector.probe(self.start.as_str()));
        named.iter().for_each(|found| self.collector.take_whole(found, "reads"));
        for member in named.iter().filter(|it| it.entry == Some(Entry::Folder) && it.path != *self.start) {
            build_files::follow(self.collector, member, self.program);
        }
        workspace.file != "pom.xml"
    }

    fn take_all(&mut self, folder: &ProjectPath, names: &str) -> Vec<Resolved> {
        let found: Vec<_> = names.split_whitespace().filter_map(|name| self.find(folder, name)).collect();
        found.iter().for_each(|found| self.collector.take_whole(found, "reads"));
        found
    }

    /// What git ignores is one user's own, and no part of the project.
    fn find(&mut self, folder: &ProjectPath, name: &str) -> Option<Resolved> {
        let found = self.collector.probe(&joined(folder.as_str(), name))?;
        let stays = self.collector.leaves_out(&found.path, &ProjectPath::root())
            || self.collector.withholds(&found.path);
        (!stays).then_some(found)
    }

    fn text(&self, file: &Resolved) -> String {
        let is_file = matches!(file.entry, Some(Entry::File { .. }));
        let text =
            is_file.then(|| self.collector.checked(scan(self.collector.tree, &file.path, str::to_owned)));
        text.flatten().unwrap_or_default()
    }

    /// What the words of a file in `folder` name from there, other than the folders above the tool.
    fn named_in(&mut self, text: &str, folder: &ProjectPath) -> Vec<Resolved> {
        let says_nothing = |line: &&str| line.starts_with(['#', ';']) || line.starts_with("target-dir");
        let is_header = |line: &&str| line.starts_with('[') && !line.contains(['"', '\'']);
        let lines = text.lines().map(str::trim).filter(|line| !says_nothing(line) && !is_header(line));
        let words =
            lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'=:,()<>[]{}".contains(c)));
        // A wildcard alone is a version more often than a folder.
        let is_name =
            |word: &&str| word.len() < 256 && (word.contains(char::is_alphanumeric) || word.contains("/*"));
        let mut named = Vec::new();
        for word in words.filter(is_name).map(|word| word.trim_matches('/')).collect::<BTreeSet<_>>() {
            if !word.contains('*') {
                named.extend(self.find(folder, word));
            } else if let Some(glob) = ProjectPath::new(&joined(folder.as_str(), word)) {
                let found = self.collector.glob(glob.as_str(), Rules::WIDE).into_iter().map(|it| it.found);
                named.extend(found.filter(|found| found.entry == Some(Entry::Folder)));
            }
        }
        named.retain(|found| self.start.below(&found.path).is_none());
        named
    }
}
