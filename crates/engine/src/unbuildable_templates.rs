//! When a withheld template is an error. A call that names none skips one for a need of its own, such as a
//! licence, but is never green because the backend can build nothing.

use std::rc::Rc;

use tmpl_backend::Requirements;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::Size;
use tmpl_model::plan::{Plan, Reason};

use crate::{State, Status, Workspace};

impl Workspace {
    pub(super) async fn refuse_withheld(
        &self,
        names: &[String],
        plans: &[Rc<Plan>],
        statuses: &[Status],
    ) -> Result<()> {
        let mut withheld = plans.iter().zip(statuses).filter(|(_, status)| status.state == State::Withheld);
        if let Some((plan, status)) = withheld.find(|(plan, _)| names.contains(&plan.name)) {
            return Err(explained(format!("`{}` cannot be built here", plan.name), &status.reasons));
        }
        self.refuse_unusable_backend(plans, statuses).await
    }

    pub async fn refuse_unusable_backend(&self, plans: &[Rc<Plan>], statuses: &[Status]) -> Result<()> {
        if statuses.is_empty() || statuses.iter().any(|status| status.state != State::Withheld) {
            return Ok(());
        }
        let least = Requirements { size: Size::new(1, 1), min_size: None, kvm: false };
        let obstacles = self.interrupt().guard(self.backend.runtime.obstacles(&least)).await?;
        let mut reasons: Vec<_> = obstacles.into_iter().map(Reason::from).collect();
        let misfit = |plan: &Rc<Plan>| {
            plan.base
                .misfit(self.backend.kind)
                .or_else(|| self.obstacle_to_services(&plan.fork).map(Reason::from))
        };
        if reasons.is_empty() && plans.iter().all(|plan| misfit(plan).is_some()) {
            reasons.extend(misfit(&plans[0]));
        }
        match reasons.is_empty() {
            true => Ok(()),
            false => {
                Err(explained(format!("the {} backend can build nothing here", self.backend.kind), &reasons))
            }
        }
    }
}

fn explained(message: String, reasons: &[Reason]) -> Error {
    reasons.iter().fold(Error::usage(message), |error, reason| match reason {
        Reason::Withheld { problem, remedy } => error.detail(problem).hint(remedy),
        _ => error,
    })
}
