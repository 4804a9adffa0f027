//! Keeps what a template's steps fetched in the registry, and gets it from there for a step that is to run.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use tmpl_backend::Body;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Kind, Result};
use tmpl_base::ui::count;
use tmpl_fetch::oci::blob::copy;
use tmpl_model::fetches::{Answer, Fetches};
use tmpl_model::plan::{Job, Plan, Work};
use tmpl_model::receipt::Receipt;

use crate::job::is_public;
use crate::{Run, Workspace};

const AT_ONCE: usize = 8;

/// Whether a body may leave this machine.
pub(super) fn may_share(answer: &Answer, job: &Job) -> bool {
    !answer.private || job.share_private
}

fn public_download(job: &Job) -> Option<Digest> {
    match &job.work {
        Work::Download { url, sha256, .. } if is_public(url) => Some(*sha256),
        _ => None,
    }
}

impl Workspace {
    /// Sends the registry what it lacks of the files that a template's own steps are held to.
    pub(super) async fn share_bodies(&self, plan: &Plan) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        let (mut bodies, mut private) = (Vec::new(), BTreeSet::new());
        for job in &plan.steps {
            for answer in job.fetches.values().filter(|answer| answer.has_body()) {
                match may_share(answer, job) {
                    true => bodies.push(Body { sha256: answer.sha256, size: answer.size }),
                    false => _ = private.insert(answer.sha256),
                }
            }
            if let Some(sha256) = public_download(job)
                && let Some(path) = self.downloads().cached(sha256).await?
            {
                let size = path.metadata().context(|| format!("cannot read {}", path.display()))?.len();
                bodies.push(Body { sha256, size });
            }
        }
        if !private.is_empty() {
            self.ui().note_once(&format!(
                "{}: leaving {} out of the registry; `share_private = true` on a step shares what it fetched with credentials",
                plan.name,
                count(private.len(), "private file"),
            ));
        }
        if bodies.is_empty() {
            return Ok(());
        }
        let lacking = registry.store_bodies(&plan.name, &bodies).await?;
        if !lacking.is_empty() {
            self.ui().warn(format!(
                "neither this machine nor the registry has {} of `{1}`; `tmpl push {1}` on a machine that has them adds them",
                count(lacking.len(), "fetched file"),
                plan.name,
            ));
        }
        Ok(())
    }

    /// The same for a build that is named. Only the checkout says which of its files are private.
    pub(super) async fn share_bodies_of(&self, receipt: &Receipt) -> Result<()> {
        match self.quick_plan(&receipt.template) {
            Ok(plan) if plan.fingerprint == receipt.fingerprint => return self.share_bodies(&plan).await,
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            _ => {}
        }
        let Receipt { template, build, manifest, .. } = receipt;
        if manifest.steps.iter().any(|step| tmpl_model::fetches::files(step).next().is_some()) {
            self.ui()
                .note(format!("{template}@{build} is not of this checkout, so what it fetched is not sent"));
        }
        Ok(())
    }

    /// Brings what the cache lacks of a step's files from the registry. What that lacks too is left to upstream.
    pub(super) async fn restore_bodies(&self, job: &Job, fetches: &Fetches) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        let bodies = fetches.values().filter(|answer| answer.has_body());
        let bodies = bodies.map(|answer| (answer.sha256, Some(answer.size)));
        let wanted: BTreeMap<_, _> =
            bodies.chain(public_download(job).map(|sha256| (sha256, None))).collect();
        let restore = async |(sha256, size)| {
            if self.downloads().cached(sha256).await?.is_none()
                && let Some(file) = registry.fetch_body(&job.template, sha256, size).await?
            {
                self.downloads().derive("a fetched file", sha256, |cached| copy(file, cached)).await?;
            }
            Ok(())
        };
        // One that is damaged there must not keep the others away. A registry that is down ends the attempt.
        let restored =
            stream::iter(wanted).map(restore).buffer_unordered(AT_ONCE).map(|done: Result<()>| match done {
                Err(error) if error.is_lost() => {
                    self.ui().warn(error.to_string());
                    Ok(())
                }
                done => done,
            });
        match self.interrupt().guard(restored.try_collect()).await {
            Err(error) if matches!(error.kind(), Kind::Failed | Kind::Capacity) => {
                self.ui().warn(format!("asking upstream for the files of step `{}`: {error}", job.name()));
                Ok(())
            }
            done => done,
        }
    }
}

impl Run<'_> {
    /// Before a job's machine starts.
    pub(super) async fn supply(&self, job: &Job) -> Result<()> {
        let Self { workspace, plan, options, .. } = *self;
        if workspace.is_offline() {
            return crate::offline::open_network(plan, job).map_or(Ok(()), Err);
        }
        match &job.fetch_slot {
            Some(_) if options.record_anew || workspace.registry().is_none() => Ok(()),
            // It may be a step of the lock under a new name.
            Some(slot) if job.fetches.is_empty() && !options.locked => {
                workspace.restore_bodies(job, &plan.lock.inheritable_fetches(slot, &plan.pinned_steps)).await
            }
            _ => workspace.restore_bodies(job, &job.fetches).await,
        }
    }

    /// Before the build itself, so that the next run finishes a push that failed here. One that the registry has
    /// came with its files, and may be adopted by a user who can only read.
    pub(super) async fn share_bodies_with(&self, receipt: &Receipt) -> Result<()> {
        match self.workspace.registry().is_some_and(|registry| registry.reference(&receipt.build).is_none()) {
            true => self.workspace.share_bodies(self.plan).await,
            false => Ok(()),
        }
    }
}
