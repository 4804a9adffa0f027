//! Finds the layer that spares a step its run.

use std::time::Duration;

use tmpl_backend::CachedLayer;
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::plan::{Job, Manifest, Plan};
use tmpl_model::reads::{ReadSet, View};
use tmpl_model::receipt::SnapshotId;

use crate::Workspace;
use crate::job::{has_traps, traps_errors};

/// The keys that the base's layer and each step's are cached under. A store's projects share layers, but
/// not one that was made with a project's secrets or caches, nor therefore any above it.
/// `manifest` is the plan's, or that with what some steps have just fetched.
pub(super) fn layer_keys(workspace: &Workspace, plan: &Plan, manifest: &Manifest) -> Vec<Digest> {
    let mut keys = manifest.keys();
    for ((key, step), section) in keys.iter_mut().skip(1).zip(&plan.steps).zip(&manifest.steps) {
        // A chained key would change with every input beneath, read or not.
        if plan.watched {
            *key = if step.is_watched() {
                watched_key(step, section.key_without_inputs())
            } else {
                section.own_key()
            };
        }
        if !step.secrets.is_empty() || !step.caches.is_empty() {
            *key = Digest::of_fields(["private", &workspace.context.project, &key.to_string()]);
        }
    }
    keys
}

/// All that decides how a job runs, but for the files that it finds.
fn watched_key(job: &Job, fields: Digest) -> Digest {
    Digest::of(format!("{fields} {} {}", traps_errors(job), has_traps(job)))
}

/// Whether two plans would run these jobs in the same way. A learned script may set a trap, or read `$TMPL_SIZE`.
pub(super) fn run_alike(these: &[Job], those: &[Job]) -> bool {
    let key = |job: &Job| watched_key(job, job.section.key_without_lessons());
    these.iter().map(key).eq(those.iter().map(key))
}

/// Whether a step's `timeout` has been lowered below what an earlier run took. No other change of it matters.
pub(super) fn would_time_out(timeout: Duration, seconds: f64, timeout_then: Option<f64>) -> bool {
    timeout_then.is_some_and(|then| timeout.as_secs_f64() < then.min(seconds))
}

impl Workspace {
    /// For a step, or with no `job` for a base. A watched step's comes with what that read.
    pub(super) async fn cached_layer(
        &self,
        beneath: Option<&SnapshotId>,
        key: &Digest,
        job: Option<&Job>,
    ) -> Result<Option<(CachedLayer, Option<ReadSet>)>> {
        let found = match job.filter(|job| job.is_watched()).zip(self.backend.read_sets.as_ref()) {
            Some((job, read_sets)) => {
                let view = View::new(&self.tree, job)?;
                let found = read_sets.lookup(beneath, key, &|reads| reads.fits(&view)).await?;
                self.tree.rest();
                found.map(|(layer, reads)| (layer, Some(reads)))
            }
            None => self.backend.snapshots.lookup(beneath, key).await?.map(|layer| (layer, None)),
        };
        Ok(found.filter(|(CachedLayer { notes, .. }, _)| {
            job.is_none_or(|job| !would_time_out(job.timeout, notes.seconds, notes.timeout_seconds))
        }))
    }
}
