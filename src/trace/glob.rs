//! Expands a glob against the project. Only the folders that it names or matches are listed.

use super::braces;
use super::ledger::Ledger;
use super::pattern::Pattern;
use crate::tree::{Entry, ProjectPath, Resolved};

#[derive(Clone, Copy)]
pub struct Rules {
    /// Wildcards match a leading dot.
    pub dots: bool,
    /// `**` spans folders.
    pub deep: bool,
}

impl Rules {
    /// For globs that the user declares, and for guesses.
    pub const WIDE: Self = Self { dots: true, deep: true };
}

pub struct Match {
    /// The path from the root as the glob spells it, with any link or `..` still in it.
    pub spelt: String,
    pub found: Resolved,
}

/// A folder that the glob has reached.
struct Reached {
    spelt: String,
    path: ProjectPath,
    /// The deepest folder on the way that was named outright.
    named: ProjectPath,
}

impl Ledger<'_> {
    /// The matches in the shell's order. Nothing is taken.
    pub fn glob(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        let mut reached =
            vec![Reached { spelt: String::new(), path: ProjectPath::root(), named: ProjectPath::root() }];
        let parts: Vec<&str> = glob.split('/').filter(|part| !part.is_empty()).collect();
        for (index, &part) in parts.iter().enumerate() {
            let last = index + 1 == parts.len() && !glob.ends_with('/');
            let pattern = Pattern::new(part);
            let mut next = Vec::new();
            for from in reached {
                match pattern.literal() {
                    Some(name) => next.extend(self.step(&from, &name, last, true)),
                    None if part == "**" && rules.deep => self.descend(from, rules, last, &mut next),
                    None => next.extend(self.children(&from, &pattern, rules, last)),
                }
            }
            // Several `**` reach one folder in many ways.
            next.sort_by(|a, b| a.spelt.cmp(&b.spelt));
            next.dedup_by(|a, b| a.spelt == b.spelt);
            reached = next;
        }
        let found =
            |reached: Reached| Some(Match { found: self.look(&reached.spelt)?, spelt: reached.spelt });
        reached.into_iter().filter_map(found).collect()
    }

    /// The matches of a glob from `inputs`, `scripts` or a directive, where braces work too.
    pub fn declared(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        match self.probe(glob) {
            Some(found) => vec![Match { spelt: glob.into(), found }],
            None => braces::expand_text(glob).iter().flat_map(|glob| self.glob(glob, rules)).collect(),
        }
    }

    fn step(&mut self, from: &Reached, name: &str, last: bool, literal: bool) -> Option<Reached> {
        let spelt = if from.spelt.is_empty() { name.into() } else { [&from.spelt, name].join("/") };
        let direct = from.path.join(name)?;
        let entry =
            self.checked(if literal { self.tree.entry(&direct) } else { self.tree.listed_entry(&direct) })??;
        // A name after a wildcard is not named outright either.
        let outright = literal && from.path == from.named;
        if self.excluded(&direct) {
            return None;
        }
        if !outright
            && (last || entry != Entry::File { executable: false })
            && self.is_left_out(&direct, &from.named)
        {
            return None;
        }
        let path = match entry {
            Entry::File { .. } if !last => return None,
            Entry::Link { .. } if !last => {
                let found = if literal { self.look(direct.as_str())? } else { self.through_link(&direct)? };
                Some(found.path).filter(|_| found.entry == Some(Entry::Folder))?
            }
            _ => direct,
        };
        Some(Reached { spelt, named: if outright { path.clone() } else { from.named.clone() }, path })
    }

    fn through_link(&mut self, link: &ProjectPath) -> Option<Resolved> {
        let hint = "a glob does not look behind such a link; exclude it, or move its target into the project";
        self.tree.resolve(link).map_err(|error| self.warn(error.to_string(), hint)).ok()
    }

    fn is_left_out(&mut self, path: &ProjectPath, named: &ProjectPath) -> bool {
        let left_out = self.checked(self.tree.left_out(path, named)).unwrap_or(true);
        if left_out && path.name() != ".git" && !self.is_quiet() {
            self.left_out.insert(path.clone());
        }
        left_out
    }

    fn children(&mut self, from: &Reached, pattern: &Pattern, rules: Rules, last: bool) -> Vec<Reached> {
        let names = self.checked(self.tree.list(&from.path)).unwrap_or_default();
        let prefix = pattern.prefix();
        let dots = rules.dots || prefix.starts_with('.');
        let candidates = names[names.partition_point(|name| *name < prefix)..].iter();
        candidates
            .take_while(|name| name.starts_with(&prefix))
            .filter(|name| (dots || !name.starts_with('.')) && pattern.matches(name))
            .filter_map(|name| self.step(from, name, last, false))
            .collect()
    }

    /// `**`: this folder and each one below it, and at the end of a glob their files too.
    fn descend(&mut self, from: Reached, rules: Rules, last: bool, out: &mut Vec<Reached>) {
        let anything = Pattern::new("*");
        let mut pending = vec![from];
        while let Some(folder) = pending.pop() {
            for child in self.children(&folder, &anything, rules, last) {
                let own_name = folder.path.child(super::text::basename(&child.spelt));
                match self.tree.entry(&own_name) {
                    Ok(Some(Entry::Folder)) => pending.push(child),
                    _ => out.push(child),
                }
            }
            if !(last && folder.spelt.is_empty()) {
                out.push(folder);
            }
        }
    }
}
