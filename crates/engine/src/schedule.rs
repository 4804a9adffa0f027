//! Works through templates with parents first and a few at a time. A failure stops only its descendants.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tmpl_model::plan::Plan;

use crate::{Action, Outcome, Status};

/// `work` returns no status for a template that its children cannot stand on.
pub async fn parents_first(
    plans: &[Rc<Plan>],
    statuses: Vec<Status>,
    jobs: usize,
    work: impl AsyncFn(&Plan, Status, Option<Rc<Status>>) -> (Outcome, Option<Status>),
) -> Vec<Outcome> {
    let mut waiting: Vec<_> = plans.iter().zip(statuses).collect();
    let mut ended: BTreeMap<&str, (Outcome, Option<Rc<Status>>)> = BTreeMap::new();
    let mut running = FuturesUnordered::new();
    loop {
        while running.len() < jobs.max(1) {
            let free =
                |plan: &Plan| plan.parent.as_ref().is_none_or(|parent| ended.contains_key(&*parent.name));
            let Some(next) = waiting.iter().position(|(plan, _)| free(plan)) else { break };
            let (plan, status) = waiting.remove(next);
            match plan.parent.as_ref().map(|parent| ended[&*parent.name].1.clone()) {
                Some(None) => {
                    drop(ended.insert(&plan.name, (Outcome::new(plan, Action::Skipped, &status), None)))
                }
                parent => {
                    let work = work(plan, status, parent.flatten());
                    running.push(async move { (plan, work.await) });
                }
            }
        }
        let Some((plan, (outcome, status))) = running.next().await else { break };
        ended.insert(&plan.name, (outcome, status.map(Rc::new)));
    }
    plans.iter().filter_map(|plan| ended.remove(&*plan.name)).map(|(outcome, _)| outcome).collect()
}
