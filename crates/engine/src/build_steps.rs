//! Makes a build: the base, then each step that no layer holds already.

mod make_layer;
mod seal_output;
mod secret_leaks;

use tmpl_backend::secret::Secrets;
use tmpl_backend::{CachedLayer, Checkpoints, Purpose, Spec};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::plan::Job;
use tmpl_model::project::name_from;
use tmpl_model::reads::{JobKind, ReadSet};
use tmpl_model::receipt::{BuildId, Receipt, SnapshotId, StepRecord};

use crate::Run;
use crate::cached_layers::layer_keys;

/// The base, which has no job, or a step.
#[derive(Clone, Copy)]
struct Unit<'a> {
    number: usize,
    key: Digest,
    job: Option<&'a Job>,
}

impl Run<'_> {
    pub(super) async fn build_steps(&self, build: BuildId, parent: Option<&Receipt>) -> Result<Receipt> {
        let Self { workspace, plan, options, .. } = *self;
        let jobs = [None].into_iter().chain(plan.steps.iter().map(Some));
        let units = jobs.zip(layer_keys(workspace, plan, &plan.manifest)).enumerate();
        let units = units.map(|(number, (job, key))| Unit { number, key, job });
        let mut units: Vec<_> = units.skip(usize::from(parent.is_some())).collect();
        let per_layer = match workspace.backend.capabilities.checkpoints {
            Checkpoints::EveryStep => 1,
            Checkpoints::EndOnly => units.len(),
        };

        let mut receipt = self.blank_receipt(build, parent);
        receipt.unpinned.extend(plan.base.provider().map(|backend| format!("{backend}'s own machine")));
        if plan.base.dockerfile.as_ref().is_some_and(|dockerfile| dockerfile.reading.fetches) {
            let image = &plan.base.image.name;
            receipt.unpinned.insert(format!("whatever the Dockerfile of image `{image}` fetched by itself"));
        }
        let mut top = parent.map(|parent| parent.snapshot.clone());
        for first in (0..units.len()).step_by(per_layer) {
            let (group, fingerprint) = (&units[first..first + per_layer], receipt.fingerprint);
            let last = group[group.len() - 1];
            if let (true, Some(job), Some(top)) = (options.audit && !self.progress.is_repeat, last.job, &top)
            {
                let missed = self.audit_step(job, top, &receipt.build).await?;
                self.learning.audit_missed.borrow_mut().extend(missed);
            }
            // Templates that begin alike share layers, so each is made once. Few locks serve all keys.
            let _lock = workspace.lock(&last.key.short()[..4], &self.label(last)).await?;
            // Any other base is fixed by its pin. Templates that share a Dockerfile run it once.
            let runs = last.job.is_some()
                || (plan.base.dockerfile.is_some() && !workspace.forced_bases.borrow().contains(&last.key));
            let has_fetches = group.iter().filter_map(|unit| unit.job).any(|job| !job.fetches.is_empty());
            let is_forced = options.force && if options.record_anew { has_fetches } else { runs };
            let layer = match self.usable_layer(top.as_ref(), last, is_forced).await? {
                Some((layer, reads)) => {
                    if let Some((job, reads)) = last.job.zip(reads) {
                        self.observed(JobKind::Step, job, &reads, true)?;
                    }
                    self.reuse(group, layer, &mut receipt)
                }
                None => {
                    // Better now than after an hour of the steps before.
                    for job in units[first..].iter().filter_map(|unit| unit.job) {
                        Secrets::from_host(&job.secrets).map_err(|error| error.at(&job.place))?;
                    }
                    let layer = self.make_with_retries(group, top.as_ref(), &mut receipt).await?;
                    self.progress.layers.borrow_mut().insert(layer.clone(), true);
                    workspace
                        .forced_bases
                        .borrow_mut()
                        .extend((is_forced && last.job.is_none()).then_some(last.key));
                    layer
                }
            };
            top = Some(layer);
            if receipt.fingerprint != fingerprint {
                let keys = layer_keys(workspace, plan, &receipt.manifest);
                units.iter_mut().for_each(|unit| unit.key = keys[unit.number]);
            }
        }
        self.refuse_missed(&self.learning.audit_missed.borrow())?;
        Ok(Receipt {
            snapshot: top.unwrap_or_default(),
            unrecorded: self.learning.unrecorded.take(),
            ..receipt
        })
    }

    /// Only an earlier pass's own will do for a step that `is_forced`.
    async fn usable_layer(
        &self,
        beneath: Option<&SnapshotId>,
        unit: Unit<'_>,
        is_forced: bool,
    ) -> Result<Option<(CachedLayer, Option<ReadSet>)>> {
        if is_forced && !self.progress.is_repeat {
            return Ok(None);
        }
        let workspace = self.workspace;
        let found = workspace.interrupt().guard(workspace.cached_layer(beneath, &unit.key, unit.job)).await?;
        Ok(found.filter(|(layer, _)| {
            !is_forced || self.progress.layers.borrow().get(&layer.snapshot) == Some(&true)
        }))
    }

    fn name(&self, unit: Unit) -> String {
        unit.job.map_or_else(|| format!("image {}", self.plan.base.image.name), |job| job.name().to_owned())
    }

    fn label(&self, unit: Unit) -> String {
        format!("{} [{}/{}] {}", self.plan.name, unit.number, self.plan.steps.len(), self.name(unit))
    }

    /// Relative to the home.
    fn log_file(&self, unit: Unit, build: &BuildId) -> String {
        format!("{}/{:03}-{}.log", self.journal.relative(build), unit.number, name_from(&self.name(unit)))
    }

    fn reuse(
        &self,
        group: &[Unit],
        CachedLayer { snapshot, notes }: CachedLayer,
        receipt: &mut Receipt,
    ) -> SnapshotId {
        let was_made = self.progress.layers.borrow().get(&snapshot).copied();
        self.progress.layers.borrow_mut().entry(snapshot.clone()).or_default();
        for &unit in group {
            if was_made.is_none() {
                self.workspace.ui().skipped(&self.label(unit), "cached");
            }
            let isolation = notes.isolation.clone();
            receipt.steps.push(StepRecord {
                name: self.name(unit),
                cached: was_made != Some(true),
                seconds: notes.seconds,
                timeout_seconds: notes.timeout_seconds,
                isolation,
            });
            if let Some(log) = &notes.log {
                // It is gone if the build that made it is, or was never on this machine.
                _ = std::fs::hard_link(
                    self.workspace.home().path(log),
                    self.workspace.home().path(self.log_file(unit, &receipt.build)),
                );
            }
        }
        if let Some(base) = notes.inherited {
            receipt.fork = self.plan.fork.on(base);
        }
        receipt.unpinned.extend(notes.unpinned);
        receipt.hosts.extend(notes.hosts);
        (receipt.packages, receipt.facts) = (notes.packages, notes.facts);
        snapshot
    }

    pub(super) fn spec(&self, purpose: Purpose) -> Spec {
        let plan = self.plan;
        let has_start = purpose != Purpose::Build && plan.fork.has_stages();
        Spec { kvm: plan.needs_kvm(), has_start, ..Spec::new(&plan.name, purpose, plan.target.size) }
    }
}
