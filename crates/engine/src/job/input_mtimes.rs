//! A tool such as make trusts whatever in a `cache` is not older than its sources, and may compare whole
//! seconds. So what a cache holds must look older than every input that it was not made from.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tmpl_backend::Machine;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_base::json::to_json;
use tmpl_model::guest::CLOCK;
use tmpl_model::plan::{Job, Plan, Work};
use tmpl_model::project::Cache;

use crate::Run;

const SECOND: Duration = Duration::from_secs(1);

/// What this machine knows of a cache. Without it, the cache is only backdated more often.
#[derive(Default, Serialize, Deserialize)]
struct LastUse {
    /// The end of time while a step has the cache, or if that was killed.
    ended: Timestamp,
    /// The keys of the layers that the last user stood on, and of those that were made since. Any other
    /// layer may have older files than the cache, as when an edit is undone.
    layers: BTreeSet<Digest>,
}

impl Run<'_> {
    /// The time to give a job's files, in seconds. Where no cache comes into it, this costs nothing.
    pub(super) async fn input_time(&self, machine: &dyn Machine, job: &Job) -> Result<u64> {
        let position = self.plan.steps.iter().position(|step| std::ptr::eq(step, job));
        let position = position.filter(|_| has_inputs(job) || !job.caches.is_empty());
        let caches = position.map_or(Vec::new(), |position| self.caches_from(position));
        let Some(position) = position.filter(|_| !caches.is_empty()) else {
            return Ok(self.workspace.now().as_second().unsigned_abs());
        };

        let keys = self.plan.manifest.keys();
        if has_inputs(job) {
            let ended = caches.iter().map(|cache| self.last_use(cache).ended).max().unwrap_or_default();
            let passed = Duration::try_from(self.workspace.now().duration_since(ended)).unwrap_or_default();
            tokio::time::sleep(SECOND.saturating_sub(passed)).await;
        }
        let mut layers = layers_with_files(self.plan, position);
        let is_ahead = job.caches.iter().any(|cache| !layers.is_subset(&self.last_use(cache).layers));
        let paths = job.caches.iter().map(|cache| cache.path.as_str());
        // The guest's clock stamps the cache, and need not agree with the host's.
        let which = if is_ahead { "all" } else { "future" };
        let printed = machine.run_internal(CLOCK.argv([which].into_iter().chain(paths))).await?;

        let own = has_inputs(job).then_some(keys[position + 1]);
        layers.extend(own);
        for cache in &caches[job.caches.len()..] {
            self.amend_use(cache, |last| last.layers.extend(own))?;
        }
        for cache in &job.caches {
            self.amend_use(cache, |last| *last = LastUse { ended: Timestamp::MAX, layers: layers.clone() })?;
        }
        printed.lines().last().unwrap_or_default().parse().context(|| "cannot read the guest's clock")
    }

    pub(super) fn release_caches(&self, job: &Job) -> Result<()> {
        job.caches
            .iter()
            .try_for_each(|cache| self.amend_use(cache, |last| last.ended = self.workspace.now()))
    }

    /// The caches of a step, then those of the steps that stand on it.
    fn caches_from(&self, position: usize) -> Vec<&Cache> {
        let (project, name) = (&self.workspace.project, &self.plan.name);
        let descends = |other: &str| {
            let lineage = project.lineage(other, self.workspace.backend.kind);
            other != name && lineage.is_ok_and(|(_, line)| line.iter().any(|it| it.name == *name))
        };
        let cached =
            project.templates.values().filter(|it| it.steps.iter().any(|step| !step.caches.is_empty()));
        let later = cached.filter(|it| descends(&it.name)).flat_map(|it| &it.steps).flat_map(|it| &it.caches);
        self.plan.steps[position..].iter().flat_map(|step| &step.caches).chain(later).collect()
    }

    fn use_file(&self, cache: &Cache) -> String {
        let name =
            [&self.workspace.project.name, self.workspace.backend.kind.as_str(), &cache.id(&cache.key)];
        format!("traces/cache-{}", Digest::of_fields(name).short())
    }

    fn last_use(&self, cache: &Cache) -> LastUse {
        let bytes = fs::read(self.workspace.home().path(self.use_file(cache))).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn amend_use(&self, cache: &Cache, change: impl FnOnce(&mut LastUse)) -> Result<()> {
        let mut last = self.last_use(cache);
        change(&mut last);
        self.workspace.home().folder("traces")?;
        let path = self.workspace.home().path(self.use_file(cache));
        fs::write(&path, to_json(&last)?).context(|| format!("cannot write {}", path.display()))
    }
}

/// Whether it brings files that get the time of the build.
fn has_inputs(job: &Job) -> bool {
    match job.work {
        Work::Packages(_) | Work::Seal(_) => false,
        Work::Download { unpack, .. } => !unpack,
        _ => matches!(job.work, Work::Write { .. }) || job.is_watched() || !job.input_set.items.is_empty(),
    }
}

/// The keys of the base and of the steps before `position` that may have left sources in the guest.
fn layers_with_files(plan: &Plan, position: usize) -> BTreeSet<Digest> {
    let mut layers = BTreeSet::new();
    for ancestor in plan.lineage() {
        let keys = ancestor.manifest.keys();
        layers.extend(ancestor.parent.is_none().then_some(keys[0]));
        let steps = ancestor.steps.iter().zip(&keys[1..]);
        let before = steps.take(if std::ptr::eq(ancestor, plan) { position } else { usize::MAX });
        let brings = |job: &Job| has_inputs(job) || matches!(job.work, Work::Download { .. });
        layers.extend(before.filter(|(job, _)| brings(job)).map(|(_, key)| key));
    }
    layers
}
