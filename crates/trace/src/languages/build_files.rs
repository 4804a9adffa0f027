//! A build tool takes its folder. This finds where the folder's build files reach outside it.

use std::collections::HashSet;

use super::{c, scan};
use crate::glob::Rules;
use crate::input_collector::{DECLARE, InputCollector};
use crate::partial_text::{below, dirname, extension, joined};
use crate::tree::{Entry, ProjectPath, Resolved};

fn is_build_file(path: &ProjectPath) -> bool {
    let names =
        ["CMakeLists.txt", "meson.build", "Cargo.toml", "go.mod", "go.work", "package.json", "pom.xml"];
    let others =
        ["pyproject.toml", "setup.py", "tsconfig.json", "Gemfile", "Kbuild", "justfile", "configure.ac"];
    path.name().to_lowercase().contains("makefile")
        || names.iter().chain(&others).any(|name| *name == path.name())
        || matches!(extension(path.as_str()), "mk" | "mak" | "cmake" | "ninja" | "gradle")
}

/// Takes `folder`, and what its build files and C files name outside it.
pub fn follow(collector: &mut InputCollector, folder: &Resolved, tool: &str) {
    let site = collector.site.clone();
    let mut seen = HashSet::new();
    let mut pending = vec![folder.clone()];
    while let Some(found) = pending.pop() {
        if !seen.insert(found.path.clone()) {
            continue;
        }
        collector.take_whole(&found, "builds");
        let files = match found.entry {
            Some(Entry::Folder) => {
                let entries = collector.walk(&found.path).unwrap_or_default().into_iter();
                entries
                    .filter(|(_, entry)| matches!(entry, Entry::File { .. }))
                    .map(|(path, _)| path)
                    .collect()
            }
            _ => vec![found.path.clone()],
        };
        for file in files.iter().filter(|file| is_build_file(file)) {
            collector.mention_variables_in(file);
            let outside = reaches(collector, file, &folder.path);
            let is_taken = |found: &[Resolved]| {
                !found.is_empty() && found.iter().all(|it| collector.has_whole(&it.path))
            };
            if let Some((line, _)) = outside.iter().find(|(_, found)| !is_taken(found)) {
                let message =
                    format!("`{tool}` may read outside `{}`: {file}:{line} has a `..`", folder.path);
                collector.unsure(message, DECLARE);
            }
            // A declaration says all that is needed from outside.
            for (line, found) in outside.into_iter().filter(|_| !site.settled) {
                collector.enter(file.as_str(), "builds", file.as_str());
                collector.site.line = line;
                for found in found {
                    let because = "a build file names it from outside its folder";
                    collector.guessing(found.path.as_str(), because, |collector| {
                        collector.take_whole(&found, "names")
                    });
                    pending.push(found);
                }
                collector.site = site.clone();
            }
        }
        let files = files.into_iter().map(String::from).filter(|file| c::is_source(file));
        if !folder.path.is_root() {
            c::follow_quietly(collector, files.collect());
        }
    }
}

/// The lines of `file` that lead out of `folder`, each with what could be found there.
fn reaches(
    collector: &mut InputCollector,
    file: &ProjectPath,
    folder: &ProjectPath,
) -> Vec<(u32, Vec<Resolved>)> {
    let text = collector.checked(scan(collector.tree, file, str::to_owned)).unwrap_or_default();
    let (own, mount) = (dirname(file.as_str()), collector.request.mount.clone());
    let mut lines = Vec::new();
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#')) {
        let line =
            line.replace("$(TMPL_SRC)", &mount).replace("${TMPL_SRC}", &mount).replace("$$TMPL_SRC", &mount);
        for word in line.split(|c: char| c.is_whitespace() || "\"'=:;,()<>|{}".contains(c)) {
            let word = word.strip_prefix("-I").or_else(|| word.strip_prefix("-L")).unwrap_or(word);
            let spelt = match below(word, &mount) {
                Some(inside) => inside.to_owned(),
                None if word.split('/').any(|part| part == "..") => joined(own, word.trim_start_matches('/')),
                None => continue,
            };
            let spelt = spelt.replace('$', "**").replace('%', "*");
            let Some(path) = ProjectPath::new(&spelt).filter(|path| path.below(folder).is_none()) else {
                continue;
            };
            let found = collector.glob(path.as_str(), Rules::WIDE).into_iter().map(|found| found.found);
            // The folder above is everything, and a variable is all that usually holds it.
            let is_above = |found: &Resolved| folder.below(&found.path).is_some();
            lines.push((number, found.filter(|found| !is_above(found) && !spelt.contains("**")).collect()));
        }
    }
    lines
}
