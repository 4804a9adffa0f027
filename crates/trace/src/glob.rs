//! Expands a glob against the project. Only the folders that it names or matches are listed.

use tmpl_base::error::Error;

use crate::braces;
use crate::input_collector::InputCollector;
use crate::partial_text::is_system_path;
use crate::pattern::Pattern;
use crate::tree::{Entry, ProjectPath, Resolved, is_placeholder};

#[derive(Clone, Copy)]
pub struct Rules {
    /// Wildcards match a leading dot.
    pub dots: bool,
    /// `**` spans folders.
    pub deep: bool,
    /// A name with a wildcard matches in either letter case.
    pub nocase: bool,
}

impl Rules {
    /// For globs that the user declares, and for guesses.
    pub const WIDE: Self = Self { dots: true, deep: true, nocase: false };
}

pub struct Match {
    /// The path from the root as the glob spells it, with any link or `..` still in it.
    pub spelt: String,
    pub found: Resolved,
}

/// Which parts of a glob name what they match, so that it is taken even if git ignores it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    /// Those before the first wildcard.
    Prefix,
    /// The same, in a guess.
    Guess,
    /// Also those with more in them than wildcards, as `*.conf`.
    Worded,
    All,
}

/// A folder that the glob has reached.
struct Reached {
    spelt: String,
    path: ProjectPath,
    /// The deepest folder on the way that was named outright.
    named: ProjectPath,
}

/// One component of a glob.
struct Part {
    last: bool,
    literal: bool,
    names: bool,
    /// Nobody wrote the glob: it stands for a name that is not known.
    guessed: bool,
}

impl InputCollector<'_> {
    /// The matches of a guess, in the shell's order. Nothing is taken.
    pub fn glob(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        self.expand(glob, rules, Naming::Guess)
    }

    /// The matches that become words of a script. A link to what is left out is not among them, since the word
    /// would name its target.
    pub fn glob_words(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        let mut found = self.expand(glob, rules, Naming::Prefix);
        found.retain(|found| found.found.entry.is_some() || self.probe(&found.spelt).is_none());
        found
    }

    fn expand(&mut self, glob: &str, rules: Rules, naming: Naming) -> Vec<Match> {
        let mut reached =
            vec![Reached { spelt: String::new(), path: ProjectPath::root(), named: ProjectPath::root() }];
        let parts: Vec<&str> = glob.split('/').filter(|part| !part.is_empty()).collect();
        for (index, &text) in parts.iter().enumerate() {
            let pattern = Pattern::new(text);
            let literal = pattern.literal();
            let pattern = if rules.nocase { Pattern::new(&text.to_lowercase()) } else { pattern };
            let part = Part {
                last: index + 1 == parts.len() && !glob.ends_with('/'),
                literal: literal.is_some(),
                names: naming == Naming::All
                    || (naming == Naming::Worded && text.contains(char::is_alphanumeric)),
                guessed: naming == Naming::Guess,
            };
            let mut next = Vec::new();
            for from in reached {
                match &literal {
                    Some(name) => next.extend(self.step(&from, name, &part)),
                    None if text == "**" && rules.deep => self.descend(from, rules, &part, &mut next),
                    None => next.extend(self.children(&from, &pattern, rules, &part)),
                }
            }
            // Several `**` reach one folder in many ways.
            next.sort_by(|a, b| a.spelt.cmp(&b.spelt));
            next.dedup_by(|a, b| a.spelt == b.spelt);
            reached = next;
        }
        let found = |Reached { spelt, path, named }| {
            let found = if path == named { self.look(&spelt) } else { self.look_unnamed(&spelt, &named) };
            Some(Match { found: found?, spelt })
        };
        reached.into_iter().filter_map(found).collect()
    }

    /// The matches of a glob from `inputs`, `scripts` or a directive, where braces work too.
    pub fn declared(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        match self.probe(glob) {
            Some(found) => vec![Match { spelt: glob.into(), found }],
            None => braces::expand_text(glob).iter().flat_map(|glob| self.named_by(glob, rules)).collect(),
        }
    }

    /// A bare `*` or `**` leaves ignored files out, as a folder does, unless they are all that it can mean.
    fn named_by(&mut self, glob: &str, rules: Rules) -> Vec<Match> {
        let found = self.expand(glob, rules, Naming::Worded);
        let has_content = |found: &Match| match found.found.entry {
            Some(Entry::Folder) => !glob.ends_with("**"),
            _ => !is_placeholder(&found.found.path),
        };
        if found.iter().any(has_content) { found } else { self.expand(glob, rules, Naming::All) }
    }

    fn step(&mut self, from: &Reached, name: &str, part: &Part) -> Option<Reached> {
        let Part { last, literal, names, guessed } = *part;
        let spelt = if from.spelt.is_empty() { name.into() } else { [&from.spelt, name].join("/") };
        let direct = from.path.join(name)?;
        if self.excluded(&direct) {
            return None;
        }
        let entry =
            self.checked(if literal { self.tree.entry(&direct) } else { self.tree.listed_entry(&direct) })??;
        // In a script, a name after a wildcard is not named outright either.
        let prefix = literal && from.path == from.named;
        let outright = prefix || names;
        let matters = last || !matches!(entry, Entry::File { .. });
        if (!prefix && name == ".git") || (!outright && matters && self.leaves_out(&direct, &from.named)) {
            return None;
        }
        let path = match entry {
            Entry::File { .. } if !last => return None,
            Entry::Link { target } if !last => {
                let found = match literal {
                    true => self.look(direct.as_str())?,
                    false => self.through_link(&direct, &target, guessed)?,
                };
                Some(found.path).filter(|_| found.entry == Some(Entry::Folder))?
            }
            _ => direct,
        };
        Some(Reached { spelt, named: if outright { path.clone() } else { from.named.clone() }, path })
    }

    /// Where a link that a wildcard has matched leads. One that hides a folder from the glob is an error.
    fn through_link(&mut self, link: &ProjectPath, target: &str, guessed: bool) -> Option<Resolved> {
        let error = match self.tree.resolve(link) {
            Ok(found) => return Some(found),
            Err(error) => error,
        };
        let behind = self.tree.host_path(link).metadata();
        if behind.map_or(!is_system_path(target), |behind| behind.is_dir()) {
            let hint = "move its target into the project, or add the link to the step's `exclude`";
            let message = format!("{error}, so the glob would miss the files behind it");
            if guessed { self.unsure(message, hint) } else { self.fail(Error::usage(message).hint(hint)) }
        }
        None
    }

    fn children(&mut self, from: &Reached, pattern: &Pattern, rules: Rules, part: &Part) -> Vec<Reached> {
        let names = self.checked(self.tree.list(&from.path)).unwrap_or_default();
        let prefix = pattern.prefix();
        self.listed += if prefix.is_empty() { names.len() } else { 1 };
        let dots = rules.dots || prefix.starts_with('.');
        let prefix = if rules.nocase { String::new() } else { prefix };
        let matches = |name: &str| {
            if rules.nocase { pattern.matches(&name.to_lowercase()) } else { pattern.matches(name) }
        };
        let candidates = names[names.partition_point(|name| *name < prefix)..].iter();
        candidates
            .take_while(|name| name.starts_with(&prefix))
            .filter(|name| (dots || !name.starts_with('.')) && matches(name))
            .filter_map(|name| self.step(from, name, part))
            .collect()
    }

    /// `**`: this folder and each one below it, and at the end of a glob their files too.
    fn descend(&mut self, from: Reached, rules: Rules, part: &Part, out: &mut Vec<Reached>) {
        let anything = Pattern::new("*");
        let mut pending = vec![from];
        while let Some(folder) = pending.pop() {
            for child in self.children(&folder, &anything, rules, part) {
                let own_name = folder.path.child(crate::partial_text::basename(&child.spelt));
                match self.tree.entry(&own_name) {
                    Ok(Some(Entry::Folder)) => pending.push(child),
                    _ => out.push(child),
                }
            }
            if !(part.last && folder.spelt.is_empty()) {
                out.push(folder);
            }
        }
    }
}
