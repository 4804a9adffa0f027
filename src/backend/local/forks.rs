//! Forks that outlive tmpl. Each is a machine's folder with a `fork.json`, alive while its init holds the lock.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{MACHINES, Store};
use crate::backend::Tenancy;
use crate::error::{Context, Result};
use crate::receipt::{Isolation, read_versioned, to_json, unless_damaged};
use crate::store::{Scratch, if_present, names_in};

const FORMAT: u32 = 1;
const FILE: &str = "fork.json";

#[derive(Serialize, Deserialize)]
pub struct Detached {
    format: u32,
    project: String,
    pub tenancy: Tenancy,
    pub isolation: Isolation,
    pub memory_events: Option<PathBuf>,
}

impl Store {
    pub(super) fn write_fork(
        &self,
        folder: &Path,
        tenancy: Tenancy,
        isolation: Isolation,
        memory_events: Option<PathBuf>,
    ) -> Result<()> {
        let fork = Detached {
            format: FORMAT,
            project: self.setting.project.clone(),
            tenancy,
            isolation,
            memory_events,
        };
        fs::write(folder.join(FILE), to_json(&fork)?)
            .context(|| format!("cannot write in {}", folder.display()))
    }

    pub(super) fn forks(&self) -> Result<Vec<(Scratch, Detached)>> {
        let machines = self.setting.home.path(MACHINES);
        let mut forks = Vec::new();
        for id in names_in(&machines)?.iter().filter_map(|name| name.strip_suffix(".lock")) {
            let path = machines.join(id).join(FILE);
            let bytes = if_present(fs::read(&path)).context(|| format!("cannot read {}", path.display()))?;
            let Some(bytes) = bytes else { continue };
            let fork: Option<Detached> =
                unless_damaged(read_versioned(&bytes, FORMAT, &path.display().to_string()))?;
            if let Some(fork) = fork.filter(|fork| fork.project == self.setting.project)
                && let Some((scratch, true)) = Scratch::open(&machines, id)?
            {
                forks.push((scratch, fork));
            }
        }
        Ok(forks)
    }
}
