//! Follows JavaScript, Ruby, Perl and the like by their strings alone. That covers `require("./lib")`,
//! `require_relative "lib"` and a data file beside the script, without a grammar for each language.

use std::collections::HashSet;

use super::literals::{Literals, take_guess};
use super::{Language, scan};
use crate::input_collector::InputCollector;
use crate::partial_text::{dirname, extension};
use crate::tree::{Entry, ProjectPath};

/// `cwd` holds paths from the root.
pub fn follow(collector: &mut InputCollector, script: &ProjectPath, cwd: &[String]) {
    let outer = collector.site.clone();
    let mut seen = HashSet::from([script.clone()]);
    let mut pending = vec![(script.clone(), outer.clone())];
    while let Some((path, site)) = pending.pop() {
        collector.site = site;
        let tree = collector.tree;
        let Some(lines) = collector.checked(tree.derive(&path, || scan(tree, &path, statements))) else {
            break;
        };
        collector.mention_variables_in(&path);
        collector.enter(path.as_str(), "runs", path.as_str());
        let own = dirname(path.as_str());
        let folders: Vec<String> =
            [own.into(), format!("{own}/lib")].into_iter().chain(cwd.iter().cloned()).collect();
        for (literals, loads_code) in lines.iter() {
            collector.site.line = literals.line;
            literals.take_mentions(collector);
            let own_kind = format!(".{}", extension(path.as_str()));
            let endings = ["", &own_kind, ".js", ".json", ".rb", ".pm", "/index.js"];
            for found in
                literals.named(collector, &folders, &endings[..if *loads_code { endings.len() } else { 1 }])
            {
                let is_code = Language::of_extension(found.path.as_str()) == Some(Language::Scripting)
                    && found.entry != Some(Entry::Folder);
                if take_guess(collector, &found, literals.about_paths)
                    && is_code
                    && seen.insert(found.path.clone())
                {
                    pending.push((found.path, collector.site.clone()));
                }
            }
        }
    }
    collector.site = outer;
}

/// Each line's strings, and whether the line loads code.
fn statements(text: &str) -> Vec<(Literals, bool)> {
    let mut found = Vec::new();
    for (line, number) in text.lines().map(str::trim_start).zip(1..) {
        if line.starts_with(['#', '*']) || line.starts_with("//") || line.starts_with("/*") {
            continue;
        }
        let perl_module = line.strip_prefix("use ").or_else(|| line.strip_prefix("require "));
        let perl_module =
            perl_module.and_then(|rest| rest.split([' ', ';']).next()).map(|name| name.replace("::", "/"));
        let mut texts = Vec::from_iter(perl_module.as_deref());
        let mut rest = line;
        while let Some(open) = rest.find(['"', '\'', '`']) {
            let Some((inside, after)) = rest[open + 1..].split_once(&rest[open..=open]) else { break };
            texts.push(inside);
            rest = after;
        }
        let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
        let about_paths = has(&["__dirname", "__dir__", "__DIR__", "__FILE__", "join", "readdir", "Dir["]);
        let loads_code = has(&["require", "import", "from ", "use ", "load"]);
        found.extend(
            Literals::new(number, texts.into_iter(), about_paths).map(|literals| (literals, loads_code)),
        );
    }
    found
}
