//! A build with no network: what keeps it from starting, all named at once and before any step has run.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use tmpl_base::error::{Error, Kind, Result};
use tmpl_base::ui::count;
use tmpl_fetch::net::{Downloads, VendorFolder, shown};
use tmpl_model::fetches::Fetches;
use tmpl_model::pin::Lock;
use tmpl_model::plan::{Job, Plan, Work};
use tmpl_model::project::{Network, Source};

use crate::cached_layers::layer_keys;
use crate::{Options, Status, Workspace, dry_run};

impl Workspace {
    /// From here on, files come only from the cache and the `vendor` folder, and the project has no registry.
    pub fn go_offline(&mut self, vendor: Option<&Path>) -> Result<()> {
        self.refuse_remote("build offline")?;
        let vendor = vendor.map(VendorFolder::open).transpose()?;
        self.downloads = Downloads::new(self.home(), self.ui()).with_vendor(vendor).offline().into();
        self.registry = None;
        Ok(())
    }

    pub(super) fn is_offline(&self) -> bool {
        self.downloads().is_offline()
    }

    pub(super) fn refuse_remote(&self, deed: &str) -> Result<()> {
        if !self.backend.capabilities.is_remote {
            return Ok(());
        }
        Err(Error::usage(format!(
            "{} cannot {deed}, since its machines are reached over the network",
            self.backend.kind
        ))
        .hint("use `--backend local`, `docker` or `qemu`"))
    }

    /// Refuses an offline build that needs the network or lacks a file.
    pub(super) async fn admit_offline(
        &self,
        names: &[String],
        plans: &[Rc<Plan>],
        statuses: &[Status],
        options: Options,
    ) -> Result<()> {
        if !self.is_offline() {
            return Ok(());
        }
        let (dry_runs, _) = dry_run::admit(self, names, plans, statuses, options).await?;
        let (mut obstacles, mut bases) = (Vec::new(), BTreeSet::new());
        for (plan, dry_run) in plans.iter().zip(dry_runs) {
            let options = options.for_template(&plan.name, names);
            if dry_run.work.lock {
                obstacles.push(unlocked(plan));
                continue;
            }
            if dry_run.work.build
                && plan.parent.is_none()
                && self.makes_base(plan, options).await?
                && bases.insert(&plan.base.image.name)
            {
                obstacles.extend(fetching_dockerfile(plan));
                obstacles.extend(self.interrupt().guard(self.gather_base(plan)).await?);
            }
            let first = if options.audit { 0 } else { plan.steps.len() - dry_run.steps.len() };
            for job in &plan.steps[first..] {
                obstacles.extend(open_network(plan, job));
                obstacles.extend(self.interrupt().guard(self.lacking(job)).await?);
            }
            if dry_run.work.verify || options.audit {
                obstacles.extend(online_checks(plan));
            }
        }
        all_of("this cannot be built offline", obstacles).map_or(Ok(()), Err)
    }

    async fn makes_base(&self, plan: &Plan, options: Options) -> Result<bool> {
        let key = layer_keys(self, plan, &plan.manifest)[0];
        Ok((options.force && plan.base.dockerfile.is_some())
            || self.cached_layer(None, &key, None).await?.is_none())
    }

    /// Brings a base's files to hand without making it, and returns why each that cannot be had cannot.
    pub(super) async fn gather_base(&self, plan: &Plan) -> Result<Vec<Error>> {
        let (base, arch, mut failures) = (&plan.base, plan.target.arch, Vec::new());
        let mut images = Vec::from_iter(base.dockerfile.iter().flat_map(|it| &it.reading.images));
        match (&base.image.source, base.lock.as_ref().and_then(Lock::apt)) {
            (Source::Bootstrap(archive), Some(pin)) => {
                failures = self.archives().gather_base(pin, arch, &self.extra_packages(archive)).await?;
            }
            (Source::Cloud(cloud), _) => {
                let url = self.project.settings.mirrors.redirect(&cloud.url);
                failures.extend(self.downloads().fetch(&url, &cloud.sha256).await.err());
            }
            (Source::Oci(source), _) => images.push(&source.name),
            _ => {}
        }
        for name in images {
            if let Some(pin) =
                base.lock.as_ref().and_then(|lock| lock.image(name, arch)).filter(|pin| !pin.daemon)
            {
                failures.extend(self.bases().gather(&name.reference.pinned(pin.digest.0)).await);
            }
        }
        Ok(failures.into_iter().map(|error| error.at(&base.image.place)).collect())
    }

    /// A step's entries in the lock, or their substitutes if some recorded body is not at hand.
    pub(super) async fn answers_to_be_had(&self, job: &Job) -> Result<Fetches> {
        let substitutes = self.downloads().substitutes(&job.fetches)?;
        if !substitutes.is_empty() {
            for answer in job.fetches.values().filter(|answer| answer.has_body()) {
                if self.downloads().cached(answer.sha256).await?.is_none() {
                    return Ok(substitutes);
                }
            }
        }
        Ok(job.fetches.clone())
    }

    /// The files of a step that are not at hand. Its apt packages are known only once it runs.
    async fn lacking(&self, job: &Job) -> Result<Vec<Error>> {
        let answers = self.answers_to_be_had(job).await?;
        let bodies = answers.iter().filter(|(_, answer)| answer.has_body());
        let mut files =
            Vec::from_iter(bodies.map(|(key, answer)| (key.shown(), answer.sha256, answer.private)));
        if let Work::Download { url, sha256, .. } = &job.work {
            files.push((shown(url), *sha256, false));
        }
        let mut lacking = Vec::new();
        for (address, sha256, is_private) in files {
            if self.downloads().cached(sha256).await?.is_none() {
                let error = self.downloads().lacks(&address, sha256).at(&job.place);
                lacking.push(match is_private && !job.share_private {
                    true => error.hint("what a step fetched with credentials is vendored only if it has `share_private = true`"),
                    false => error,
                });
            }
        }
        Ok(lacking)
    }

    /// Offline, a step that apt could not serve has failed, even if its script went on.
    pub(super) fn refuse_unserved(&self, job: &Job, failures: &[Error]) -> Result<()> {
        let message = format!("step `{}` of {} cannot run offline", job.name(), job.template);
        let mut failures = if self.is_offline() { failures.to_vec() } else { Vec::new() };
        failures.sort_by_key(Error::to_string);
        all_of(&message, failures).map_or(Ok(()), Err)
    }
}

/// One error that names them all.
pub(super) fn all_of(message: &str, mut errors: Vec<Error>) -> Option<Error> {
    let mut said = BTreeSet::new();
    errors.retain(|error| said.insert(error.to_string()));
    if errors.len() < 2 {
        return errors.pop();
    }
    let message = format!("{message}, for {}", count(errors.len(), "reason"));
    let all = match errors.iter().any(|error| error.kind() == Kind::Usage) {
        true => Error::usage(message),
        false => Error::failed(message),
    };
    let hints =
        errors.iter().flat_map(|error| &error.report().hints).filter(|hint| said.insert((*hint).clone()));
    Some(hints.fold(errors.iter().map(Error::to_string).fold(all, Error::detail), Error::hint))
}

pub(super) fn unlocked(plan: &Plan) -> Error {
    let image = &plan.base.image;
    Error::usage(format!("image `{}` has no lock that fits it", image.name))
        .at(&image.place)
        .hint(format!("run `tmpl lock` with the network, then commit {}", image.lock_file()))
}

pub(super) fn open_network(plan: &Plan, job: &Job) -> Option<Error> {
    let is_check = plan.checks.iter().any(|check| std::ptr::eq(check, job));
    let (kind, remedy) = match is_check {
        true => ("check", "a check with `network = true` must pass where there is a network"),
        false => (
            "step",
            "remove `network = true` from a step, and build once with the network, to pin what it fetches",
        ),
    };
    (job.network == Network::Open).then(|| {
        Error::usage(format!("{kind} `{}` of {} needs the open network", job.name(), job.template))
            .at(&job.place)
            .hint(remedy)
    })
}

pub(super) fn online_checks(plan: &Plan) -> impl Iterator<Item = Error> {
    let services = plan.fork.compose.iter().map(|file| {
        Error::usage(format!("the services of {file} have images that no lock pins, which Compose may pull"))
            .hint("a template with `compose` must pass its checks where there is a network")
    });
    plan.checks.iter().filter_map(|check| open_network(plan, check)).chain(services)
}

pub(super) fn fetching_dockerfile(plan: &Plan) -> Option<Error> {
    let image = &plan.base.image;
    plan.base.dockerfile.as_ref().filter(|it| it.reading.fetches || it.reading.adds_remote).map(|_| {
        Error::usage(format!("the Dockerfile of image `{}` may use the network", image.name))
            .at(&image.place)
            .hint("give each `RUN` the flag `--network=none`, and move what it or `ADD` fetches into a template's steps")
    })
}
