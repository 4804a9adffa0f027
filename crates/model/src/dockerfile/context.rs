//! The files that a Dockerfile's sources name, under `.dockerignore`. As in Docker, `.gitignore` has no say.

use std::collections::BTreeSet;

use regex::Regex;
use tmpl_base::error::{Error, Result};
use tmpl_trace::tree::{Entry, ProjectPath, Tree, normalised};

use super::ignore::{Rules, Verdict, pattern};
use super::sources::{Kind, Source};
use super::stages::blame;

struct Context<'a> {
    tree: &'a Tree,
    folder: &'a ProjectPath,
    rules: Rules,
    found: BTreeSet<ProjectPath>,
}

/// Files, links and folders. `dockerfile` may have an ignore file of its own.
pub fn files(
    tree: &Tree,
    folder: &ProjectPath,
    dockerfile: Option<&ProjectPath>,
    sources: &[Source],
) -> Result<BTreeSet<ProjectPath>> {
    let own = dockerfile.and_then(|file| ProjectPath::new(&format!("{file}.dockerignore")));
    let mut context = Context { tree, folder, rules: Rules::default(), found: BTreeSet::new() };
    for file in own.into_iter().chain([folder.child(".dockerignore")]) {
        if tree.entry(&file)?.is_some() {
            context.rules =
                Rules::parse(&String::from_utf8_lossy(&normalised(&tree.read(&file)?)), file.as_str())?;
            break;
        }
    }
    for source in sources {
        context.take(source).map_err(|error| blame(error.at(&source.place), source.trigger_of.as_deref()))?;
    }
    Ok(context.found)
}

impl Context<'_> {
    fn take(&mut self, source: &Source) -> Result<()> {
        let is_wild = |part: &String| source.kind != Kind::Mount && part.contains(['*', '?', '[']);
        let deep = source.parts.iter().position(|part| source.kind == Kind::Parents && part.contains("**"));
        let (start, below) = source.parts.split_at(deep.unwrap_or(source.parts.len()));
        let named = !source.parts.iter().any(is_wild);
        let mut paths = vec![self.folder.clone()];
        for part in start {
            let pattern = is_wild(part).then(|| pattern(part)).transpose()?;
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
        let below = deep.map(|_| pattern(&below.join("/"))).transpose()?;
        for path in paths {
            let path =
                if source.kind == Kind::Parents && below.is_none() { path } else { self.follow(&path)? };
            let verdict = self.verdict(&path);
            if let Some(pattern) = &below {
                self.search(&path, &path, &verdict, pattern)?;
            } else if !self.add(&path, &verdict, named)? && named && !source.provisional {
                return Err(match self.tree.entry(&path)? {
                    None => self.tree.missing(&path),
                    Some(_) => Error::usage(format!("`.dockerignore` leaves out `{path}`"))
                        .hint("add an exception with `!`, or do not copy it"),
                });
            }
        }
        Ok(())
    }

    /// Adds what is in `folder`, at any depth, and matches by its path from `top`.
    fn search(
        &mut self,
        top: &ProjectPath,
        folder: &ProjectPath,
        verdict: &Verdict,
        pattern: &Regex,
    ) -> Result<()> {
        let closed = verdict.ignored && !self.rules.may_except_in(self.name(folder));
        if closed || self.tree.listed_entry(folder)? != Some(Entry::Folder) {
            return Ok(());
        }
        for name in self.tree.list(folder)?.iter().filter(|name| *name != ".git") {
            let child = folder.child(name);
            let verdict = self.rules.judge(self.name(&child), verdict);
            match pattern.is_match(child.below(top).unwrap_or_default()) {
                true => _ = self.add(&child, &verdict, false)?,
                false => self.search(top, &child, &verdict, pattern)?,
            }
        }
        Ok(())
    }

    /// The builder follows the links in a source's own name, so it needs them and where they lead.
    fn follow(&mut self, path: &ProjectPath) -> Result<ProjectPath> {
        if self.verdict(path).ignored {
            return Ok(path.clone());
        }
        let found = self.tree.resolve(path)?;
        if found.through.iter().chain([&found.path]).any(|it| it.below(self.folder).is_none()) {
            return Err(Error::usage(format!("`{path}` leads out of the context")).hint("widen `context`"));
        }
        self.found.extend(found.through);
        Ok(found.path)
    }

    /// Returns whether there was anything to add. `named` is for a source with no wildcard.
    fn add(&mut self, path: &ProjectPath, verdict: &Verdict, named: bool) -> Result<bool> {
        if verdict.ignored && !self.rules.may_except_in(self.name(path)) {
            return Ok(false);
        }
        let Some(entry) = self.tree.listed_entry(path)? else { return Ok(false) };
        let mut wanted = !verdict.ignored;
        if entry == Entry::Folder {
            // A folder that git does not know, and from which nothing is sent, is one that a fresh clone lacks.
            wanted &= named || !self.tree.is_untracked_folder(path)?;
            for name in self.tree.list(path)?.iter().filter(|name| *name != ".git") {
                let child = path.child(name);
                wanted |= self.add(&child, &self.rules.judge(self.name(&child), verdict), false)?;
            }
        }
        self.found.extend(wanted.then(|| path.clone()));
        Ok(wanted)
    }

    fn verdict(&self, path: &ProjectPath) -> Verdict {
        match path.parent().filter(|_| !self.name(path).is_empty()) {
            Some(parent) => self.rules.judge(self.name(path), &self.verdict(&parent)),
            None => Verdict::default(),
        }
    }

    fn name<'p>(&self, path: &'p ProjectPath) -> &'p str {
        path.below(self.folder).filter(|_| path != self.folder).unwrap_or_default()
    }
}
