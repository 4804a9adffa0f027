//! What this machine remembers of its own runs of a template: a folder of logs and evidence for each
//! build, and `last.json`. Nothing here decides what is current, so it may be deleted at any time.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Kind, Result, unless_damaged, with_cleanup};
use tmpl_base::fs::{if_present, names_in};
use tmpl_base::home::Home;
use tmpl_base::json::{read_versioned, to_json};
use tmpl_model::receipt::BuildId;

use crate::FailedState;

const FORMAT: u32 = 1;

pub struct Journal {
    home: Home,
    /// Relative to the home.
    folder: String,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    format: u32,
    pub build: BuildId,
    pub fingerprint: Digest,
    /// Why a step failed.
    pub failure: Option<String>,
    pub failed_state: Option<FailedState>,
}

impl Journal {
    pub fn new(home: Home, folder: String) -> Self {
        Self { home, folder }
    }

    /// A journal apart for checks of running forks, which must not replace a proof's logs and evidence.
    pub(super) fn of_forks(self) -> Self {
        Self { folder: format!("{}/forks", self.folder), ..self }
    }

    /// Where a build's logs and evidence are.
    pub fn log_folder(&self, build: &BuildId) -> PathBuf {
        self.home.path(self.relative(build))
    }

    pub(super) fn relative(&self, build: &BuildId) -> String {
        format!("{}/{build}", self.folder)
    }

    pub fn last(&self) -> Result<Option<Attempt>> {
        let path = self.home.path(&self.folder).join("last.json");
        let bytes = if_present(fs::read(&path)).context(|| format!("cannot read {}", path.display()))?;
        let Some(bytes) = bytes else { return Ok(None) };
        // It is not flushed, so a power cut may have emptied it.
        unless_damaged(read_versioned(&bytes, FORMAT, &path.display().to_string()))
    }

    pub(super) fn begin(&self, build: &BuildId, fingerprint: Digest) -> Result<()> {
        self.home.folder(self.relative(build))?;
        self.write(&Attempt {
            format: FORMAT,
            build: build.clone(),
            fingerprint,
            failure: None,
            failed_state: None,
        })
    }

    /// Passes a result through, and remembers it if it is a failure.
    pub(super) fn note_failure<T>(&self, result: Result<T>) -> Result<T> {
        let failure =
            result.as_ref().err().filter(|error| error.kind() == Kind::Failed).map(ToString::to_string);
        match failure {
            Some(failure) => with_cleanup(result, self.amend(|attempt| attempt.failure = Some(failure))),
            None => result,
        }
    }

    pub(super) fn amend(&self, change: impl FnOnce(&mut Attempt)) -> Result<()> {
        let Some(mut attempt) = self.last()? else { return Ok(()) };
        change(&mut attempt);
        self.write(&attempt)
    }

    /// Removes the pages of all other builds.
    pub fn keep_only(&self, builds: &BTreeSet<&BuildId>) -> Result<()> {
        let pages = names_in(&self.home.path(&self.folder))?
            .into_iter()
            .filter_map(|name| BuildId::try_from(name).ok());
        pages.filter(|build| !builds.contains(build)).try_for_each(|build| self.remove(&build))
    }

    pub fn remove(&self, build: &BuildId) -> Result<()> {
        let log_folder = self.log_folder(build);
        if_present(fs::remove_dir_all(&log_folder))
            .map(drop)
            .context(|| format!("cannot remove {}", log_folder.display()))
    }

    fn write(&self, attempt: &Attempt) -> Result<()> {
        let path = self.home.path(&self.folder).join("last.json");
        let draft = path.with_extension("new");
        fs::write(&draft, to_json(attempt)?)
            .and_then(|()| fs::rename(&draft, &path))
            .context(|| format!("cannot write {}", path.display()))
    }
}
