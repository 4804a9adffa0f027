//! What the script has done to the guest's files so far: copies of project files, text that it wrote,
//! things that it downloaded. Every process shares this, and a doubtful change only ever adds to it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::rc::Rc;

use super::value::Value;
use crate::partial_text::{as_glob, below, has_gap, known_start};
use crate::pattern::Pattern;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// The absolute paths of which this is a copy, and those to which it is a link.
    pub copies: Vec<String>,
    pub links: Vec<String>,
    pub text: Option<Value>,
    /// Something was put here, or anywhere below.
    pub made: bool,
    /// A program ran in this folder, and may have left files in it.
    pub visited: bool,
    /// What the project had here is surely gone.
    pub replaced: bool,
    /// What the project has here may be edited.
    pub edited: bool,
    /// It may be gone, but if it is there it is unchanged.
    pub removed: bool,
    pub mode_changed: bool,
}

impl Change {
    pub fn has_origin(&self) -> bool {
        self.text.is_some() || !self.copies.is_empty() || !self.links.is_empty()
    }
}

#[derive(Clone, Default)]
pub struct Guest {
    /// By absolute, tidy path.
    changes: Rc<HashMap<Rc<str>, Change>>,
    /// Those paths in order. Every command looks up a dozen, which in a sorted map took a fifth of the time.
    sorted: Rc<BTreeSet<Rc<str>>>,
    /// The paths among those that have held a copy, a link or known text.
    with_origin: Rc<BTreeSet<Rc<str>>>,
    /// The paths among those that have a gap.
    vague: Rc<Vec<(String, Pattern)>>,
    /// The paths that were surely written or copied to, each with the region of code in which that holds.
    pub placed: BTreeMap<String, usize>,
    /// The paths, less their extensions, that unknown programs were given.
    stems: Rc<BTreeSet<String>>,
    /// Grows with each change, so that a loop can tell when it has settled.
    pub version: usize,
    /// Some guest file is a copy, a link or known text, so running it may lead back to the project.
    pub holds_code: bool,
}

impl Guest {
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    pub fn change(&mut self, path: &str, apply: impl FnOnce(&mut Change)) {
        let old = self.changes.get(path);
        let mut new = old.cloned().unwrap_or_default();
        apply(&mut new);
        for paths in [&mut new.copies, &mut new.links] {
            paths.sort_unstable();
            paths.dedup();
        }
        if old != Some(&new) {
            if old.is_none() && has_gap(path) && self.vague.len() < 256 {
                Rc::make_mut(&mut self.vague)
                    .push((path.into(), Pattern::new(&format!("{}*", as_glob(path)))));
            }
            self.holds_code |= new.has_origin();
            let path = Rc::<str>::from(path);
            if new.has_origin() && !self.with_origin.contains(&path) {
                Rc::make_mut(&mut self.with_origin).insert(path.clone());
            }
            if old.is_none() {
                Rc::make_mut(&mut self.sorted).insert(path.clone());
            }
            Rc::make_mut(&mut self.changes).insert(path, new);
            self.version += 1;
        }
    }

    pub fn at(&self, path: &str) -> Option<&Change> {
        self.changes.get(path)
    }

    /// The changes at `path` and at the folders above it, each with the rest of the path.
    pub fn covering<'g, 'p>(&'g self, path: &'p str) -> impl Iterator<Item = (&'g Change, &'p str)> {
        let ends =
            path.match_indices('/').map(|(at, _)| at.max(1)).chain((path.len() > 1).then_some(path.len()));
        let ends = ends.take(if self.changes.is_empty() { 0 } else { 64 });
        ends.filter_map(|end| Some((self.changes.get(&path[..end])?, path[end..].trim_start_matches('/'))))
    }

    /// Whether a change that bears on `path` passes `test`.
    pub fn any(&self, path: &str, test: impl Fn(&Change) -> bool) -> bool {
        let fits = |(key, pattern): &(String, Pattern)| {
            path.starts_with(known_start(key)) && self.at(key).is_some_and(&test) && pattern.matches(path)
        };
        self.covering(path).any(|(change, _)| test(change)) || self.vague.iter().any(fits)
    }

    /// The changes to paths that start with `prefix`.
    pub fn starting<'g>(&'g self, prefix: &'g str) -> impl Iterator<Item = (&'g str, &'g Change)> {
        let from = self.sorted.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.take_while(move |path| path.starts_with(prefix)).map(|path| (&**path, &self.changes[path]))
    }

    /// The paths that start with `prefix`, and that may lead to a project file or to known text.
    pub fn with_origin<'g>(&'g self, prefix: &'g str) -> impl Iterator<Item = &'g str> {
        let from = self.with_origin.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        from.map(|path| &**path).take_while(move |path| path.starts_with(prefix))
    }

    /// Notes that a program may make files that are named after `path`, as `key.pub` is after `key`.
    pub fn note_stem(&mut self, path: &str) {
        if !self.stems.contains(stem(path)) {
            Rc::make_mut(&mut self.stems).insert(stem(path).into());
            self.version += 1;
        }
    }

    /// Whether the script may have put something at `path`, which making a file below it does too.
    pub fn may_have_made(&self, path: &str) -> bool {
        self.any(path, |change| change.made)
            || self.stems.contains(stem(path))
            || self.starting(path).any(|(other, change)| change.made && below(other, path).is_some())
    }
}

fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path).trim_start_matches('.');
    &path[..path.len() - name.len() + name.find('.').unwrap_or(name.len())]
}
