//! How a plan stands against what the backend has, and why.

use std::fmt;
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use tmpl_backend::Requirements;
use tmpl_base::error::Result;
use tmpl_base::target::BackendKind;
use tmpl_fetch::registry::Seek;
use tmpl_model::plan::{Plan, Reason, check_differences, differences};
use tmpl_model::project::Requirement;
use tmpl_model::receipt::{Receipt, Record};

use crate::Workspace;
use crate::build_steps::would_time_out;
use crate::recipe::{Recipe, is_child_of};

const READS_AT_ONCE: usize = 4;
/// Early enough for a `build` that runs once a week.
const RENEWAL: SignedDuration = SignedDuration::from_hours(7 * 24 + 12);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Current,
    Stale,
    Missing,
    Unverified,
    Failed,
    Withheld,
    Unpinned,
    /// It cannot be planned.
    Broken,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub state: State,
    pub reasons: Vec<Reason>,
    pub record: Record,
    /// The build that `build` would settle on without making one: the published one if that fits.
    pub usable: Option<Receipt>,
    /// Only a change or `--force` gets it built: it would be a rejected build again, or stand on one.
    pub held: bool,
    /// When the backend will erase the published build.
    pub expires: Option<Timestamp>,
    /// The build that is to stay in use, if it expires so soon that `build` will renew it.
    pub due: Option<Receipt>,
    /// The registry's published build is not the one that has the name on this machine.
    pub behind: bool,
}

impl Status {
    pub fn needs_work(&self) -> bool {
        self.due.is_some() || (!self.held && !matches!(self.state, State::Current | State::Withheld))
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Whether a build was made on the very build that its parent has now.
pub fn stands_on(receipt: &Receipt, parent: Option<&Status>) -> bool {
    parent.is_none_or(|parent| parent.usable.as_ref().is_some_and(|now| is_child_of(receipt, now)))
}

/// Whether a build is what the plan would give today.
pub(super) fn fits(plan: &Plan, receipt: &Receipt, parent: Option<&Status>) -> bool {
    Recipe::of(plan).describes(receipt) && stands_on(receipt, parent)
}

/// The steps of a build of this very recipe that took longer than they now may.
fn overruns(plan: &Plan, receipt: &Receipt) -> impl Iterator<Item = Reason> {
    // From the end, since only a receipt may begin with the base.
    let steps = plan.steps.iter().rev().zip(receipt.steps.iter().rev());
    let late = steps.filter(|(job, then)| would_time_out(job.timeout, then.seconds, then.timeout_seconds));
    late.map(|(job, then)| Reason::Value {
        job: format!("step `{}`", job.name()),
        field: "timeout".into(),
        old: then.timeout_seconds.map(|seconds| format!("{seconds}s")),
        new: Some(format!("{}s", job.timeout.as_secs_f64())),
    })
}

impl Workspace {
    pub async fn observe(&self, plan: &Plan, parent: Option<&Status>) -> Result<Status> {
        let own = self.interrupt().guard(self.backend.record(&plan.name)).await?;
        self.status_from(own, plan, parent).await
    }

    /// `plans` has parents first.
    pub async fn observe_all(&self, plans: &[Rc<Plan>]) -> Result<Vec<Status>> {
        // A run with nothing to do spends most of its time waiting for a daemon's or a service's answers.
        let records = stream::iter(plans).map(|plan| self.backend.record(&plan.name));
        let records: Vec<_> = self.interrupt().guard(records.buffered(READS_AT_ONCE).try_collect()).await?;
        let mut statuses: Vec<Status> = Vec::new();
        for (plan, own) in plans.iter().zip(records) {
            let parent =
                plans.iter().position(|other| plan.parent.as_ref().is_some_and(|p| Rc::ptr_eq(p, other)));
            let status = self.status_from(own, plan, parent.map(|index| &statuses[index])).await?;
            statuses.push(status);
        }
        Ok(statuses)
    }

    async fn status_from(&self, own: Record, plan: &Plan, parent: Option<&Status>) -> Result<Status> {
        let named_here = own.published.clone();
        let record = self.joined(&plan.name, own, Seek::Fingerprint(plan.fingerprint)).await?;
        let behind = record.published.is_some() && record.published != named_here;
        let withheld = self.obstacles(plan, parent).await?;
        Ok(Status { behind, ..self.assess(plan, record, withheld, parent)? })
    }

    pub(super) fn assess(
        &self,
        plan: &Plan,
        mut record: Record,
        withheld: Vec<Reason>,
        parent: Option<&Status>,
    ) -> Result<Status> {
        self.drop_unlimited_proofs(&mut record);
        record.builds.iter_mut().for_each(Receipt::unpack);
        let (state, mut reasons, usable) = if !withheld.is_empty() {
            (State::Withheld, withheld, None)
        } else if !plan.base.pinned() {
            (State::Unpinned, vec![Reason::Unpinned { image: plan.base.image.name.clone() }], None)
        } else {
            let usable = Recipe::of(plan).usable(&record, |receipt| stands_on(receipt, parent));
            let (state, reasons) = self.judge(plan, &record, usable, parent)?;
            (state, reasons, usable.cloned())
        };
        // An upgrade moves the fingerprint, and must not undo a rollback.
        let before_upgrade = || {
            let mut rejected = record.builds.iter().filter(|receipt| receipt.rejected);
            let unchanged =
                |receipt: &&Receipt| Reason::only_upgrade(&differences(&receipt.manifest, &plan.manifest));
            let upgraded = reasons.iter().any(|reason| matches!(reason, Reason::Upgrade { .. }));
            upgraded.then(|| rejected.find(unchanged)).flatten()
        };
        let rejected = usable.as_ref().or_else(before_upgrade);
        let rejected = rejected.filter(|receipt| receipt.rejected && state != State::Current);
        let hold = match (rejected, plan.parent.as_ref().filter(|_| parent.is_some_and(|parent| parent.held)))
        {
            (Some(receipt), _) => Some(Reason::RolledBack { build: receipt.build.clone() }),
            (None, Some(parent)) if state != State::Withheld && state != State::Current => {
                Some(Reason::ParentRolledBack { parent: parent.name.clone() })
            }
            _ => None,
        };
        let held = hold.is_some();
        reasons.retain(|reason| !(held && matches!(reason, Reason::Unpublished { .. })));
        reasons.splice(..0, hold);
        let expires = record.published().and_then(|receipt| self.backend.expiry(receipt));
        let due = if held { record.published() } else { usable.as_ref() };
        let due = due.filter(|receipt| self.is_due(receipt)).cloned();
        Ok(Status { state, reasons, record, usable, held, expires, due, behind: false })
    }

    /// What passed with no limit says nothing of a size, and serves only a project that asks for none.
    pub(super) fn drop_unlimited_proofs(&self, record: &mut Record) {
        if !(self.kind == BackendKind::Docker && self.project.settings.docker.unlimited) {
            for receipt in &mut record.builds {
                receipt.proofs.retain(|proof| !proof.passed || proof.was_limited());
            }
        }
    }

    pub(super) fn is_due(&self, receipt: &Receipt) -> bool {
        self.backend.expiry(receipt).is_some_and(|end| end.duration_since(Timestamp::now()) < RENEWAL)
    }

    async fn obstacles(&self, plan: &Plan, parent: Option<&Status>) -> Result<Vec<Reason>> {
        let mut reasons = Vec::from_iter(plan.base.misfit(self.kind));
        for requirement in &plan.requires {
            if let Requirement::License(name) = requirement
                && !self.accepted.contains(name)
            {
                reasons.push(Reason::unaccepted(name));
            }
        }
        let need = Requirements { size: plan.target.size, min_size: plan.min_size, kvm: plan.needs_kvm() };
        let obstacles = self.interrupt().guard(self.backend.obstacles(&need)).await?;
        let obstacles = obstacles.into_iter().chain(self.obstacle_to_services(&plan.fork));
        reasons.extend(obstacles.map(Reason::from));
        let inherited = parent.filter(|parent| parent.state == State::Withheld).map(|parent| &parent.reasons);
        let inherited: Vec<_> =
            inherited.into_iter().flatten().filter(|r| !reasons.contains(r)).cloned().collect();
        Ok([reasons, inherited].concat())
    }

    fn judge(
        &self,
        plan: &Plan,
        record: &Record,
        usable: Option<&Receipt>,
        parent: Option<&Status>,
    ) -> Result<(State, Vec<Reason>)> {
        let published = record.published();
        let (mut state, mut reasons) = match published {
            None => (State::Missing, usable.is_none().then_some(Reason::NeverBuilt).into_iter().collect()),
            Some(published) if usable.is_some_and(|usable| usable.build == published.build) => {
                (State::Current, Vec::new())
            }
            Some(published) => (State::Stale, staleness(plan, published, parent)),
        };
        let Some(receipt) = usable else {
            let last = self.journal(&plan.name).last()?.filter(|last| last.fingerprint == plan.fingerprint);
            if let Some(failure) = last.and_then(|last| last.failure) {
                state = State::Failed;
                reasons.insert(0, Reason::Failed { failure });
            }
            return Ok((state, reasons));
        };
        match receipt.proof(&plan.checks_key, plan.target.size) {
            Some(proof) if !proof.passed => {
                let failures = proof.checks.iter().filter_map(|check| check.failure.clone());
                reasons.splice(..0, failures.map(|failure| Reason::Failed { failure }));
                state = State::Failed;
            }
            Some(_) if state == State::Current => {}
            Some(_) => reasons.push(Reason::Unpublished { build: receipt.build.clone() }),
            None => {
                let changed = changed_checks(plan, receipt);
                let unproved = changed.is_empty().then_some(Reason::Unproved { size: plan.target.size });
                reasons.extend(changed.into_iter().chain(unproved));
                state = State::Unverified;
            }
        }
        Ok((state, reasons))
    }
}

pub(super) fn staleness(plan: &Plan, published: &Receipt, parent: Option<&Status>) -> Vec<Reason> {
    let mut reasons = differences(&published.manifest, &plan.manifest);
    if published.fingerprint == plan.fingerprint {
        reasons.extend(overruns(plan, published));
    }
    if let (Some(parent_plan), Some(parent), Some(then)) = (&plan.parent, parent, &published.parent) {
        let then = parent.record.builds.iter().find(|receipt| receipt.build == then.build);
        let changed = reasons.iter_mut().find_map(|reason| match reason {
            Reason::ParentChanged { reasons, .. } => Some(reasons),
            _ => None,
        });
        match changed {
            // A stale parent knows its reasons down to the image. A rebuilt one has to be compared anew.
            Some(inner) => match then {
                Some(then) if parent.record.published.as_ref() == Some(&then.build) => {
                    inner.clone_from(&parent.reasons)
                }
                Some(then) => *inner = differences(&then.manifest, &parent_plan.manifest),
                None => {}
            },
            None if stands_on(published, Some(parent)) => {}
            None => reasons.insert(0, Reason::ParentRebuilt { parent: parent_plan.name.clone() }),
        }
    }
    reasons
}

fn changed_checks(plan: &Plan, receipt: &Receipt) -> Vec<Reason> {
    match receipt.proofs.last() {
        // Of a proof that another runner made, a backend or a registry may keep too little to compare.
        Some(last) if last.key == last.key.abbreviated() || last.is_abridged() => Vec::new(),
        Some(last) if receipt.proofs.iter().all(|proof| !proof.is_of(&plan.checks_key)) => {
            check_differences(&last.manifest, &plan.check_sections())
        }
        _ => Vec::new(),
    }
}
