//! The project as one job finds it: its inputs, and whatever else it may learn.

use std::collections::BTreeMap;
use std::ops::Bound;

use tmpl_base::error::{Error, Result};
use tmpl_trace::tree::{Content, Entry, ProjectPath, Role, Tree, Visible};

use crate::plan::{Item, Job, MAX_FILES};

pub struct View<'a> {
    pub tree: &'a Tree,
    pub job: &'a Job,
    /// Absent if the job has only its inputs.
    visible: Option<Visible<'a>>,
}

impl<'a> View<'a> {
    pub fn new(tree: &'a Tree, job: &'a Job) -> Result<Self> {
        let learns = job.trace.request.as_ref().is_some_and(|request| request.follow);
        if learns { Self::whole(tree, job) } else { Ok(Self { tree, job, visible: None }) }
    }

    /// Even for a job with `trace = false`.
    pub fn whole(tree: &'a Tree, job: &'a Job) -> Result<Self> {
        let exclude = job.trace.request.as_ref().map_or(&[][..], |request| &request.exclude);
        Ok(Self { tree, job, visible: Some(Visible::new(tree, exclude)?) })
    }

    pub fn entry(&self, path: &ProjectPath) -> Result<Option<Entry>> {
        match (self.given(path), &self.visible) {
            (None, Some(visible)) => visible.entry(path),
            (given, _) => Ok(given),
        }
    }

    /// The deepest thing that exists on the way to `path`, or that itself.
    pub fn reach(&self, path: &ProjectPath) -> Result<(ProjectPath, Entry)> {
        for place in path.ancestors() {
            if let Some(entry) = self.entry(&place)? {
                return Ok((place, entry));
            }
        }
        Ok((ProjectPath::root(), Entry::Folder))
    }

    /// What a listing of `folder` shows.
    pub fn entries(&self, folder: &ProjectPath) -> Result<BTreeMap<ProjectPath, Entry>> {
        let mut entries = BTreeMap::new();
        if let Some(visible) = &self.visible {
            entries.extend(visible.entries(folder, MAX_FILES)?.ok_or_else(|| {
                Error::usage(format!(
                    "the folder `{folder}` is listed, and passes the limit of 100,000 names"
                ))
                .hint("drop it with `exclude`")
            })?);
        }
        for path in self.given_below(folder) {
            let name = path.below(folder).and_then(|rest| rest.split('/').next()).unwrap_or_default();
            let child = folder.child(name);
            entries.extend(self.given(&child).map(|entry| (child, entry)));
        }
        Ok(entries)
    }

    /// The bytes and mode of a file that the job uses in this role.
    pub fn file(&self, path: &ProjectPath, role: Role) -> Result<(Content, u32)> {
        let role = match (self.job.input_set.items.get(path), self.job.learned.get(path)) {
            (Some(Item::File { content, .. }), learned) if learned.is_none_or(|&known| known >= role) => {
                return Ok((content.clone(), self.mode(path)?));
            }
            _ => role,
        };
        Ok((self.tree.content(path, role)?, if role == Role::Run { 0o755 } else { self.mode(path)? }))
    }

    pub fn mode(&self, path: &ProjectPath) -> Result<u32> {
        Ok(match self.given(path) {
            Some(_) => self.job.input_set.mode(path),
            None if self.tree.entry(path)? == Some(Entry::File { executable: false }) => 0o644,
            None => 0o755,
        })
    }

    pub fn is_given(&self, path: &ProjectPath) -> bool {
        self.given(path).is_some()
    }

    /// Whether the job would be given it with no lock.
    pub fn is_traced(&self, path: &ProjectPath) -> bool {
        let own = self.job.input_set.items.get_key_value(path).map(|(path, _)| path);
        path.is_root()
            || own.into_iter().chain(self.given_below(path)).any(|it| !self.job.learned.contains_key(it))
    }

    /// For a path that the job does not find: whether it would find a new file there.
    pub fn could_show(&self, path: &ProjectPath) -> Result<bool> {
        let Some(visible) = &self.visible else { return Ok(false) };
        Ok(!visible.would_hide(path)?)
    }

    pub fn learns(&self) -> bool {
        self.visible.is_some()
    }

    fn given(&self, path: &ProjectPath) -> Option<Entry> {
        match self.job.input_set.items.get(path) {
            Some(&Item::File { executable, .. }) => Some(Entry::File { executable }),
            Some(Item::Link { target }) => Some(Entry::Link { target: target.clone() }),
            Some(Item::Folder) => Some(Entry::Folder),
            None => (path.is_root() || self.job.input_set.fills(path)).then_some(Entry::Folder),
        }
    }

    fn given_below(&self, folder: &ProjectPath) -> impl Iterator<Item = &'a ProjectPath> {
        let prefix = if folder.is_root() { String::new() } else { format!("{folder}/") };
        let from =
            self.job.input_set.items.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let below = from.map(|(path, _)| path).take_while(move |path| path.as_str().starts_with(&prefix));
        below.filter(|path| !path.is_root())
    }
}
