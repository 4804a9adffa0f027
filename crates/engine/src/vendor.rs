//! `tmpl vendor`: writes all that some templates' locks pin to a folder, from which they build with no network.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use serde::Serialize;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::ui::count;
use tmpl_fetch::net::{Downloads, VendorFolder, VendorWriter};
use tmpl_model::fetches::{Answer, FetchKey, Fetches};
use tmpl_model::pin::Lock;
use tmpl_model::plan::{Job, Plan, Work};
use tmpl_model::project::Network;

use crate::offline::{all_of, fetching_dockerfile, online_checks, open_network, unlocked};
use crate::shared_bodies::may_share;
use crate::{Options, State, Workspace, build};

#[derive(Default, Serialize)]
pub struct Vendored {
    /// Those that the templates need, and how many of them this run has written.
    pub files: usize,
    pub added: usize,
    pub bytes: u64,
    /// Those that the folder has beside them, for other templates, architectures or locks.
    pub others: usize,
    /// The addresses that were left out, since they were fetched with credentials.
    pub private: BTreeSet<String>,
    /// The indexes that it holds as they were when it was written, since the recorded ones were gone.
    pub changed_indexes: BTreeSet<String>,
    /// What no folder can hold.
    pub unpinned: BTreeSet<String>,
    pub errors: Vec<Error>,
}

/// One template that fails does not keep the others' files from being written.
pub async fn vendor(
    workspace: &mut Workspace,
    folder: &Path,
    names: &[String],
    jobs: usize,
) -> Result<Vendored> {
    workspace.refuse_remote("write a vendor folder")?;
    let (plans, statuses) = workspace.plan_and_observe(names).await?;
    workspace.refuse_withheld(names, &plans, &statuses).await?;
    let unpinned =
        plans.iter().zip(&statuses).filter(|(_, status)| status.work.lock).map(|(plan, _)| unlocked(plan));
    all_of("this cannot be vendored", unpinned.collect()).map_or(Ok(()), Err)?;
    let writer = VendorWriter::open(folder)?;
    // The folder may be the last place that has some file.
    let downloads = Downloads::new(workspace.home(), workspace.ui());
    workspace.downloads = downloads.with_vendor(Some(VendorFolder::open(folder)?)).into();
    let workspace = &*workspace;
    let (mut report, mut wanted, mut to_run) = (Vendored::default(), Vec::new(), Vec::new());
    let mut bases = BTreeSet::new();
    for (plan, status) in plans.iter().zip(&statuses) {
        if status.state == State::Withheld {
            status
                .reasons
                .iter()
                .for_each(|why| workspace.ui().warn(format!("skipping `{}`: {why}", plan.name)));
            continue;
        }
        report.unpinned.extend(beyond_any_folder(plan));
        if bases.insert(&plan.base.image.name) {
            let task = workspace.ui().task(format!("{}: gather its files", plan.base.image.name));
            let failures = workspace.interrupt().guard(workspace.gather_base(plan)).await;
            task.finish(failures.as_ref().is_ok_and(Vec::is_empty));
            report.errors.extend(all_of("a base cannot be vendored", failures?));
        }
        let is_at_hand = workspace.gather_steps(plan, &mut report.errors).await?;
        // A current build shows that the lock has all that the steps ask for.
        if !is_at_hand || status.state != State::Current || may_use_apt(plan) {
            to_run.push(plan.name.clone());
        }
        wanted.push(plan.clone());
    }
    if !to_run.is_empty() {
        let (force, locked, cold_caches, no_publish, experiment) = (true, true, true, true, true);
        let options =
            Options { force, locked, cold_caches, no_publish, experiment, jobs, ..Options::default() };
        let (outcomes, _) = build(workspace, &to_run, options).await?;
        report.errors.extend(outcomes.into_iter().flat_map(|outcome| outcome.errors));
    }
    workspace.interrupt().guard(workspace.write_folder(&wanted, &writer, &mut report)).await?;
    report.private.iter().for_each(|address| {
        workspace.ui().warn(format!(
            "left out {address}, which was fetched with credentials; `share_private = true` on its step includes it"
        ))
    });
    if !report.changed_indexes.is_empty() {
        workspace.ui().note(format!(
            "the folder has a newer answer than the lock for {}; a build from it holds its files to the lock",
            count(report.changed_indexes.len(), "index request"),
        ));
    }
    report.unpinned.iter().for_each(|what| workspace.ui().warn(format!("the folder is not enough: {what}")));
    Ok(report)
}

/// Which packages a step installs is known only by running it.
fn may_use_apt(plan: &Plan) -> bool {
    plan.base.lock.as_ref().and_then(Lock::apt).is_some()
        && plan.steps.iter().any(|job| job.network == Network::Pinned)
}

fn beyond_any_folder(plan: &Plan) -> Vec<String> {
    let steps = plan.steps.iter().filter_map(|job| open_network(plan, job));
    let online = fetching_dockerfile(plan).into_iter().chain(steps).chain(online_checks(plan));
    let daemons = plan.base.lock.iter().flat_map(Lock::images).filter(|pin| pin.daemon);
    let daemons = daemons.map(|pin| format!("only Docker has the image {}", pin.reference));
    online.map(|error| error.to_string()).chain(daemons).collect()
}

/// Each body of a template's lock, for any image and architecture, and whether it may be written.
fn bodies_of(plan: &Plan) -> impl Iterator<Item = (&FetchKey, &Answer, bool)> {
    plan.lock.all_fetches().filter(|(_, _, answer)| answer.has_body()).map(|(step, key, answer)| {
        let job = plan.steps.iter().find(|job| job.fetch_slot.as_ref().is_some_and(|slot| slot.step == step));
        (key, answer, job.map_or(!answer.private, |job| may_share(answer, job)))
    })
}

fn shared_bodies<'a>(job: &'a Job, answers: &'a Fetches) -> impl Iterator<Item = (&'a FetchKey, &'a Answer)> {
    answers.iter().filter(|(_, answer)| answer.has_body() && may_share(answer, job))
}

/// None if `answers` are the lock's. A private one stays as the lock has it, so that a build names it as missing.
fn shared_substitutes(job: &Job, answers: &Fetches) -> Fetches {
    let shared = answers.iter().filter(|_| *answers != job.fetches).filter_map(|(key, answer)| {
        let answer = if may_share(answer, job) { answer } else { job.fetches.get(key)? };
        Some((key.clone(), answer.clone()))
    });
    shared.collect()
}

impl Workspace {
    /// Brings to the cache what can be had without running the steps, and returns whether that is all of their bodies.
    async fn gather_steps(&self, plan: &Plan, errors: &mut Vec<Error>) -> Result<bool> {
        let mut is_at_hand = true;
        for job in &plan.steps {
            self.restore_bodies(job, &job.fetches).await?;
            for (_, answer) in shared_bodies(job, &self.answers_to_be_had(job).await?) {
                is_at_hand &= self.downloads().cached(answer.sha256).await?.is_some();
            }
            if let Work::Download { url, sha256, .. } = &job.work {
                let url = self.project.settings.mirrors.redirect(url);
                let fetch = async { Ok(self.downloads().fetch(&url, sha256).await) };
                errors.extend(self.interrupt().guard(fetch).await?.err().map(|error| error.at(&job.place)));
            }
        }
        Ok(is_at_hand)
    }

    async fn write_folder(
        &self,
        plans: &[Rc<Plan>],
        writer: &VendorWriter,
        report: &mut Vendored,
    ) -> Result<()> {
        let mut steps = Vec::new();
        for job in plans.iter().flat_map(|plan| &plan.steps).filter(|job| !job.fetches.is_empty()) {
            steps.push((job, self.answers_to_be_had(job).await?));
        }
        let of_steps = steps.iter().flat_map(|(job, answers)| {
            let bodies = answers.iter().filter(|(_, answer)| answer.has_body());
            bodies.map(|(key, answer)| (key, answer, may_share(answer, job)))
        });
        let (mut files, mut private) = (self.downloads().used().await?, BTreeMap::new());
        let mut shared = BTreeSet::new();
        for (key, answer, may_share) in plans.iter().flat_map(|plan| bodies_of(plan)).chain(of_steps) {
            match may_share {
                true => _ = shared.insert(answer.sha256),
                false => _ = private.insert(answer.sha256, key.shown()),
            }
        }
        private.retain(|sha256, _| !shared.contains(sha256));
        files.extend(shared);
        for (sha256, address) in private {
            // An earlier run may have been allowed to write it.
            writer.remove(sha256)?;
            files.remove(&sha256);
            report.private.insert(address);
        }

        let mut held = BTreeSet::<Digest>::new();
        for sha256 in files {
            let mut found = writer.find(sha256).await?;
            if found.is_none()
                && let Some(path) = self.downloads().cached(sha256).await?
            {
                writer.add(sha256, path.clone()).await?;
                (found, report.added) = (Some(path), report.added + 1);
            }
            let Some(path) = found else { continue };
            report.bytes += path.metadata().context(|| format!("cannot read {}", path.display()))?.len();
            held.insert(sha256);
        }
        report.files = held.len();
        report.others = writer.listed()?.iter().filter(|sha256| !held.contains(sha256)).count();

        for (job, answers) in &steps {
            let substitutes = shared_substitutes(job, answers);
            let changed = substitutes.iter().filter(|(key, answer)| job.fetches.get(key) != Some(answer));
            report.changed_indexes.extend(changed.map(|(key, _)| key.shown()));
            writer.set_substitutes(&job.fetches, substitutes)?;
        }
        for plan in plans {
            let lost =
                steps.iter().filter(|(job, _)| job.template == plan.name).flat_map(|(job, answers)| {
                    let bodies = shared_bodies(job, answers);
                    bodies.filter(|(_, answer)| !held.contains(&answer.sha256)).map(|(key, _)| {
                        Error::failed(format!("{} is no longer to be had as the lock has it", key.shown()))
                            .at(&job.place)
                            .hint(format!(
                                "vendor on a machine that has it, or run `tmpl lock --update {}`",
                                plan.name
                            ))
                    })
                });
            report
                .errors
                .extend(all_of(&format!("`{}` cannot be vendored whole", plan.name), lost.collect()));
        }
        Ok(())
    }
}
