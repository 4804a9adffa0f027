//! Answers a watch's questions about one run of a job, and notes what they were.

use std::collections::{BTreeMap, HashMap, HashSet};

use tmpl_base::error::Result;
use tmpl_trace::tree::{Content, Entry, ProjectPath};

use super::read_set::{Depth, Listing, Use};
use super::template_lock::{MAX_FACTS, too_many_facts};
use super::{Access, Answer, Placeholder, Program, Question, ReadSet, View};
use crate::plan::Work;

/// Past either, a folder counts as listed in place of each further name that is not in it. That bounds the memory
/// for a job that makes or tries a million.
const MAX_ABSENT_IN_FOLDER: usize = 1000;
const MAX_ABSENT: usize = 20_000;

pub struct Observer<'a> {
    view: View<'a>,
    uses: BTreeMap<ProjectPath, Use>,
    /// The folders whose names are in the guest.
    laid_out: HashSet<ProjectPath>,
    /// How many absent paths each folder was asked for.
    absent: HashMap<ProjectPath, usize>,
    absent_in_all: usize,
    supplied: usize,
}

impl<'a> Observer<'a> {
    pub fn new(view: View<'a>) -> Self {
        // tmpl itself reads these, to choose their interpreter.
        let scripts = if let Work::Scripts { paths, .. } = &view.job.work { &paths[..] } else { &[] };
        let uses =
            scripts.iter().map(|path| (path.clone(), Use { depth: Depth::Run, listing: None })).collect();
        let (laid_out, absent) = Default::default();
        Self { view, uses, laid_out, absent, absent_in_all: 0, supplied: 0 }
    }

    pub fn view(&self) -> &View<'a> {
        &self.view
    }

    /// Also returns the bytes that are to follow the answer.
    pub fn answer(&mut self, question: &Question) -> Result<(Answer, Option<Content>)> {
        let Question { path, by, .. } = question;
        let mut answer = Answer::default();
        if question.access == Access::Replaces && *by != Program::Remover {
            // Nothing can be made in a folder that is not there.
            path.parent().inspect(|folder| self.deepen(folder, Depth::Examined));
        }
        let Some(entry) = self.view.entry(path)? else {
            if question.access != Access::Passes {
                self.note_absent(question, &mut answer)?;
            }
            return Ok((answer, None));
        };
        let before = self.uses.get(path).map_or(Depth::Touched, |used| used.depth);
        let depth = self.depth(question, &entry)?;
        self.deepen(path, depth);
        answer.placeholders.push(self.placeholder(path.clone(), entry.clone())?);
        match (entry, question.access) {
            (Entry::Folder, Access::Lists) if *by != Program::Remover => {
                let listing = match by {
                    Program::Python => Listing::Python,
                    Program::Shell | Program::Finder => Listing::Modelled,
                    _ => Listing::Other,
                };
                self.list(path, listing, &mut answer)?;
            }
            // Now, since tar fails on a folder that changes between a look at it and its listing. What is wrong
            // with one matters only if it is listed.
            (Entry::Folder, access) if access != Access::Passes => _ = self.lay_out(path, &mut answer),
            (Entry::File { .. }, _) if depth > before => {
                let (content, mode) = self.view.file(path, depth.role())?;
                if !self.has(path, before, &content, mode)? {
                    self.supplied += 1;
                    if self.supplied > MAX_FACTS {
                        return Err(too_many_facts(path));
                    }
                    answer.content = Some((mode, content.size));
                    return Ok((answer, Some(content)));
                }
            }
            _ => {}
        }
        Ok((answer, None))
    }

    pub fn finish(self) -> Result<ReadSet> {
        ReadSet::of(self.uses, &self.view)
    }

    fn depth(&self, Question { path, access, by }: &Question, entry: &Entry) -> Result<Depth> {
        Ok(match (access, entry) {
            _ if *by == Program::Remover => Depth::Touched,
            (Access::Passes, Entry::Link { .. }) => Depth::Examined,
            (Access::Passes | Access::Replaces, _) => Depth::Touched,
            (Access::Runs, Entry::File { .. }) => Depth::Run,
            (Access::Reads, Entry::File { .. }) if *by == Program::Shell && self.is_script(path)? => {
                Depth::Sourced
            }
            (Access::Reads, Entry::File { .. }) => Depth::Read,
            _ => Depth::Examined,
        })
    }

    /// A shell opens a file in the same way to source it as for a redirection, which must get the very bytes.
    fn is_script(&self, path: &ProjectPath) -> Result<bool> {
        if self.view.is_traced(path) {
            return Ok(false);
        }
        let has_shebang =
            |head: Vec<u8>| head.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&head).starts_with(b"#!");
        Ok([".sh", ".bash", ".env"].iter().any(|ending| path.name().ends_with(ending))
            || has_shebang(self.view.tree.head(path, 5)?))
    }

    /// Whether the guest's copy, which has been used to that depth, is this one already.
    fn has(&self, path: &ProjectPath, depth: Depth, content: &Content, mode: u32) -> Result<bool> {
        if depth == Depth::Touched && !self.view.is_given(path) {
            return Ok(false);
        }
        let (old, old_mode) = self.view.file(path, depth.role())?;
        Ok((old.digest, old_mode) == (content.digest, mode))
    }

    fn note_absent(&mut self, question: &Question, answer: &mut Answer) -> Result<()> {
        let is_new = !self.uses.contains_key(&question.path);
        let is_sought = question.access != Access::Replaces && question.by != Program::Remover;
        // What the job made before it looked is its own.
        if is_new {
            self.deepen(&question.path, if is_sought { Depth::Examined } else { Depth::Touched });
            let (folder, _) = self.view.reach(&question.path)?;
            let count = self.absent.entry(folder.clone()).or_default();
            (*count, self.absent_in_all) = (*count + 1, self.absent_in_all + 1);
            if *count > MAX_ABSENT_IN_FOLDER || self.absent_in_all > MAX_ABSENT {
                self.list(&folder, Listing::Other, answer)?;
            }
        }
        Ok(())
    }

    fn list(&mut self, folder: &ProjectPath, listing: Listing, answer: &mut Answer) -> Result<()> {
        self.lay_out(folder, answer)?;
        let used = self.uses.entry(folder.clone()).or_default();
        used.listing = match used.listing {
            // Each of the two lesser kinds excuses only itself.
            Some(earlier) if earlier != listing => Some(Listing::Other),
            _ => Some(listing),
        };
        // The lesser kinds may not cover a new file, so there the names that are tried still matter.
        answer.listed = (used.listing == Some(Listing::Other)).then(|| folder.clone());
        Ok(())
    }

    fn lay_out(&mut self, folder: &ProjectPath, answer: &mut Answer) -> Result<()> {
        if !self.laid_out.contains(folder) {
            for (path, entry) in self.view.entries(folder)? {
                answer.placeholders.push(self.placeholder(path, entry)?);
            }
            self.laid_out.insert(folder.clone());
        }
        Ok(())
    }

    fn placeholder(&self, path: ProjectPath, entry: Entry) -> Result<(ProjectPath, Placeholder)> {
        let placeholder = match entry {
            _ if self.view.is_given(&path) => Placeholder::Given,
            Entry::File { .. } => Placeholder::File { mode: self.view.mode(&path)? },
            Entry::Folder => Placeholder::Folder,
            Entry::Link { target } => Placeholder::Link { target },
        };
        Ok((path, placeholder))
    }

    fn deepen(&mut self, path: &ProjectPath, depth: Depth) {
        let used = self.uses.entry(path.clone()).or_default();
        used.depth = used.depth.max(depth);
    }
}
