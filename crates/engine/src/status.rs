//! Asks the backend and the registry what they have of each plan, and so how it stands.

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tmpl_backend::{Query, Requirements};
use tmpl_base::error::Result;
use tmpl_model::plan::{Plan, Reason};
use tmpl_model::project::Requirement;
use tmpl_model::receipt::{BuildHistory, Receipt};

use crate::decide::{Decision, Known, State, Work, decide};
use crate::explanation::Explanation;
use crate::recipe::{Recipe, is_child_of};
use crate::{Options, Workspace};

const READS_AT_ONCE: usize = 4;
/// Early enough for a `build` that runs once a week.
const RENEWAL: SignedDuration = SignedDuration::from_hours(7 * 24 + 12);

#[derive(Clone, Debug)]
pub struct Status {
    pub(super) known: Known,
    /// These three are the decision for a `build` with no flags.
    pub state: State,
    pub held: bool,
    pub work: Work,
    pub reasons: Vec<Reason>,
    pub record: BuildHistory,
    /// The build that `build` would settle on without making one: the published one if that fits.
    pub usable: Option<Receipt>,
    /// When the backend will erase the published build.
    pub expires: Option<Timestamp>,
    /// The registry's published build is not the one that has the name on this machine.
    pub behind: bool,
}

impl Status {
    pub fn needs_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// The build that `Work::renew` is for.
    pub(super) fn to_renew(&self) -> Option<&Receipt> {
        if self.held { self.record.published() } else { self.usable.as_ref() }.filter(|_| self.work.renew)
    }
}

/// Whether a build was made on the very build that its parent has now.
pub fn stands_on(receipt: &Receipt, parent: Option<&Status>) -> bool {
    parent.is_none_or(|parent| parent.usable.as_ref().is_some_and(|now| is_child_of(receipt, now)))
}

impl Workspace {
    pub async fn observe(&self, plan: &Plan, parent: Option<&Status>) -> Result<Status> {
        let own = self.interrupt().guard(self.own_record(&plan.name)).await?;
        self.status_from(own, plan, parent).await
    }

    /// `plans` has parents first.
    pub async fn observe_all(&self, plans: &[Rc<Plan>]) -> Result<Vec<Status>> {
        // A run with nothing to do spends most of its time waiting for a daemon's or a service's answers.
        let records = stream::iter(plans).map(|plan| self.own_record(&plan.name));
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

    async fn status_from(&self, own: BuildHistory, plan: &Plan, parent: Option<&Status>) -> Result<Status> {
        let named_here = own.published.clone();
        let record = self.joined(&plan.name, own, Query::fingerprint(plan.fingerprint)).await?;
        let behind = record.published.is_some() && record.published != named_here;
        let withheld = self.obstacles(plan, parent).await?;
        Ok(Status { behind, ..self.assess(plan, record, withheld, parent)? })
    }

    /// Gathers the facts, and has them decided on and explained.
    pub(super) fn assess(
        &self,
        plan: &Plan,
        mut record: BuildHistory,
        withheld: Vec<Reason>,
        parent: Option<&Status>,
    ) -> Result<Status> {
        self.drop_unlimited_proofs(&mut record);
        record.builds.iter_mut().for_each(Receipt::unpack);
        let is_withheld = !withheld.is_empty();
        let may_serve = |receipt: &Receipt| {
            !is_withheld && stands_on(receipt, parent) && receipt.unrecorded.holds(&self.tree)
        };
        let (known, usable) = Known::of(&Recipe::of(plan), &record, may_serve, |it| self.expires_soon(it));

        let mut explanation = Explanation::new(&record, usable, withheld);
        if !is_withheld && !known.is_unpinned {
            explanation.compare(plan, parent, &self.tree);
            if usable.is_none() {
                let last =
                    self.journal(&plan.name).last()?.filter(|last| last.fingerprint == plan.fingerprint);
                explanation.last_failure = last.and_then(|last| last.failure);
            }
        }
        let known = Known {
            is_withheld,
            last_run_failed: explanation.last_failure.is_some(),
            was_rolled_back_before_upgrade: explanation.rolled_back_before_upgrade.is_some(),
            parent_is_held: parent.is_some_and(|parent| parent.held),
            ..known
        };
        let decision @ Decision { state, hold, work } = decide(&known, &Options::default());
        let (reasons, usable) = (explanation.into_reasons(plan, &decision), usable.cloned());
        let expires = record.published().and_then(|receipt| self.expiry(receipt));
        Ok(Status {
            known,
            state,
            held: hold.is_some(),
            work,
            reasons,
            record,
            usable,
            expires,
            behind: false,
        })
    }

    /// When the backend will erase a build by itself, if ever.
    pub fn expiry(&self, receipt: &Receipt) -> Option<Timestamp> {
        self.backend.expiry.as_ref()?.expires(receipt)
    }

    pub(super) fn expires_soon(&self, receipt: &Receipt) -> bool {
        self.expiry(receipt).is_some_and(|end| end.duration_since(self.now()) < RENEWAL)
    }

    /// What passed with no limit says nothing of a size, and serves only a project that asks for none.
    pub(super) fn drop_unlimited_proofs(&self, record: &mut BuildHistory) {
        if !self.backend.capabilities.may_be_unlimited {
            for receipt in &mut record.builds {
                receipt.proofs.retain(|proof| !proof.passed || proof.was_limited());
            }
        }
    }

    async fn obstacles(&self, plan: &Plan, parent: Option<&Status>) -> Result<Vec<Reason>> {
        let mut reasons = Vec::from_iter(plan.base.misfit(self.backend.kind));
        for requirement in &plan.requires {
            if let Requirement::License(name) = requirement
                && !self.accepted.contains(name)
            {
                reasons.push(Reason::unaccepted(name));
            }
        }
        let need = Requirements { size: plan.target.size, min_size: plan.min_size, kvm: plan.needs_kvm() };
        let obstacles = self.interrupt().guard(self.backend.runtime.obstacles(&need)).await?;
        let obstacles = obstacles.into_iter().chain(self.obstacle_to_services(&plan.fork));
        reasons.extend(obstacles.map(Reason::from));
        let inherited = parent.filter(|parent| parent.state == State::Withheld).map(|parent| &parent.reasons);
        let inherited: Vec<_> =
            inherited.into_iter().flatten().filter(|r| !reasons.contains(r)).cloned().collect();
        Ok([reasons, inherited].concat())
    }
}
