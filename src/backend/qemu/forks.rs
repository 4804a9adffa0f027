//! Forks that outlive tmpl: a machine's folder with a description in it, whose keeper holds its lock.

use std::fs;
use std::path::Path;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::machine::Guest;
use super::process::Process;
use super::{MACHINES, Store};
use crate::backend::Tenancy;
use crate::error::{Context, Result};
use crate::receipt::{Isolation, read_versioned, to_json, unless_damaged};
use crate::store::{Scratch, if_present, names_in};

/// A fork's agent is the tmpl that made it, so a change to the protocol needs a new format here.
const FORMAT: u32 = 1;
const FILE: &str = "fork.json";

#[derive(Serialize, Deserialize)]
pub struct Detached {
    format: u32,
    project: String,
    tenancy: Tenancy,
    isolation: Isolation,
    has_caches: bool,
}

impl Detached {
    pub fn new(guest: &Guest, tenancy: Tenancy) -> Self {
        let (project, isolation) = (guest.store.setting.project.clone(), guest.isolation.clone());
        Self { format: FORMAT, project, tenancy, isolation, has_caches: guest.has_caches }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::write(folder.join(FILE), to_json(self)?)
            .context(|| format!("cannot write in {}", folder.display()))
    }

    fn read(folder: &Path) -> Result<Option<Self>> {
        let shown = folder.join(FILE).display().to_string();
        let bytes = if_present(fs::read(folder.join(FILE))).context(|| format!("cannot read {shown}"))?;
        bytes.map_or(Ok(None), |bytes| unless_damaged(read_versioned(&bytes, FORMAT, &shown)))
    }
}

impl Store {
    pub(super) fn forks(self: &Rc<Self>) -> Result<Vec<Guest>> {
        let machines = self.setting.home.path(MACHINES);
        let mut running = Vec::new();
        for id in names_in(&machines)?.iter().filter(|name| !name.ends_with(".lock")) {
            if let Some(Detached { project, tenancy, isolation, has_caches, .. }) =
                Detached::read(&machines.join(id))?
                && project == self.setting.project
                && let Some((scratch, true)) = Scratch::open(&machines, id)?
            {
                let guest = Guest::new(self.clone(), Process::new(scratch, false));
                running.push(Guest { tenancy: Some(tenancy), isolation, has_caches, ..guest });
            }
        }
        Ok(running)
    }
}
