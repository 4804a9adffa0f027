//! Writes images' locks: those that a build finds missing, and those that `tmpl lock` is asked to move.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::rc::Rc;

use serde::Serialize;
use tmpl_backend::Query;
use tmpl_base::digest::OciDigest;
use tmpl_base::error::{Error, Kind, Result, nearest};
use tmpl_fetch::apt::Change;
use tmpl_model::pin::{AptPin, Lock, Provider};
use tmpl_model::plan::{Base, Plan};
use tmpl_model::project::{Cloud, Image, Source};

use crate::{Status, Workspace};

#[derive(Serialize)]
pub struct LockOutcome {
    pub name: String,
    pub state: LockState,
    /// The OCI images that moved, each with its new digest.
    pub digests: BTreeMap<String, OciDigest>,
    /// The suites whose indexes moved.
    pub suites: Vec<String>,
    /// Absent if they could not be compared.
    pub packages: Option<Vec<Change>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LockState {
    Written,
    Moved,
    Unchanged,
    NotNeeded,
}

/// Locks the named images, those of the named templates, or all. One that fails does not stop the others.
pub async fn lock(
    workspace: &Workspace,
    names: &[String],
    update: bool,
) -> Result<(Vec<LockOutcome>, Vec<Error>)> {
    let (mut outcomes, mut errors) = (Vec::new(), Vec::new());
    for image in images(workspace, names)? {
        match lock_one(workspace, image, update).await {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => errors.push(error.at(&image.place)),
        }
    }
    Ok((outcomes, errors))
}

fn images<'a>(workspace: &'a Workspace, names: &[String]) -> Result<Vec<&'a Image>> {
    let project = &workspace.project;
    let mut chosen = Vec::new();
    if names.is_empty() {
        project.require_whole()?;
    }
    for name in names {
        project.require_loaded(name)?;
        if project.templates.contains_key(name) {
            chosen.push(&project.lineage(name, workspace.backend.kind)?.0.name);
        } else if project.images.contains_key(name) {
            chosen.push(name);
        } else {
            let known = project.images.keys().chain(project.templates.keys()).map(String::as_str);
            let guess = nearest(name, known).map(|guess| format!("did you mean `{guess}`?"));
            return Err(Error::usage(format!("`{name}` is neither an image nor a template"))
                .hint(guess.unwrap_or("run `tmpl lock` without names to lock every image".into())));
        }
    }
    Ok(project.images.values().filter(|image| names.is_empty() || chosen.contains(&&image.name)).collect())
}

async fn lock_one(workspace: &Workspace, image: &Image, update: bool) -> Result<LockOutcome> {
    let outcome = |state| LockOutcome {
        name: image.name.clone(),
        state,
        digests: BTreeMap::new(),
        suites: Vec::new(),
        packages: Some(Vec::new()),
    };
    if let Source::Provider(provider) = image.source {
        return Ok(match workspace.lock_provider(image, provider, update).await? {
            (None, _) => outcome(LockState::Written),
            (Some(old), new) if old == new => outcome(LockState::Unchanged),
            (_, new) => {
                let suites = new.apt().map(|apt| apt.archive.suite.clone()).into_iter().collect();
                LockOutcome { suites, packages: None, ..outcome(LockState::Moved) }
            }
        });
    }
    if !image.source.needs_lock() {
        return Ok(outcome(LockState::NotNeeded));
    }
    let (file, arch) = (image.lock_file(), workspace.context.arch);
    let path = workspace.project.folder.join(&file);

    let _lock = workspace.lock_for_pinning(image).await?;
    let base = workspace.base(image)?;
    let old = base.lock.clone();
    if old.is_some() && !update {
        return Ok(outcome(LockState::Unchanged));
    }
    let task = workspace.ui().task(format!("{}: look up its latest state", image.name));
    let new = workspace.fresh_lock(&base, update).await;
    task.finish(new.is_ok());
    let new = new?;

    let mut outcome = outcome(LockState::Written);
    if let Some(old) = old {
        if old.fields(arch) == new.fields(arch) {
            return Ok(LockOutcome { state: LockState::Unchanged, ..outcome });
        }
        outcome.state = LockState::Moved;
        let moved = new.images().iter().filter(|image| !old.images().contains(image));
        outcome.digests = moved.map(|image| (image.reference.clone(), image.digest)).collect();
        let same_archive = |(old, new): &(&AptPin, &AptPin)| old.archive.suite == new.archive.suite;
        if let Some((old, new)) = old.apt().zip(new.apt()).filter(same_archive) {
            outcome.suites = new.moved_since(old)?;
            outcome.packages = changes(workspace, image, old, new).await?;
        }
    }
    new.write(&path)?;
    Ok(outcome)
}

/// A pin must be able to move even when its old state is out of reach, so that only gets a warning.
async fn changes(
    workspace: &Workspace,
    image: &Image,
    old: &AptPin,
    new: &AptPin,
) -> Result<Option<Vec<Change>>> {
    let mut installed = BTreeMap::new();
    for name in workspace.project.templates.keys() {
        if workspace
            .project
            .lineage(name, workspace.backend.kind)
            .is_ok_and(|(base, _)| base.name == image.name)
        {
            let record = workspace.record_or_own(name, Query::default()).await?;
            installed.extend(record.published().map(|receipt| receipt.packages.clone()).unwrap_or_default());
        }
    }
    match workspace
        .interrupt()
        .guard(workspace.archives().changes(old, new, workspace.context.arch, &installed))
        .await
    {
        Err(error) if error.kind() == Kind::Failed => {
            workspace.ui().warn(format!("cannot tell which packages of `{}` change: {error}", image.name));
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl Workspace {
    /// Writes the locks that are missing. Returns whether there were any.
    pub(super) async fn pin(&self, plans: &[Rc<Plan>], statuses: &[Status], locked: bool) -> Result<bool> {
        let mut pinned = BTreeSet::new();
        for (plan, _) in plans.iter().zip(statuses).filter(|(_, status)| status.work.lock) {
            let (image, file) = (&plan.base.image, plan.base.image.lock_file());
            if locked {
                return Err(Error::usage(format!("image `{}` has no lock that fits it", image.name))
                    .at(&image.place)
                    .hint(format!("run `tmpl lock`, then commit {file}")));
            }
            if !pinned.insert(&image.name) {
                continue;
            }
            let _lock = self.lock_for_pinning(image).await?;
            let path = self.project.folder.join(&file);
            let base = self.base(image)?;
            if !base.pinned() {
                let task = self.ui().task(format!("{}: write {file}", image.name));
                let lock = self.fresh_lock(&base, false).await;
                task.finish(lock.is_ok());
                lock.map_err(|error| error.at(&image.place))?.write(&path)?;
            }
        }
        Ok(!pinned.is_empty())
    }

    /// Keeps other processes from writing the image's lock file.
    async fn lock_for_pinning(&self, image: &Image) -> Result<File> {
        self.lock(&format!("{}+{}", self.project.name, image.name), &image.lock_file()).await
    }

    /// An image with its lock as that is on disk now.
    fn base(&self, image: &Image) -> Result<Base> {
        Base::for_locking(&self.project, &self.tree, image, self.context.arch)
    }

    /// A lock of an image as it is today. Unless it is to `update`, the images that its old lock pins stay.
    async fn fresh_lock(&self, base: &Base, update: bool) -> Result<Lock> {
        let file = base.image.lock_file();
        let kept = Lock::read(&self.project.folder.join(&file), &file)?.filter(|_| !update);
        let lock = async {
            match (&base.image.source, &base.dockerfile) {
                (_, Some(dockerfile)) => self.lock_dockerfile(dockerfile, kept.as_ref()).await,
                (Source::Oci(source), _) => self.lock_image(source, kept.as_ref()).await,
                (Source::Bootstrap(archive) | Source::Cloud(Cloud { apt: Some(archive), .. }), _) => {
                    self.archives().lock(archive, self.context.arch).await
                }
                (Source::Provider(provider), _) => Ok(provider.lock(self.now())),
                _ => Err(Error::usage(format!("image `{}` needs no lock", base.image.name))),
            }
        };
        self.interrupt().guard(lock).await
    }

    /// Writes the lock if it is missing, or if it is to move. Returns the one that was there, and the one that is.
    async fn lock_provider(
        &self,
        image: &Image,
        provider: Provider,
        update: bool,
    ) -> Result<(Option<Lock>, Lock)> {
        let file = image.lock_file();
        let _lock = self.lock_for_pinning(image).await?;
        let path = self.project.folder.join(&file);
        let old = Lock::read(&path, &file)?.filter(|lock| provider.fits(lock));
        let now = self.now();
        let new = provider.lock(now);
        let date = |lock: &Lock| lock.apt().map(|apt| apt.date);
        match old {
            // A date that is still to come was written by a wrong clock, and is the only one that moves back.
            Some(old) if !update || (date(&new)..=Some(now)).contains(&date(&old)) => {
                Ok((Some(old.clone()), old))
            }
            old => new.write(&path).map(|()| (old, new)),
        }
    }
}
