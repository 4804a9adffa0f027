//! Adds to a job's traced inputs what its template's lock has for it.

use std::collections::BTreeSet;

use tmpl_base::error::{Place, Result};
use tmpl_trace::explain::LockLine;
use tmpl_trace::tree::{Entry, ProjectPath, Role, Tree, Visible};

use super::Job;
use crate::reads::{Fact, Lesson};

/// The start of a field's name for something in a folder that a job lists.
pub(super) const LISTED: &str = "listed:";

const UNWATCHED: &str = "no watch can tell here what the job reads of it";
/// Programs in these languages read variables, as shell scripts do.
const CODE: [&str; 5] = [".py", ".js", ".pl", ".rb", ".mk"];

pub(super) fn add(job: &mut Job, tree: &Tree, facts: Vec<(ProjectPath, Fact, Place)>) -> Result<()> {
    let Some(request) = job.trace.request.clone().filter(|request| request.follow && !facts.is_empty())
    else {
        return Ok(());
    };
    let mut all = Lesson::default();
    all.add(facts.iter().map(|(path, fact, _)| (path.clone(), *fact)));
    job.facts = all.facts;
    let mut learner =
        Learner { job, tree, visible: Visible::new(tree, &request.exclude)?, seen: BTreeSet::new() };
    for (path, fact, place) in facts {
        // A watch would supply whatever has turned up since. Without one, it has to be shipped.
        let widens = (!request.watched && fact != Fact::Imports).then_some(UNWATCHED);
        let line = LockLine { place, verb: fact.deed(), object: path, widens };
        learner.apply(fact, &line).map_err(|error| error.at(&line.place))?;
    }
    Ok(())
}

struct Learner<'a> {
    job: &'a mut Job,
    tree: &'a Tree,
    visible: Visible<'a>,
    /// What has been taken whole.
    seen: BTreeSet<ProjectPath>,
}

impl Learner<'_> {
    fn apply(&mut self, fact: Fact, line: &LockLine) -> Result<()> {
        let Some((path, entry)) = self.find(&line.object)? else { return Ok(()) };
        self.take(&path, if path == line.object { fact.role() } else { Role::Data }, line)?;
        match (entry, fact) {
            (Entry::Link { .. }, _) if line.widens.is_some() && fact != Fact::Read => self.widen(&path, line),
            (Entry::Link { .. }, _) if line.widens.is_some() => self.follow(&line.object, fact.role(), line),
            (Entry::Folder, Fact::Absent | Fact::Listed) if line.widens.is_some() => self.widen(&path, line),
            (Entry::Folder, Fact::Listed | Fact::Imports) if self.is_watched() => {
                for (path, entry) in self.entries(&path)? {
                    self.job.section.set(format!("{LISTED}{path}"), entry.kind());
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn is_watched(&self) -> bool {
        self.job.trace.request.as_ref().is_some_and(|request| request.watched)
    }

    /// `path`, or a link that now stands on the way to it.
    fn find(&self, path: &ProjectPath) -> Result<Option<(ProjectPath, Entry)>> {
        for place in path.ancestors() {
            if let Some(entry) = self.visible.entry(&place)? {
                return Ok((place == *path || matches!(entry, Entry::Link { .. })).then_some((place, entry)));
            }
        }
        Ok(None)
    }

    fn entries(&self, folder: &ProjectPath) -> Result<Vec<(ProjectPath, Entry)>> {
        Ok(self.visible.entries(folder, usize::MAX)?.unwrap_or_default())
    }

    /// Takes what `path` leads to, and the links on the way. One that leaves the project leads to the guest's file.
    fn follow(&mut self, path: &ProjectPath, role: Role, line: &LockLine) -> Result<()> {
        let Ok(found) = self.tree.resolve(path) else { return Ok(()) };
        for (path, role) in found.through.iter().map(|link| (link, Role::Data)).chain([(&found.path, role)]) {
            if self.visible.entry(path)?.is_some() {
                self.take(path, role, line)?;
            }
        }
        Ok(())
    }

    fn widen(&mut self, top: &ProjectPath, line: &LockLine) -> Result<()> {
        let mut pending = vec![top.clone()];
        while let Some(path) = pending.pop() {
            self.follow(&path, Role::Data, line)?;
            match self.tree.resolve(&path) {
                Ok(found) if found.entry == Some(Entry::Folder) && self.seen.insert(found.path.clone()) => {
                    pending.extend(self.entries(&found.path)?.into_iter().map(|(path, _)| path));
                }
                Ok(_) => {}
                Err(_) => self.take(&path, Role::Data, line)?,
            }
        }
        Ok(())
    }

    fn take(&mut self, path: &ProjectPath, role: Role, line: &LockLine) -> Result<()> {
        let job = &mut *self.job;
        let is_given = path.is_root() || job.input_set.items.contains_key(path) || job.input_set.fills(path);
        if is_given && job.learned.get(path).is_none_or(|&known| known >= role) {
            return Ok(());
        }
        job.input_set.add(self.tree, path, role)?;
        job.trace.add_learned(path, role, line);
        job.learned.insert(path.clone(), role);
        let is_code = role > Role::Data || CODE.iter().any(|ending| path.name().ends_with(ending));
        if is_code && matches!(self.tree.entry(path)?, Some(Entry::File { .. })) {
            let text = self.tree.head(path, tmpl_trace::tree::TEXT_LIMIT)?;
            let mentioned =
                job.env.keys().filter(|name| memchr::memmem::find(&text, name.as_bytes()).is_some());
            job.trace.variables_read.extend(mentioned.cloned());
        }
        Ok(())
    }
}
