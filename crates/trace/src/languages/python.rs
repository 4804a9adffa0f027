//! Follows a Python program through its imports of project files.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use super::Language;
use super::literals::{Started, take_guess};
use super::python_scan::{Import, Module, scan};
use crate::glob::Rules;
use crate::input_collector::{InputCollector, Site};
use crate::partial_text::{dirname, joined};
use crate::pattern::escaped;
use crate::tree::{Entry, ProjectPath, Resolved, Role};

pub enum Program<'p> {
    /// A script, or a folder with a `__main__.py`.
    File(&'p Resolved),
    /// `-m`
    Module(&'p str),
    /// `-c`, or standard input.
    Text(&'p str),
}

struct Follower<'l, 'a> {
    collector: &'l mut InputCollector<'a>,
    /// The part of `sys.path` that is in the project.
    roots: Vec<String>,
    cwd: &'l [String],
    seen: HashSet<ProjectPath>,
    /// Each module so far, with its site and its folder. The program's own text has no folder.
    modules: Vec<(Site, Option<String>, Arc<Module>)>,
    queue: VecDeque<usize>,
    /// By the index of the module that starts them.
    started: BTreeMap<usize, Vec<(Site, Started)>>,
}

/// `cwd` and `python_path` hold paths from the root.
pub fn follow(
    collector: &mut InputCollector,
    program: Program,
    cwd: &[String],
    python_path: &[String],
) -> Vec<(Site, Started)> {
    let site = collector.site.clone();
    let mut roots = match program {
        Program::File(found) if found.entry == Some(Entry::Folder) => vec![found.path.to_string()],
        Program::File(found) => vec![dirname(found.path.as_str()).into()],
        _ => cwd.to_vec(),
    };
    roots.extend_from_slice(python_path);
    let mut follower = Follower {
        collector,
        roots,
        cwd,
        seen: HashSet::new(),
        modules: Vec::new(),
        queue: VecDeque::new(),
        started: BTreeMap::new(),
    };
    let import = |module: &str, names| Import {
        line: site.line,
        level: 0,
        module: module.into(),
        names,
        computed: false,
    };
    match program {
        Program::File(found) if found.entry == Some(Entry::Folder) => {
            follower.import(None, &import("__main__", Vec::new()))
        }
        Program::File(found) => follower.open(found, "runs"),
        Program::Module(name) => follower.import(None, &import(name, vec!["__main__".into()])),
        Program::Text(text) => follower.add(site.clone(), None, Arc::new(scan(text))),
    }
    while let Some(index) = follower.queue.pop_front() {
        follower.visit(index);
    }
    follower.collector.site = site;
    follower.started.into_values().flatten().collect()
}

impl Follower<'_, '_> {
    fn open(&mut self, found: &Resolved, verb: &'static str) {
        self.collector.take(found, if verb == "runs" { Role::Data } else { Role::Sourced }, verb);
        let (tree, path) = (self.collector.tree, &found.path);
        if self.seen.insert(path.clone())
            && let Some(module) = self.collector.checked(tree.derive(path, || super::scan(tree, path, scan)))
        {
            self.collector.mention_variables_in(path);
            let outer = self.collector.enter(path.as_str(), verb, path.as_str());
            let site = std::mem::replace(&mut self.collector.site, outer);
            self.add(site, Some(dirname(path.as_str()).into()), module);
        }
    }

    fn add(&mut self, site: Site, folder: Option<String>, module: Arc<Module>) {
        self.queue.push_back(self.modules.len());
        self.modules.push((site, folder, module));
    }

    fn visit(&mut self, index: usize) {
        let (site, folder, module) = self.modules[index].clone();
        let go_to = |collector: &mut InputCollector, line| {
            collector.site = site.clone();
            collector.site.line = if folder.is_some() { line } else { site.line };
        };
        let own = folder.as_deref().and_then(ProjectPath::new);
        let above: Vec<String> = own.iter().flat_map(ProjectPath::ancestors).map(String::from).collect();
        let bases: Vec<String> = above.iter().chain(self.cwd).cloned().collect();
        let known_roots = self.roots.len();
        if module.changes_path {
            self.add_roots(bases.iter().cloned());
        }
        let (mut started, runs) = (Vec::new(), module.literals.iter().any(|literals| literals.runs));
        for literals in &module.literals {
            go_to(self.collector, literals.line);
            literals.take_mentions(self.collector);
            literals.take_matches(self.collector, &bases, self.cwd);
            started.extend(literals.commands(&self.collector.site, false, runs));
            for found in literals.named(self.collector, &bases, &[""]) {
                if module.changes_path && self.holds_modules(&found) {
                    self.add_roots([found.path.into()]);
                } else if !take_guess(self.collector, &found, literals.names_folders()) {
                } else if runs && Language::of_extension(found.path.as_str()) == Some(Language::Bash) {
                    started.push((self.collector.site.clone(), Started::Script(found)));
                } else if found.path.name().ends_with(".py") {
                    let outer = self.collector.begin_guess(found.path.as_str(), "a string names it");
                    self.add_roots([dirname(found.path.as_str()).into()]);
                    self.open(&found, "runs");
                    self.collector.site.widened = outer;
                }
            }
        }
        self.started.insert(index, started);
        // The path is shared, so what one module adds to it serves those that were already looked at.
        if self.roots.len() > known_roots {
            self.queue = (0..self.modules.len()).filter(|&other| other != index).collect();
        }
        for import in &module.imports {
            go_to(self.collector, import.line);
            self.import(folder.as_deref(), import);
        }
    }

    fn holds_modules(&self, found: &Resolved) -> bool {
        let names = (found.entry == Some(Entry::Folder))
            .then(|| self.collector.tree.list(&found.path).ok())
            .flatten();
        let is_package =
            |name: &str| self.collector.probe(&format!("{}/{name}/__init__.py", found.path)).is_some();
        names.is_some_and(|names| names.iter().any(|name| name.ends_with(".py") || is_package(name)))
    }

    fn add_roots(&mut self, roots: impl IntoIterator<Item = String>) {
        for root in roots {
            if !self.roots.contains(&root) {
                self.roots.push(root);
            }
        }
    }

    fn import(&mut self, folder: Option<&str>, import: &Import) {
        let mut packages = match (import.level, folder) {
            (0, _) => self.roots.clone(),
            (level, Some(folder)) => vec![joined(folder, &"../".repeat(level - 1))],
            (_, None) => return,
        };
        if import.level > 0 {
            self.load(&packages, "__init__");
        }
        for name in import.module.split('.').filter(|name| !name.is_empty()) {
            packages = self.load(&packages, name);
        }
        for name in &import.names {
            self.load(&packages, name);
        }
        if import.computed && !packages.is_empty() && !self.collector.request.watched {
            let because = "a module's name is computed";
            let hint = "every module that it may be is taken; `exclude` drops any that is not needed";
            self.collector.unsure(format!("cannot tell what is imported: {because}"), hint);
            self.widen(&packages, "**/*.py", because);
        } else if import.names.iter().any(|name| name == "*") {
            self.widen(&packages, "*.py", "`import *` may load any module of the package");
        }
    }

    /// Takes the module `name` from the first of `folders` that has it, and returns where its own modules are.
    fn load(&mut self, folders: &[String], name: &str) -> Vec<String> {
        let mut namespace = Vec::new();
        for stem in folders.iter().map(|folder| joined(folder, name)) {
            for (file, is_package) in [(format!("{stem}/__init__.py"), true), (format!("{stem}.py"), false)] {
                if let Some(found) =
                    self.collector.look(&file).filter(|found| matches!(found.entry, Some(Entry::File { .. })))
                {
                    self.open(&found, "imports");
                    // A program that changes the path may put a later folder first.
                    if !self.modules.iter().any(|(.., module)| module.changes_path) {
                        return Vec::from_iter(is_package.then_some(stem));
                    }
                }
            }
            if self.collector.probe(&stem).is_some_and(|found| found.entry == Some(Entry::Folder)) {
                namespace.push(stem);
            }
        }
        namespace
    }

    fn widen(&mut self, packages: &[String], glob: &str, because: &str) {
        for glob in packages.iter().map(|package| joined(&escaped(package), glob)) {
            let outer = self.collector.begin_guess(glob.trim_start_matches("./"), because);
            for found in self.collector.glob(&glob, Rules::WIDE) {
                if matches!(found.found.entry, Some(Entry::File { .. })) {
                    self.open(&found.found, "may import");
                }
            }
            self.collector.site.widened = outer;
        }
    }
}
