//! Why a template stands as it does: the reasons that `status` and `why` print.

use tmpl_model::plan::{Change, Plan, Reason, check_differences, differences};
use tmpl_model::receipt::{BuildHistory, Receipt};
use tmpl_trace::tree::Tree;

use crate::Status;
use crate::cached_layers::would_time_out;
use crate::decide::{Decision, Hold, State};
use crate::status::stands_on;

pub(super) struct Explanation<'a> {
    record: &'a BuildHistory,
    usable: Option<&'a Receipt>,
    reasons: Vec<Reason>,
    pub last_failure: Option<String>,
    pub rolled_back_before_upgrade: Option<&'a Receipt>,
}

impl<'a> Explanation<'a> {
    pub fn new(record: &'a BuildHistory, usable: Option<&'a Receipt>, withheld: Vec<Reason>) -> Self {
        Self { record, usable, reasons: withheld, last_failure: None, rolled_back_before_upgrade: None }
    }

    /// Adds how the published build differs from the plan.
    pub fn compare(&mut self, plan: &Plan, parent: Option<&Status>, tree: &Tree) {
        match self.record.published() {
            None => self.reasons.extend(self.usable.is_none().then_some(Reason::NeverBuilt)),
            Some(published) if self.usable.is_some_and(|usable| usable.build == published.build) => {}
            Some(published) => self.reasons.extend(staleness(plan, published, parent, tree)),
        }
        // An upgrade moves the fingerprint, and must not undo a rollback.
        if self.usable.is_none() && self.reasons.iter().any(|reason| matches!(reason, Reason::Upgrade { .. }))
        {
            let unchanged =
                |receipt: &&Receipt| Reason::only_upgrade(&differences(&receipt.manifest, &plan.manifest));
            self.rolled_back_before_upgrade =
                self.record.builds.iter().filter(|it| it.rejected).find(unchanged);
        }
    }

    /// The gravest first.
    pub fn into_reasons(self, plan: &Plan, &Decision { state, hold, .. }: &Decision) -> Vec<Reason> {
        let (mut first, mut last) = (Vec::new(), Vec::new());
        first.extend(match hold {
            Some(Hold::RolledBack) => self
                .usable
                .or(self.rolled_back_before_upgrade)
                .map(|it| Reason::RolledBack { build: it.build.clone() }),
            Some(Hold::ParentRolledBack) => {
                plan.parent.as_ref().map(|it| Reason::ParentRolledBack { parent: it.name.clone() })
            }
            None => None,
        });
        match (state, self.usable) {
            (State::Unpinned, _) => last.push(Reason::Unpinned { image: plan.base.image.name.clone() }),
            (State::Failed, usable) => {
                let proof = usable.and_then(|receipt| receipt.proof(&plan.checks_key, plan.target.size));
                let checks = proof
                    .into_iter()
                    .flat_map(|proof| &proof.checks)
                    .filter_map(|check| check.failure.clone());
                first.extend(
                    self.last_failure.into_iter().chain(checks).map(|failure| Reason::Failed { failure }),
                );
            }
            (State::Unverified, Some(receipt)) => {
                last = changed_checks(plan, receipt);
                last.extend(last.is_empty().then_some(Reason::Unproved { size: plan.target.size }));
            }
            (State::Stale | State::Missing, Some(receipt)) if hold.is_none() => {
                last.push(Reason::Unpublished { build: receipt.build.clone() });
            }
            _ => {}
        }
        [first, self.reasons, last].into_iter().flatten().collect()
    }
}

pub(super) fn staleness(
    plan: &Plan,
    published: &Receipt,
    parent: Option<&Status>,
    tree: &Tree,
) -> Vec<Reason> {
    let mut reasons = differences(&published.manifest, &plan.manifest);
    if published.fingerprint == plan.fingerprint {
        reasons.extend(overruns(plan, published));
        let changed = published.unrecorded.changed(tree);
        reasons.extend(changed.map(|path| Reason::Input { change: Change::Changed, path: path.to_string() }));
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
