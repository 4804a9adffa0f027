//! The files that a program's own input names: SQL's `\i`, m4's `include`, a path in a file of settings.
//! No grammar is used, so that one rule serves formats that nobody has thought of.

use std::collections::HashSet;

use super::scan;
use crate::glob::Rules;
use crate::input_collector::InputCollector;
use crate::partial_text::{as_glob, below, dirname, extension, has_gap, joined};
use crate::tree::{Entry, ProjectPath, Resolved};
use crate::word_list::WordList;

/// A larger file is taken for data that names nothing.
const MAX_SIZE: u64 = 1 << 20;
/// How many words of one file are looked up.
const MAX_WORDS: usize = 2000;

/// What makes a line an include, once the signs around it are gone.
static KEYWORDS: WordList = WordList::new(
    "include includes sinclude m4_include m4_sinclude include_dir includedir includeoptional \
    include_if_exists include_str include_bytes incbin undivert import source read load require input extends \
    infile path mod group \\i \\ir \\. \\include \\include_relative \\copy \\input",
);
/// The source files of compilers and linkers. A watch learns what those load.
static COMPILED: WordList = WordList::new(
    "ld lds x s S asm inc rs go java kt scala cs swift zig nim d hs ml f f90 F90 pas proto v sv",
);
static PROSE: WordList = WordList::new("md txt rst html pem crt key asc gpg lock log csv diff patch");

/// A word that may name a file.
struct Reference {
    line: u32,
    word: String,
    /// It comes after a keyword, so it may also be a folder, a glob or a name without its extension.
    is_include: bool,
}

fn references(text: &str) -> Vec<Reference> {
    let mut found = Vec::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if ["# ", "-- ", "// ", "; ", "dnl "].iter().any(|comment| line.starts_with(comment)) {
            continue;
        }
        let mut is_include = line.starts_with('@');
        for word in line.split(|c: char| !c.is_alphanumeric() && !"/._-+~*\\".contains(c)) {
            let keyword = word.to_lowercase();
            if KEYWORDS.contains(&keyword) || KEYWORDS.contains(keyword.trim_start_matches(['.', '-'])) {
                is_include = true;
            } else if word.contains(char::is_alphabetic)
                && (is_include || word.contains(['.', '/']) || word == line)
            {
                found.push(Reference { line: number, word: word.into(), is_include });
            }
        }
    }
    let mut seen = HashSet::new();
    found.retain(|reference| {
        reference.word.len() < 256 && seen.insert((reference.word.clone(), reference.is_include))
    });
    found.sort_by_key(|reference| !reference.is_include);
    found.truncate(MAX_WORDS);
    found
}

/// Follows text that a program is given on its standard input or in a word. `cwd` holds paths from the root.
/// If `only_includes`, a word counts only after a keyword. Returns how many words were looked up.
pub fn follow_text(collector: &mut InputCollector, text: &str, cwd: &[String], only_includes: bool) -> usize {
    let mut found = references(text);
    found.retain(|reference| reference.is_include || !only_includes);
    let included = found.iter().flat_map(|reference| take(collector, reference, cwd, "")).collect();
    found.len() + follow_files(collector, included, cwd)
}

/// Follows files that a program is given. Returns how many words were looked up.
pub fn follow_files(collector: &mut InputCollector, files: Vec<ProjectPath>, cwd: &[String]) -> usize {
    let (outer, tree) = (collector.site.clone(), collector.tree);
    let mut pending: Vec<_> = files.into_iter().map(|file| (file, outer.clone())).collect();
    let (mut seen, mut work) = (HashSet::new(), 0);
    while let Some((file, site)) = pending.pop() {
        let kind = extension(file.as_str());
        let is_skipped = PROSE.contains(kind) || (collector.request.watched && COMPILED.contains(kind));
        if is_skipped || !tree.size(&file).is_ok_and(|size| size <= MAX_SIZE) || !seen.insert(file.clone()) {
            continue;
        }
        let textual = |text: &str| if has_gap(text) { Vec::new() } else { references(text) };
        let Ok(found) = tree.derive(&file, || scan(tree, &file, textual)) else { continue };
        collector.site = site;
        collector.enter(file.as_str(), "reads", file.as_str());
        let stem = file.as_str().strip_suffix(".rs").map(String::from);
        let folders: Vec<String> =
            [dirname(file.as_str()).into()].into_iter().chain(stem).chain(cwd.to_vec()).collect();
        for reference in found.iter() {
            collector.site.line = reference.line;
            let included = take(collector, reference, &folders, kind);
            pending.extend(included.into_iter().map(|file| (file, collector.site.clone())));
        }
        work += found.len();
    }
    collector.site = outer;
    work
}

/// Takes what a word names from any of `folders`, in a file with the extension `kind`. Returns the files that
/// may include more.
fn take(
    collector: &mut InputCollector,
    reference: &Reference,
    folders: &[String],
    kind: &str,
) -> Vec<ProjectPath> {
    let Reference { word, is_include, .. } = reference;
    let mut names = vec![word.clone()];
    if *is_include && !kind.is_empty() {
        let module = word.replace('.', "/");
        let partial = joined(dirname(word), &format!("_{}", crate::partial_text::basename(word)));
        names.extend([word, &module, &partial, &format!("{word}/mod")].map(|stem| format!("{stem}.{kind}")));
    }
    let paths: Vec<String> = match below(word, &collector.request.mount) {
        Some(inside) => vec![inside.into()],
        None if word.starts_with('/') => Vec::new(),
        None => folders.iter().flat_map(|folder| names.iter().map(|name| joined(folder, name))).collect(),
    };
    let mut found: Vec<Resolved> = Vec::new();
    for path in paths {
        if *is_include && path.contains('*') {
            let glob = as_glob(&path).replace("\\*", "*");
            found.extend(collector.glob(&glob, Rules::WIDE).into_iter().map(|found| found.found));
        } else {
            found.extend(collector.probe(&path));
        }
    }
    let own = collector.site.file.clone();
    found.retain(|found| {
        let is_around = found.path.is_root() || below(&own, found.path.as_str()).is_some();
        found.entry != Some(Entry::Folder) || (*is_include && word.contains(['/', '.']) && !is_around)
    });
    for found in &found {
        let because = "the input of a program names it, so the program may open it";
        collector.guessing(found.path.as_str(), because, |collector| collector.take_whole(found, "names"));
    }
    let is_open = |found: &Resolved| {
        *is_include && found.entry != Some(Entry::Folder) && collector.role(&found.path).is_some()
    };
    found.into_iter().filter(is_open).map(|found| found.path).collect()
}
