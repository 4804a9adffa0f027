//! Under `--locked`, a step may look for a file that is absent, or import from a folder, without its lock saying so.
//! That build is right, but its fingerprint would not change with a new file there. So its receipt keeps watch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_trace::tree::{ProjectPath, Tree, Visible};

use crate::plan::MAX_FILES;

/// Each path, with what it showed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unrecorded(BTreeMap<ProjectPath, Digest>);

impl Unrecorded {
    pub fn add(&mut self, tree: &Tree, path: &ProjectPath) -> Result<()> {
        shows(tree, path).map(|shown| _ = self.0.insert(path.clone(), shown))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, tree: &Tree) -> bool {
        self.changed(tree).next().is_none()
    }

    pub fn changed<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = &'a ProjectPath> {
        self.0
            .iter()
            .filter(|(path, then)| !shows(tree, path).is_ok_and(|now| now == **then))
            .map(|(path, _)| path)
    }
}

fn shows(tree: &Tree, path: &ProjectPath) -> Result<Digest> {
    let visible = Visible::new(tree, &[])?;
    let (own, inside) = (visible.entry(path)?, visible.entries(path, MAX_FILES)?.unwrap_or_default());
    let names = inside.iter().flat_map(|(path, entry)| [path.name(), entry.kind()]);
    Ok(Digest::of_fields(own.iter().map(|entry| entry.kind()).chain(names)))
}
