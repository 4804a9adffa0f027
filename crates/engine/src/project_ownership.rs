//! Keeps two projects that happen to have one name from each other's builds, caches and forks.
//!
//! `projects/NAME.json` in the home lists the checkouts that have built under that name. Git is asked only
//! about a folder that is not on the list.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Error, Result, unless_damaged};
use tmpl_base::fs::{if_present, names_in, write_durably};
use tmpl_base::json::{read_versioned, to_json};
use tmpl_model::git_history::History;
use tmpl_model::project::{Project, name_from};
use tmpl_model::receipt::BuildHistory;

use crate::Workspace;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Claim {
    format: u32,
    checkouts: Vec<Checkout>,
}

#[derive(Serialize, Deserialize)]
struct Checkout {
    folder: String,
    /// Its repository's first commit, if it had one then.
    root: Option<String>,
}

impl Workspace {
    /// Refuses a name that another project uses in this home.
    pub fn check_claim(&self) -> Result<()> {
        self.other_checkouts().map(drop)
    }

    /// The same, and then puts this checkout on the list.
    pub(super) fn claim(&self) -> Result<()> {
        let Some(mut checkouts) = self.other_checkouts()? else { return Ok(()) };
        let root = self.known_history().and_then(|history| history.head.root.clone());
        // A runner may check each job out in a new folder.
        checkouts.retain(|it| Path::new(&it.folder).exists() || (it.root.is_some() && root.is_none()));
        checkouts.dedup_by(|a, b| a.root == b.root && !Path::new(&a.folder).exists());
        checkouts.push(Checkout { folder: self.project.folder.to_string_lossy().into_owned(), root });
        self.home().folder("projects")?;
        write_durably(&self.claim_file(), &to_json(&Claim { format: FORMAT, checkouts })?)
    }

    /// The folders of every project's checkouts. Some may be gone.
    pub(super) fn checkouts_in_home(&self) -> Result<BTreeSet<PathBuf>> {
        let (claims, mut folders) = (self.home().path("projects"), BTreeSet::new());
        for name in names_in(&claims)?.iter().filter(|name| name.ends_with(".json")) {
            folders.extend(listed_in(&claims.join(name))?.into_iter().map(|it| PathBuf::from(it.folder)));
        }
        Ok(folders)
    }

    /// The refusal to touch a shared name that an unrelated repository has published.
    pub(super) fn foreign_name(&self, record: &BuildHistory) -> Result<Option<Error>> {
        let Some(published) = record.published().filter(|_| self.shares_names()) else { return Ok(None) };
        let Some(root) = published.commit.as_ref().and_then(|commit| commit.root.as_ref()) else {
            return Ok(None);
        };
        let related = self.history()?.map(|history| history.descends_from(root)).transpose()?.flatten();
        let name = &published.template;
        Ok((related == Some(false)).then(|| {
            self.taken(&format!("an unrelated repository, which has published `{name}`")).hint(format!(
                "if this repository's history was rewritten, run `tmpl build {name} --no-publish`, then `tmpl promote`"
            ))
        }))
    }

    pub fn refuse_foreign_name(&self, record: &BuildHistory) -> Result<()> {
        self.foreign_name(record)?.map_or(Ok(()), Err)
    }

    /// The checkouts on the list, which are all of this project. `None` if this one is among them.
    fn other_checkouts(&self) -> Result<Option<Vec<Checkout>>> {
        // `run --image REF` works outside any project.
        if self.project.is_bare {
            return Ok(None);
        }
        let file = self.claim_file();
        let (shown, listed) = (file.display(), listed_in(&file)?);
        if listed.iter().any(|checkout| checkout.folder == self.project.folder.to_string_lossy()) {
            return Ok(None);
        }
        let mut others = Vec::new();
        for other in listed {
            let there = Project::find_settings(other.folder.as_ref());
            if there.is_ok_and(|it| it.folder == Path::new(&other.folder) && it.name != self.project.name) {
                continue;
            }
            if self.is_another_project(&other)? {
                return Err(self
                    .taken(&format!("the project in {}", other.folder))
                    .hint(format!("if the two are one project, or that one is gone, remove {shown}")));
            }
            others.push(other);
        }
        Ok(Some(others))
    }

    fn is_another_project(&self, other: &Checkout) -> Result<bool> {
        let (here, there) = (&self.project.folder, Path::new(&other.folder));
        let lives = Project::locate(there) == Some(there);
        let theirs = if lives { History::of(there).unwrap_or_default() } else { None };
        let root = theirs.as_ref().and_then(|history| history.head.root.as_ref()).or(other.root.as_ref());
        let ours = self.history()?;
        if let Some((ours, root)) = ours.zip(root)
            && ours.descends_from(root)? == Some(false)
        {
            return Ok(true);
        }
        // A name that is only the folder's says nothing. It then takes the same place in a repository.
        let by_chance =
            self.project.name == name_from(&here.file_name().unwrap_or_default().to_string_lossy());
        let same_place = ours.zip(theirs.as_ref()).is_some_and(|(ours, theirs)| {
            here.strip_prefix(ours.top()).ok() == there.strip_prefix(theirs.top()).ok()
        });
        Ok(lives && by_chance && !same_place)
    }

    fn taken(&self, by: &str) -> Error {
        Error::usage(format!("the project name `{}` belongs to {by}", self.project.name))
            .hint(format!("set another `project` in {}", self.project.folder.join("tmpl.toml").display()))
    }

    fn claim_file(&self) -> PathBuf {
        self.home().path(format!("projects/{}.json", self.project.name))
    }
}

fn listed_in(file: &Path) -> Result<Vec<Checkout>> {
    let shown = file.display().to_string();
    let bytes = if_present(fs::read(file)).context(|| format!("cannot read {shown}"))?;
    let claim = bytes.map(|bytes| unless_damaged(read_versioned::<Claim>(&bytes, FORMAT, &shown)));
    Ok(claim.transpose()?.flatten().map_or_else(Vec::new, |claim| claim.checkouts))
}
