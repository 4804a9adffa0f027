//! Forks that outlive tmpl. Each is a working folder with a `fork.json`, alive while its machine holds the lock.

use std::fs;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Scratch, if_present, names_in};
use crate::error::{Context, Result};
use crate::receipt::{read_versioned, to_json, unless_damaged};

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

/// The project's forks among the working folders in `machines`.
pub fn running<T: Description>(machines: &Path, project: &str) -> Result<Vec<(Scratch, T)>> {
    let mut forks = Vec::new();
    for id in names_in(machines)?.iter().filter_map(|name| name.strip_suffix(".lock")) {
        let path = machines.join(id).join(FILE);
        let bytes = if_present(fs::read(&path)).context(|| format!("cannot read {}", path.display()))?;
        let Some(bytes) = bytes else { continue };
        let stored: Option<Stored<T>> =
            unless_damaged(read_versioned(&bytes, T::FORMAT, &path.display().to_string()))?;
        if let Some(stored) = stored.filter(|stored| stored.project == project)
            && let Some((scratch, true)) = Scratch::open(machines, id)?
        {
            forks.push((scratch, stored.fork));
        }
    }
    Ok(forks)
}
