//! `tmpl lock`

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use tmpl_base::digest::OciDigest;
use tmpl_base::error::{Error, Kind, Result, nearest};
use tmpl_engine::Workspace;
use tmpl_fetch::apt::Change;
use tmpl_fetch::registry::Seek;
use tmpl_model::pin::AptPin;
use tmpl_model::project::{Image, Source};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// Images, or templates for their images [default: all]
    names: Vec<String>,
    /// Move the pins to the present, and print the packages that change
    #[arg(long)]
    update: bool,
}

#[derive(Serialize)]
struct Outcome {
    name: String,
    state: State,
    /// The OCI images that moved, each with its new digest.
    digests: BTreeMap<String, OciDigest>,
    /// The suites whose indexes moved.
    suites: Vec<String>,
    /// Absent if they could not be compared.
    packages: Option<Vec<Change>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Written,
    Moved,
    Unchanged,
    NotNeeded,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let (mut outcomes, mut errors) = (Vec::new(), Vec::new());
    for image in images(&workspace, &args.names)? {
        match lock(&workspace, image, args.update).await {
            Ok(outcome) => outcomes.push(outcome),
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => errors.push(error.at(&image.place)),
        }
    }
    app.result(&json!({ "images": outcomes, "errors": errors }), outcomes.iter().flat_map(Outcome::lines))?;
    Ok(app.conclude(&errors))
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
            chosen.push(&project.lineage(name, workspace.kind)?.0.name);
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

async fn lock(workspace: &Workspace, image: &Image, update: bool) -> Result<Outcome> {
    let outcome = |state| Outcome {
        name: image.name.clone(),
        state,
        digests: BTreeMap::new(),
        suites: Vec::new(),
        packages: Some(Vec::new()),
    };
    if let Source::Provider(provider) = image.source {
        return Ok(match workspace.lock_provider(image, provider, update).await? {
            (None, _) => outcome(State::Written),
            (Some(old), new) if old == new => outcome(State::Unchanged),
            (_, new) => {
                let suites = new.apt().map(|apt| apt.archive.suite.clone()).into_iter().collect();
                Outcome { suites, packages: None, ..outcome(State::Moved) }
            }
        });
    }
    if !image.source.needs_lock() {
        return Ok(outcome(State::NotNeeded));
    }
    let (file, arch) = (image.lock_file(), workspace.context.arch);
    let path = workspace.project.folder.join(&file);

    let _lock = workspace.lock(&format!("{}+{}", workspace.project.name, image.name), &file).await?;
    let base = workspace.base(image)?;
    let old = base.lock.clone();
    if old.is_some() && !update {
        return Ok(outcome(State::Unchanged));
    }
    let task = workspace.ui().task(format!("{}: see what it is today", image.name));
    let new = workspace.fresh_lock(&base, update).await;
    task.finish(new.is_ok());
    let new = new?;

    let mut outcome = outcome(State::Written);
    if let Some(old) = old {
        if old.fields(arch) == new.fields(arch) {
            return Ok(Outcome { state: State::Unchanged, ..outcome });
        }
        outcome.state = State::Moved;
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
        if workspace.project.lineage(name, workspace.kind).is_ok_and(|(base, _)| base.name == image.name) {
            let record = workspace.record_at_hand(name, Seek::Nothing).await?;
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

impl Outcome {
    fn lines(&self) -> Vec<String> {
        let image = self.digests.iter().map(|(name, digest)| format!("{name} to {digest}"));
        let moved = image.chain(self.suites.clone()).collect::<Vec<_>>().join(", ");
        let summary = match self.state {
            State::Written => "locked".into(),
            State::Unchanged => "unchanged".into(),
            State::NotNeeded => "needs no lock".into(),
            State::Moved if self.digests.is_empty() && self.packages.as_ref().is_some_and(Vec::is_empty) => {
                format!("moved {moved}; no package changes")
            }
            State::Moved => format!("moved {moved}"),
        };
        let changes = self.packages.iter().flatten().map(|change| format!("  {change}"));
        [format!("{}: {summary}", self.name)].into_iter().chain(changes).collect()
    }
}
