//! Forks that outlive tmpl. Each is a working folder with a `fork.json`, alive while its machine holds the lock.

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tmpl_base::error::{Context, Result, unless_damaged};
use tmpl_base::fs::if_present;
use tmpl_base::json::{read_versioned, to_json};

use super::WorkFolder;

const FILE: &str = "fork.json";

/// What a backend must know to attach to a fork again.
pub trait Description: Serialize + DeserializeOwned {
    const FORMAT: u32;
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    project: String,
    #[serde(flatten)]
    fork: T,
}

pub fn write<T: Description>(folder: &Path, project: &str, fork: T) -> Result<()> {
    let stored = Stored { format: T::FORMAT, project: project.to_owned(), fork };
    fs::write(folder.join(FILE), to_json(&stored)?)
        .context(|| format!("cannot write in {}", folder.display()))
}

/// The project's fork with this whole id, if it is running. No other is looked at.
pub fn find<T: Description>(machines: &Path, project: &str, id: &str) -> Result<Option<(WorkFolder, T)>> {
    if !WorkFolder::is_id(id) {
        return Ok(None);
    }
    let path = machines.join(id).join(FILE);
    let bytes = if_present(fs::read(&path)).context(|| format!("cannot read {}", path.display()))?;
    let Some(bytes) = bytes else { return Ok(None) };
    let stored: Option<Stored<T>> =
        unless_damaged(read_versioned(&bytes, T::FORMAT, &path.display().to_string()))?;
    let Some(stored) = stored.filter(|stored| stored.project == project) else { return Ok(None) };
    Ok(WorkFolder::open(machines, id)?
        .filter(|(_, owned)| *owned)
        .map(|(work_folder, _)| (work_folder, stored.fork)))
}

/// Those of the project's running forks whose ids are `wanted`. It leaves no file open.
pub fn running<T: Description>(
    machines: &Path,
    project: &str,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<Vec<(String, T)>> {
    let mut forks = Vec::new();
    for id in WorkFolder::ids(machines)?.into_iter().filter(|id| wanted(id)) {
        forks.extend(find(machines, project, &id)?.map(|(_, fork)| (id, fork)));
    }
    Ok(forks)
}
