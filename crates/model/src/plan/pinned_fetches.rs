//! Gives each pinned step its place in the template's lock, and what is recorded there.

use std::collections::HashMap;

use tmpl_base::target::Target;

use super::Job;
use super::job::packages_name;
use crate::fetches::{self, FetchScope, FetchSlot};
use crate::project::{Action, Network, Template};
use crate::reads::TemplateLock;

/// What the lock calls each step, whether or not `when` takes it. Only a pinned one has a name there.
pub(super) fn slot_names(template: &Template) -> Vec<Option<String>> {
    let mut counts = HashMap::<String, usize>::new();
    let names = template.steps.iter().map(|step| {
        let name = match &step.action {
            _ if step.process.network != Network::Pinned => return None,
            Action::Code(code) => code.job_name(&step.name),
            Action::Packages(names) => step.name.clone().unwrap_or_else(|| packages_name(names)),
            Action::Copy { .. } | Action::Download { .. } => return None,
        };
        Some(match *counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name,
            number => format!("{name} #{number}"),
        })
    });
    names.collect()
}

pub(super) fn add(job: &mut Job, step: String, lock: &TemplateLock, image: &str, target: Target) {
    let backend = job.trace.variables_read.contains("TMPL_BACKEND").then_some(target.backend);
    let slot = FetchSlot { step, scope: FetchScope::new(image, target.arch, backend) };
    job.fetches = lock.fetches(&slot);
    if !job.fetches.is_empty() {
        fetches::describe(&job.fetches, &mut job.section);
    }
    job.fetch_slot = Some(slot);
}
