//! As much of a plan as it takes to tell which builds fit it, though not why the others do not.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::target::Size;
use tmpl_model::plan::Plan;
use tmpl_model::receipt::{Receipt, Record};

use crate::build_steps::would_time_out;

#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    pub name: String,
    pub pinned: bool,
    pub fingerprint: Digest,
    checks_key: Digest,
    size: Size,
    /// Each step's.
    timeouts: Vec<Duration>,
}

impl Recipe {
    pub fn of(plan: &Plan) -> Self {
        Self {
            name: plan.name.clone(),
            pinned: plan.base.pinned(),
            fingerprint: plan.fingerprint,
            checks_key: plan.checks_key,
            size: plan.target.size,
            timeouts: plan.steps.iter().map(|step| step.timeout).collect(),
        }
    }

    /// Whether a build is of this very recipe, and took no longer than its steps now may.
    pub fn describes(&self, receipt: &Receipt) -> bool {
        // From the end, since only a receipt may begin with the base.
        let mut steps = self.timeouts.iter().rev().zip(receipt.steps.iter().rev());
        receipt.fingerprint == self.fingerprint
            && !steps.any(|(&timeout, then)| would_time_out(timeout, then.seconds, then.timeout_seconds))
    }

    /// Of the builds that fit: the published one, else the newest that is proved, else the newest.
    /// A rejected one comes last.
    pub fn usable<'a>(
        &self,
        record: &'a Record,
        has_right_parent: impl Fn(&Receipt) -> bool,
    ) -> Option<&'a Receipt> {
        let fits = |receipt: &&Receipt| self.describes(receipt) && has_right_parent(receipt);
        let proved =
            |receipt: &&Receipt| receipt.proof(&self.checks_key, self.size).is_some_and(|p| p.passed);
        let best =
            record.builds.iter().filter(fits).min_by_key(|receipt| (receipt.rejected, !proved(receipt)));
        record.published().filter(fits).or(best)
    }
}

pub(super) fn is_child_of(receipt: &Receipt, parent: &Receipt) -> bool {
    receipt.parent.as_ref().is_some_and(|then| then.build == parent.build)
}
