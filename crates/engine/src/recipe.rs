//! As much of a plan as it takes to tell which builds fit it, though not why the others do not.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::target::Size;
use tmpl_model::plan::Plan;
use tmpl_model::receipt::Receipt;

use crate::cached_layers::would_time_out;

#[derive(Serialize, Deserialize)]
pub(super) struct Recipe {
    pub name: String,
    pub pinned: bool,
    pub fingerprint: Digest,
    pub checks_key: Digest,
    pub size: Size,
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
}

pub(super) fn is_child_of(receipt: &Receipt, parent: &Receipt) -> bool {
    receipt.parent.as_ref().is_some_and(|then| then.build == parent.build)
}
