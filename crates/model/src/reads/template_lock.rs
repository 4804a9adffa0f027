//! `templates/NAME.lock`: what a template's steps and checks were seen to read beyond what the tracer finds, and what
//! its pinned steps fetched.

mod fetch_entries;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Error, Place, Result};
use tmpl_base::target::Arch;
use tmpl_trace::tree::{ProjectPath, Role, Tree};
use toml::Spanned;

use crate::fetches::Scopes;
use crate::lock_file::{self, Format};
use crate::project::{Document, Project};

const FORMAT: Format =
    Format { version: 1, writer: "tmpl build --backend local", updater: "tmpl build --backend local" };
pub(super) const MAX_FACTS: usize = 25_000;

pub type Facts = BTreeMap<ProjectPath, Fact>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fact {
    /// It was looked for, and was not there.
    Absent,
    Read,
    Sourced,
    Run,
    /// A folder that Python listed, and from which it took nothing but modules.
    Imports,
    Listed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Step,
    Check,
}

/// What the jobs of one name were seen to read.
#[derive(Default)]
pub struct Lesson {
    pub facts: Facts,
    /// They all ran to their end, so whatever else the lock has for them is not used.
    pub is_complete: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u32,
    #[serde(default)]
    step: BTreeMap<String, JobLock>,
    #[serde(default)]
    check: BTreeMap<String, JobLock>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct JobLock {
    /// Every architecture's count for all. They are apart so that a run on one drops nothing that another reads.
    files: BTreeMap<Arch, BTreeMap<ProjectPath, Spanned<Fact>>>,
    fetches: Scopes,
}

pub struct TemplateLock {
    file: String,
    document: Document,
    contents: Contents,
}

impl Fact {
    pub(super) fn of(role: Role) -> Self {
        match role {
            Role::Data => Self::Read,
            Role::Sourced => Self::Sourced,
            Role::Run => Self::Run,
        }
    }

    pub fn role(self) -> Role {
        match self {
            Self::Run => Role::Run,
            Self::Sourced => Role::Sourced,
            _ => Role::Data,
        }
    }

    pub fn deed(self) -> &'static str {
        match self {
            Self::Absent => "looks for",
            Self::Read => "reads",
            Self::Sourced => "sources",
            Self::Run => "runs",
            Self::Imports => "imports from",
            Self::Listed => "lists",
        }
    }
}

impl Lesson {
    /// Of two facts about one path, the greater counts.
    pub fn add(&mut self, facts: impl IntoIterator<Item = (ProjectPath, Fact)>) {
        for (path, fact) in facts {
            self.facts.entry(path).and_modify(|known| *known = fact.max(*known)).or_insert(fact);
        }
    }
}

impl PartialEq for TemplateLock {
    fn eq(&self, other: &Self) -> bool {
        self.contents == other.contents
    }
}

impl fmt::Display for JobKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Step => "step",
            Self::Check => "check",
        })
    }
}

impl TemplateLock {
    /// From the project's folder.
    pub fn file_of(template: &str) -> String {
        format!("templates/{template}.lock")
    }

    /// One that does not exist is empty.
    pub fn read(project: &Project, tree: &Tree, template: &str) -> Result<Self> {
        let file = Self::file_of(template);
        let path = project.folder.join(&file);
        let (text, contents) = match lock_file::read(&path, &file)? {
            Some(text) => lock_file::parse(&text, &file, &FORMAT).map(|contents| (text, contents))?,
            None => lock_file::refuse_unfetched(tree, &path).map(|()| Default::default())?,
        };
        Ok(Self { document: Document::of(&file, text), file, contents })
    }

    /// What holds for the jobs called `name`. So does all that is under a name which is not among `declared`: its job
    /// may have been renamed, and only a watched run can tell to what.
    pub fn facts(
        &self,
        kind: JobKind,
        name: &str,
        declared: &BTreeSet<String>,
    ) -> Vec<(ProjectPath, Fact, Place)> {
        let jobs =
            self.contents.jobs(kind).iter().filter(|(other, _)| *other == name || !declared.contains(*other));
        let facts = jobs.flat_map(|(_, job)| job.files.values().flatten());
        facts.map(|(path, fact)| (path.clone(), *fact.get_ref(), self.document.place(fact.span()))).collect()
    }

    pub fn facts_on(&self, arch: Arch, kind: JobKind, name: &str) -> Facts {
        let facts = self.contents.jobs(kind).get(name).and_then(|job| job.files.get(&arch));
        facts.into_iter().flatten().map(|(path, fact)| (path.clone(), *fact.get_ref())).collect()
    }

    /// Returns whether that has changed the file. With `declared`, every job has been heard from, and so the names
    /// that no job has are dropped.
    pub fn record(
        self,
        project: &Project,
        (arch, kind): (Arch, JobKind),
        lessons: BTreeMap<String, Lesson>,
        declared: Option<&BTreeSet<String>>,
    ) -> Result<bool> {
        let mut contents = self.contents.clone();
        let jobs = match kind {
            JobKind::Step => &mut contents.step,
            JobKind::Check => &mut contents.check,
        };
        for (name, mut lesson) in lessons {
            if !lesson.is_complete {
                lesson.add(self.facts_on(arch, kind, &name));
            }
            let files = lesson.facts.into_iter().map(|(path, fact)| (path, Spanned::new(0..0, fact)));
            jobs.entry(name).or_default().files.insert(arch, files.collect());
        }
        jobs.retain(|name, job| {
            let is_gone = declared.is_some_and(|declared| !declared.contains(name));
            job.files.retain(|&other, files| !files.is_empty() && (other != arch || !is_gone));
            !job.is_empty()
        });
        self.replace(project, contents)
    }
}

impl JobLock {
    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.fetches.is_empty()
    }
}

impl Contents {
    fn jobs(&self, kind: JobKind) -> &BTreeMap<String, JobLock> {
        match kind {
            JobKind::Step => &self.step,
            JobKind::Check => &self.check,
        }
    }
}

pub(super) fn too_many_facts(last: &ProjectPath) -> Error {
    Error::usage(format!("with `{last}`, the files that the tracer missed pass the limit of 25,000"))
        .hint("name their folders in `inputs`, or drop them with `exclude`")
}
