//! `status` as a GitHub Actions job matrix: the templates that have work due, parents first.

use serde_json::{Value, json};

use super::{Due, Row};

pub fn matrix(rows: &[Row]) -> Value {
    let due: Vec<_> = rows.iter().filter(|row| row.due.is_some()).collect();
    // A matrix runs all at once, so a pipeline needs to be told what can. Nobody waits for a name to move.
    let awaited = |row: &Row| matches!(row.due, Some(Due::Build | Due::Verify));
    let wave = |row: &Row| {
        let ancestors = std::iter::successors(row.plan.parent.as_deref(), |plan| plan.parent.as_deref());
        ancestors
            .filter(|plan| due.iter().any(|other| other.plan.name == plan.name && awaited(other)))
            .count()
    };
    let mut waves: Vec<_> = due.iter().map(|row| (wave(row), row)).collect();
    waves.sort_by_key(|(wave, row)| (*wave, row.plan.lineage().len(), &row.plan.name));
    let jobs = waves.into_iter().map(|(wave, Row { plan, state, due, .. })| {
        json!({
            "name": plan.name,
            "state": state,
            "action": due,
            "parent": plan.parent.as_ref().map(|parent| &parent.name),
            "wave": wave,
            "size": plan.target.size,
            "kvm": plan.needs_kvm(),
        })
    });
    json!({ "include": jobs.collect::<Vec<_>>() })
}
