//! Follows JavaScript, Ruby, Perl and the like by their strings alone. That covers `require("./lib")`,
//! `require_relative "lib"` and a data file beside the script, without a grammar for each language.

use std::collections::HashSet;

use super::literals::{Literals, Started, Statements, take_guess};
use super::{Language, scan};
use crate::input_collector::{InputCollector, Site};
use crate::partial_text::{dirname, extension};
use crate::tree::{Entry, ProjectPath};

struct Follower<'l, 'a> {
    collector: &'l mut InputCollector<'a>,
    cwd: &'l [String],
    seen: HashSet<ProjectPath>,
    pending: Vec<(ProjectPath, Site)>,
    started: Vec<(Site, Started)>,
}

pub enum Program<'p> {
    File(&'p ProjectPath),
    /// `-e`, or standard input.
    Text(&'p str),
}

/// `cwd` holds paths from the root.
pub fn follow(collector: &mut InputCollector, program: Program, cwd: &[String]) -> Vec<(Site, Started)> {
    let (outer, tree) = (collector.site.clone(), collector.tree);
    let mut follower =
        Follower { collector, cwd, seen: HashSet::new(), pending: Vec::new(), started: Vec::new() };
    match program {
        Program::File(path) => follower.add(path.clone()),
        Program::Text(text) => follower.visit(None, &statements(text)),
    }
    while let Some((path, site)) = follower.pending.pop() {
        follower.collector.site = site;
        let lines = tree.derive(&path, || scan(tree, &path, statements));
        let Some(lines) = follower.collector.checked(lines) else { break };
        follower.collector.mention_variables_in(&path);
        follower.collector.enter(path.as_str(), "runs", path.as_str());
        follower.visit(Some(&path), &lines);
    }
    follower.collector.site = outer;
    follower.started
}

impl Follower<'_, '_> {
    fn add(&mut self, path: ProjectPath) {
        if self.seen.insert(path.clone()) {
            self.pending.push((path, self.collector.site.clone()));
        }
    }

    fn visit(&mut self, path: Option<&ProjectPath>, script: &Script) {
        let own = path.map(|path| dirname(path.as_str()));
        let folders = own.into_iter().flat_map(|own| [own.into(), format!("{own}/lib")]);
        let folders: Vec<String> = folders.chain(self.cwd.iter().cloned()).collect();
        let own_kind = format!(".{}", path.map_or("js", |path| extension(path.as_str())));
        let endings = ["", &own_kind, ".js", ".json", ".rb", ".pm", "/index.js"];
        let runs = script.lines.iter().any(|literals| literals.runs);
        for literals in &script.lines {
            if path.is_some() {
                self.collector.site.line = literals.line;
            }
            literals.take_mentions(self.collector);
            self.started.extend(literals.commands(&self.collector.site, true, runs));
            let endings = &endings[..if script.loading.contains(&literals.line) { endings.len() } else { 1 }];
            let mut found = literals.named(self.collector, &folders, endings);
            found.retain(|found| take_guess(self.collector, found, literals.names_folders()));
            // A line's strings say too little of what these languages list, where a watch can tell.
            if !self.collector.request.watched {
                found.extend(literals.take_matches(self.collector, &folders, self.cwd));
            }
            for found in found.into_iter().filter(|found| found.entry != Some(Entry::Folder)) {
                match Language::of_extension(found.path.as_str()) {
                    Some(Language::Scripting) => self.add(found.path),
                    Some(_) if runs => {
                        self.started.push((self.collector.site.clone(), Started::Script(found)))
                    }
                    _ => {}
                }
            }
        }
    }
}

struct Script {
    lines: Vec<Literals>,
    /// The lines that load code.
    loading: HashSet<u32>,
}

fn statements(text: &str) -> Script {
    let (mut statements, mut loading) = (Statements::default(), HashSet::new());
    let words =
        |code| str::split(code, |c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    for (line, number) in text.lines().map(str::trim_start).zip(1..) {
        if line.starts_with(['#', '*']) || line.starts_with("//") || line.starts_with("/*") {
            continue;
        }
        let perl_module = line.strip_prefix("use ").or_else(|| line.strip_prefix("require "));
        let perl_module =
            perl_module.and_then(|rest| rest.split([' ', ';']).next()).map(|name| name.replace("::", "/"));
        let perl_glob = line.split_once('<').and_then(|(_, rest)| rest.split_once('>')).map(|(glob, _)| glob);
        let perl_glob = perl_glob.filter(|glob| glob.contains('*') && !glob.contains(' '));
        let mut texts: Vec<&str> = perl_module.as_deref().into_iter().chain(perl_glob).collect();
        let (mut rest, mut names) = (line, Vec::from_iter(perl_glob.map(|_| "glob")));
        // Perl's `qx{…}`, Ruby's `%x(…)` and expect's `spawn …`.
        let quoted =
            ["qx", "%x"].into_iter().find_map(|sign| line.split_once(sign)?.1.strip_prefix(['{', '(', '[']));
        let command = quoted.and_then(|rest| rest.rsplit_once(['}', ')', ']'])).map(|(command, _)| command);
        for command in command.into_iter().chain(line.strip_prefix("spawn ")) {
            texts.push(command);
            names.push("qx");
        }
        while let Some(open) = rest.find(['"', '\'', '`']) {
            let Some((inside, after)) = rest[open + 1..].split_once(&rest[open..=open]) else { break };
            names.extend(words(&rest[..open]));
            // Backticks run a command, except in JavaScript, where they mostly hold a `${…}`.
            names.extend((rest[open..].starts_with('`') && !inside.contains("${")).then_some("qx"));
            texts.push(inside);
            rest = after;
        }
        names.extend(words(rest));
        let assigned =
            line.split_once('=').map(|(left, _)| left).filter(|left| !left.contains(['(', '"', '\'']));
        let assigned = assigned.and_then(|left| words(left).next_back());
        statements.push(number, texts, names, assigned).about_paths |= line.contains("join");
        if ["require", "import", "from ", "use ", "load"].iter().any(|word| line.contains(word)) {
            loading.insert(number);
        }
    }
    Script { lines: statements.finish(), loading }
}
