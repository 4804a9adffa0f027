//! `status` as a GitHub Actions job matrix: the templates that have work due, parents first.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tmpl_model::plan::Plan;

use super::{Due, Row};

pub fn matrix(rows: &[Row]) -> Value {
    let due: Vec<_> = rows.iter().filter_map(|row| Some((row.plan?, row.state, row.due?))).collect();
    // A matrix runs all at once, so a pipeline needs to be told what can. Nobody waits for a name to move.
    let awaited = |name: &str| {
        due.iter().any(|(plan, _, due)| plan.name == name && matches!(due, Due::Build | Due::Verify))
    };
    let wave = |plan: &Plan| {
        let ancestors = std::iter::successors(plan.parent.as_deref(), |plan| plan.parent.as_deref());
        ancestors.filter(|plan| awaited(&plan.name)).count()
    };
    let mut waves: Vec<_> = due.iter().map(|job| (wave(job.0), job)).collect();
    waves.sort_by_key(|(wave, (plan, ..))| (*wave, plan.lineage().len(), &plan.name));
    let jobs = waves.into_iter().map(|(wave, (plan, state, due))| {
        json!({
            "name": plan.name,
            "state": state,
            "action": due,
            "parent": plan.parent.as_ref().map(|parent| &parent.name),
            "wave": wave,
            "size": plan.target.size,
            "kvm": plan.needs_kvm(),
            "secrets": BTreeSet::from_iter(plan.jobs().flat_map(|job| &job.secrets)),
        })
    });
    json!({ "include": jobs.collect::<Vec<_>>() })
}
