//! Finds in a failed step's output the project files that it was not given.

use std::collections::BTreeSet;

use crate::Trace;
use crate::embedded_paths::mentions;
use crate::partial_text::joined;
use crate::tree::{Entry, ProjectPath, Resolved, Tree};

const COMPLAINTS: [&str; 9] = [
    "no such file",
    "not found",
    "cannot ",
    "can't ",
    "could not ",
    "no module",
    "no rule",
    "not exist",
    "enoent",
];

pub fn unshipped_mentions(tree: &Tree, trace: &Trace, mount: &str, output: &str) -> Vec<ProjectPath> {
    let find = |name: &str| tree.resolve_text(name).ok().flatten().filter(|found| found.entry.is_some());
    let is_shipped =
        |path: &ProjectPath| path.is_root() || trace.inputs.keys().any(|input| input.below(path).is_some());
    let absolute = mentions(output, mount.trim_end_matches('/'), |name| find(name).is_some());
    let mut found: Vec<Resolved> = absolute.iter().filter_map(|name| find(name)).collect();

    // A complaint often has only a relative name: from the root, or from a folder that was shipped.
    let folders: BTreeSet<ProjectPath> = trace
        .inputs
        .keys()
        .flat_map(ProjectPath::ancestors)
        .take(4096)
        .chain([ProjectPath::root()])
        .collect();
    for name in relative_names(output) {
        let spellings = folders.iter().filter_map(|folder| find(&joined(folder.as_str(), &name)));
        let files: Vec<Resolved> = spellings.filter(|found| found.entry != Some(Entry::Folder)).collect();
        // If it can mean a file that was shipped, it is most likely the one that complains.
        if !files.iter().any(|file| is_shipped(&file.path)) {
            found.extend(files);
        }
    }
    let paths: BTreeSet<ProjectPath> = found.into_iter().map(|found| found.path).collect();
    paths.into_iter().filter(|path| !is_shipped(path)).collect()
}

/// The words of the last complaints that look like a file or a Python module.
fn relative_names(output: &str) -> BTreeSet<String> {
    let complains = |line: &&str| {
        let line = line.to_lowercase();
        COMPLAINTS.iter().any(|words| line.contains(words))
    };
    let mut names = BTreeSet::new();
    for line in output.lines().rev().filter(complains).take(32) {
        if let Some((_, module)) = line.split_once("No module named ") {
            let stem = module.trim().trim_matches('\'').replace('.', "/");
            names.extend([format!("{stem}.py"), format!("{stem}/__init__.py")]);
            continue;
        }
        let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’:,;()<>[]".contains(c));
        let is_relative = |word: &&str| !word.starts_with('/') && word.contains(['.', '/']);
        names.extend(
            words.map(|word| word.trim_end_matches('.')).filter(is_relative).take(32).map(String::from),
        );
    }
    names
}
