//! The files that a Dockerfile's sources name, under `.dockerignore`. As in Docker, git has no say.

use std::collections::BTreeSet;

use regex::Regex;

use crate::error::{Error, Place, Result};
use crate::tree::{Entry, ProjectPath, Tree, normalised};

struct Rule {
    /// Relative to the context.
    text: String,
    /// Matches the path or a folder above it.
    pattern: Regex,
    excepts: bool,
}

struct Context<'a> {
    tree: &'a Tree,
    folder: &'a ProjectPath,
    rules: Vec<Rule>,
    found: BTreeSet<ProjectPath>,
}

/// Files, links and folders. `dockerfile` may have an ignore file of its own.
pub fn files(
    tree: &Tree,
    folder: &ProjectPath,
    dockerfile: Option<&ProjectPath>,
    sources: &[(String, Place)],
) -> Result<BTreeSet<ProjectPath>> {
    let own = dockerfile.and_then(|file| ProjectPath::new(&format!("{file}.dockerignore")));
    let mut context = Context { tree, folder, rules: Vec::new(), found: BTreeSet::new() };
    for file in own.into_iter().chain([folder.child(".dockerignore")]) {
        if tree.entry(&file)?.is_some() {
            context.rules = rules(&String::from_utf8_lossy(&normalised(&tree.read(&file)?)), &file)?;
            break;
        }
    }
    for (source, place) in sources {
        context.take(source).map_err(|error| error.at(place))?;
    }
    Ok(context.found)
}

impl Context<'_> {
    fn take(&mut self, source: &str) -> Result<()> {
        let is_wild = |text: &str| text.contains(['*', '?', '[']);
        let mut paths = vec![self.folder.clone()];
        for part in source.split('/').filter(|part| !part.is_empty()) {
            let pattern = is_wild(part).then(|| pattern(part, "")).transpose()?;
            for path in std::mem::take(&mut paths) {
                let folder = self.follow(&path)?;
                if self.tree.entry(&folder)? != Some(Entry::Folder) {
                    continue;
                }
                match &pattern {
                    None => paths.push(folder.child(part)),
                    Some(pattern) => {
                        let names = self.tree.list(&folder)?;
                        let names = names.iter().filter(|name| *name != ".git" && pattern.is_match(name));
                        paths.extend(names.map(|name| folder.child(name)));
                    }
                }
            }
        }
        for path in paths {
            let path = self.follow(&path)?;
            if !self.add(&path)? && !is_wild(source) {
                return Err(match self.tree.entry(&path)? {
                    None => self.tree.missing(&path),
                    Some(_) => Error::usage(format!("`.dockerignore` leaves out `{path}`"))
                        .hint("add an exception with `!`, or do not copy it"),
                });
            }
        }
        Ok(())
    }

    /// The builder follows the links in a source's own name, so it needs them and where they lead.
    fn follow(&mut self, path: &ProjectPath) -> Result<ProjectPath> {
        if self.ignores(path) {
            return Ok(path.clone());
        }
        let found = self.tree.resolve(path)?;
        if found.through.iter().chain([&found.path]).any(|it| it.below(self.folder).is_none()) {
            return Err(Error::usage(format!("`{path}` leads out of the context")).hint("widen `context`"));
        }
        self.found.extend(found.through);
        Ok(found.path)
    }

    /// Returns whether there was anything to add.
    fn add(&mut self, path: &ProjectPath) -> Result<bool> {
        let (ignored, inside) =
            (self.ignores(path), format!("{}/", path.below(self.folder).unwrap_or_default()));
        let reaches = |rule: &Rule| rule.text.starts_with(&inside) || rule.text.contains(['*', '?', '[']);
        if ignored && !self.rules.iter().any(|rule| rule.excepts && reaches(rule)) {
            return Ok(false);
        }
        let Some(entry) = self.tree.listed_entry(path)? else { return Ok(false) };
        let mut wanted = !ignored;
        if entry == Entry::Folder {
            for name in self.tree.list(path)?.iter().filter(|name| *name != ".git") {
                wanted |= self.add(&path.child(name))?;
            }
        }
        self.found.extend(wanted.then(|| path.clone()));
        Ok(wanted)
    }

    fn ignores(&self, path: &ProjectPath) -> bool {
        let name = path.below(self.folder).filter(|name| !name.is_empty());
        let last = name.and_then(|name| self.rules.iter().rfind(|rule| rule.pattern.is_match(name)));
        last.is_some_and(|rule| !rule.excepts)
    }
}

fn rules(text: &str, file: &ProjectPath) -> Result<Vec<Rule>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty());
    let rule = |(number, line): (u32, &str)| {
        let excepted = line.trim().strip_prefix('!');
        let parts = excepted.unwrap_or(line).trim().split('/').filter(|part| !matches!(*part, "" | "."));
        let text = parts.collect::<Vec<_>>().join("/");
        let pattern =
            pattern(&text, "(/.*)?").map_err(|error| error.at(&Place::new(file.as_str(), number)))?;
        Ok(Rule { text, pattern, excepts: excepted.is_some() })
    };
    lines.map(rule).collect()
}

/// Docker's patterns are Go's, with `**`. They have no braces, and `**` may be part of a name.
fn pattern(glob: &str, then: &str) -> Result<Regex> {
    let (mut regex, mut chars, mut in_class) = (String::new(), glob.chars().peekable(), false);
    while let Some(c) = chars.next() {
        match (c, in_class) {
            ('\\', _) => regex += &regex::escape(&chars.next().unwrap_or(c).to_string()),
            ('[', false) | (']', true) => (regex, in_class) = (format!("{regex}{c}"), !in_class),
            ('^' | '-', true) => regex.push(c),
            ('*', false) if chars.next_if_eq(&'*').is_none() => regex += "[^/]*",
            ('*', false) => regex += if chars.next_if_eq(&'/').is_some() { "(.*/)?" } else { ".*" },
            ('?', false) => regex += "[^/]",
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    Regex::new(&format!("(?s)^{regex}{then}$"))
        .map_err(|_| Error::usage(format!("`{glob}` is not a pattern")).hint("close its `[`, or write `[[]`"))
}
