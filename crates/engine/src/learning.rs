//! Brings a template's lock up to date with what its steps or checks were seen to read.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tmpl_base::error::{Error, Result};
use tmpl_model::plan::{Job, Plan};
use tmpl_model::reads::{Fact, Facts, JobKind, Lesson, ReadSet, TemplateLock, Unrecorded, View, lessons};

use crate::Run;

const MAX_NOTES: usize = 20;

#[derive(Default)]
pub(super) struct Learning {
    observed: RefCell<Vec<Observed>>,
    /// What `--locked` has kept out of the lock, and is no reason to fail.
    pub unrecorded: RefCell<Unrecorded>,
    /// What an audit has found. The build is then to fail, and learns no more.
    pub audit_missed: RefCell<Vec<String>>,
}

/// What a job was seen to read, in this run or by the run that made its layer.
struct Observed {
    kind: JobKind,
    name: String,
    facts: Facts,
    is_complete: bool,
}

impl Run<'_> {
    /// Under `--locked`, fails if the job's result depends on a file that the fingerprint does not cover.
    pub(super) fn observed(
        &self,
        kind: JobKind,
        job: &Job,
        reads: &ReadSet,
        is_complete: bool,
    ) -> Result<()> {
        if !self.learning.audit_missed.borrow().is_empty() {
            return Ok(());
        }
        let view = View::new(&self.workspace.tree, job)?;
        let known = self.plan.lock.facts_on(self.plan.target.arch, kind, job.name());
        let facts = lessons(reads, &view, &known)?;
        self.workspace.tree.rest();
        let is_new = |(path, fact): &(_, &Fact)| match fact {
            Fact::Absent | Fact::Imports | Fact::Listed => {
                job.facts.get(*path).is_none_or(|known| known < *fact)
            }
            _ => !view.is_given(path),
        };
        let new: Vec<_> = facts.iter().filter(is_new).map(|(path, &fact)| (path, fact)).collect();
        let deed = |&(path, fact): &(_, Fact)| format!("{} `{path}`", fact.deed());
        // The others say only which new files would matter.
        let (needed, others): (Vec<_>, Vec<_>) =
            new.iter().partition(|(_, it)| !matches!(it, Fact::Absent | Fact::Imports));
        if self.options.locked {
            if !needed.is_empty() && is_complete {
                return Err(self.not_in_lock(kind, job, needed.iter().map(deed)));
            }
            let mut of_steps = others.iter().filter(|_| kind == JobKind::Step);
            return of_steps.try_for_each(|(path, _)| {
                self.learning.unrecorded.borrow_mut().add(&self.workspace.tree, path)
            });
        }
        let (ui, label) =
            (self.workspace.ui(), format!("{}: learned that {kind} `{}`", self.plan.name, job.name()));
        needed.iter().take(MAX_NOTES).for_each(|it| ui.note_once(&format!("{label} {}", deed(it))));
        if needed.len() > MAX_NOTES {
            ui.note_once(&format!("{label} reads {} more", needed.len() - MAX_NOTES));
        }
        others.iter().for_each(|it| ui.detail(format!("{label} {}", deed(it))));
        self.learning.observed.borrow_mut().push(Observed {
            kind,
            name: job.name().to_owned(),
            facts,
            is_complete,
        });
        Ok(())
    }

    pub(super) fn not_in_lock(
        &self,
        kind: JobKind,
        job: &Job,
        deeds: impl IntoIterator<Item = String>,
    ) -> Error {
        let (mut deeds, file) = (deeds.into_iter(), TemplateLock::file_of(&self.plan.name));
        let first = deeds.next().unwrap_or_default();
        let error = Error::failed(format!(
            "{kind} `{}` of {} {first}, which is not in {file}",
            job.name(),
            self.plan.name
        ));
        deeds
            .take(MAX_NOTES)
            .fold(error.at(&job.place), |error, deed| error.detail(format!("it also {deed}")))
            .hint(format!("run `tmpl build {}` without `--locked`, and commit {file}", self.plan.name))
    }

    /// Writes what has been observed of the steps, or of the checks. If the lock is then another, returns the plan that
    /// follows from it.
    pub(super) fn relock(&self, kind: JobKind, has_all_steps: bool) -> Result<Option<Plan>> {
        let Self { workspace, plan, .. } = *self;
        let has_fetched = kind == JobKind::Step && self.record_fetches(has_all_steps)?;
        let (is_outdated, has_read) = self.record_reads(kind)?;
        if has_fetched || has_read {
            let file = TemplateLock::file_of(&plan.name);
            workspace.ui().note_once(&format!("{}: updated {file}; commit that", plan.name));
        } else if !is_outdated {
            return Ok(None);
        }
        workspace.relocked.borrow_mut().insert(plan.name.clone());
        self.plan_again().map(Some)
    }

    /// Returns whether the lock had changed since the plan was made, and whether this changes it.
    fn record_reads(&self, kind: JobKind) -> Result<(bool, bool)> {
        let Self { workspace, plan, .. } = *self;
        let observed: Vec<_> =
            self.learning.observed.borrow_mut().extract_if(.., |it| it.kind == kind).collect();
        if !plan.watched || self.options.locked {
            return Ok((false, false));
        }
        // Jobs that have one name share their entries.
        let mut unfinished = BTreeMap::<&str, usize>::new();
        let jobs = if kind == JobKind::Step { &plan.steps } else { &plan.checks };
        jobs.iter()
            .filter(|job| job.runs_code())
            .for_each(|job| *unfinished.entry(job.name()).or_default() += 1);
        let mut lessons = BTreeMap::<String, Lesson>::new();
        for Observed { name, facts, is_complete, .. } in observed {
            let left = unfinished.get_mut(&*name).map_or(0, |left| {
                *left = left.saturating_sub(usize::from(is_complete));
                *left
            });
            let lesson = lessons.entry(name).or_default();
            lesson.add(facts);
            lesson.is_complete = left == 0;
        }
        let declared = unfinished.values().all(|&left| left == 0).then(|| plan.declared(kind));

        // As it is now, since a run for another architecture may have written it.
        let lock = TemplateLock::read(&workspace.project, &workspace.tree, &plan.name)?;
        Ok((lock != plan.lock, lock.record(&workspace.project, (plan.target.arch, kind), lessons, declared)?))
    }

    pub(super) fn plan_again(&self) -> Result<Plan> {
        let plan = self.plan.again(&self.workspace.project, &self.workspace.tree)?;
        self.workspace.tree.rest();
        self.frozen_inputs.copy_jobs(self.workspace, &plan.steps)?;
        self.frozen_inputs.copy_jobs(self.workspace, &plan.checks)?;
        Ok(plan)
    }
}
