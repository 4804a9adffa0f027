//! What the tracer answers: the inputs, each with its reason, and what it could not know.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use tmpl_base::error::{Place, Result};

use crate::Request;
use crate::tree::{Omission, ProjectPath, Role, Tree};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Trace {
    /// Every file and link to ship, and every folder that must exist though nothing in it is shipped.
    pub inputs: BTreeMap<ProjectPath, Input>,
    /// What the start resolved to, in order.
    pub scripts: Vec<ProjectPath>,
    pub warnings: Vec<Warning>,
    /// The names of the request's environment that traced code expands or mentions.
    pub variables_read: BTreeSet<String>,
    /// Reached by a glob, a folder or a guess, and not taken.
    pub left_out: BTreeMap<ProjectPath, Omission>,
    /// The private inputs, less those that are only run or sourced and so never copied.
    pub private: BTreeSet<ProjectPath>,
    /// What was asked, so that an explanation can ask again about the branches that were not taken.
    #[serde(skip)]
    pub request: Option<Arc<Request>>,
}

impl Trace {
    /// Adds what another request reads. A file that both read has the stronger of its roles.
    pub fn merge(&mut self, other: Self) {
        for (path, input) in other.inputs {
            if self.inputs.get(&path).is_none_or(|known| known.role < input.role) {
                self.inputs.insert(path, input);
            }
        }
        self.warnings.extend(other.warnings);
        self.variables_read.extend(other.variables_read);
        self.left_out.extend(other.left_out);
        self.private.extend(other.private);
        self.request = self.request.take().or(other.request);
    }

    /// Adds the file at `path`, which the rendered file `includer` has included as `name`.
    pub fn add_include(
        &mut self,
        tree: &Tree,
        includer: &ProjectPath,
        name: &str,
        path: &ProjectPath,
    ) -> Result<()> {
        if self.inputs.contains_key(path) {
            return Ok(());
        }
        let bytes = tree.read(includer)?;
        let text = String::from_utf8_lossy(&bytes);
        // The engine does not tell the line. A name that was computed is put at the first `include`.
        let offset = text.find(name).or_else(|| text.find("include")).unwrap_or(0);
        let earlier = self.inputs.get(includer).map(|input| input.chain.clone()).unwrap_or_default();
        let chain =
            earlier.then(Place::at_offset(includer.as_str(), &text, offset), "includes", path.as_str());
        let found = tree.resolve(path)?;
        for path in found.through.into_iter().chain([found.path]) {
            self.inputs.entry(path).or_insert(Input {
                role: Role::Data,
                chain: chain.clone(),
                widened: None,
            });
        }
        Ok(())
    }
}

/// A file that only code which never runs would read.
#[derive(Clone, Debug, Serialize)]
pub struct RuledOut {
    /// The line whose known values decide against that code.
    pub by: Place,
    pub chain: Chain,
}

#[derive(Clone, Debug, Serialize)]
pub struct Input {
    pub role: Role,
    pub chain: Chain,
    /// Present if nothing names the file, and it is here only because something could not be known.
    pub widened: Option<Widened>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Widened {
    pub place: Place,
    /// The glob that was taken in place of an exact name.
    pub pattern: String,
    pub because: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Warning {
    pub place: Place,
    pub message: String,
    /// The next move.
    pub hint: String,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.place, self.message, self.hint)
    }
}

/// One line on the way to an input, and what it does: `sources lib/log.sh`, `calls put`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hop {
    pub place: Place,
    pub verb: &'static str,
    pub object: String,
}

/// The lines that lead to an input. Chains share their beginnings.
#[derive(Clone, Debug, Default)]
pub struct Chain(Option<Arc<(Chain, Hop)>>);

impl Chain {
    pub(super) fn then(&self, place: Place, verb: &'static str, object: impl Into<String>) -> Self {
        Self(Some(Arc::new((self.clone(), Hop { place, verb, object: object.into() }))))
    }

    /// From the origin to the line that names the input.
    pub fn hops(&self) -> Vec<&Hop> {
        let links = std::iter::successors(self.0.as_deref(), |(earlier, _)| earlier.0.as_deref());
        let mut hops: Vec<_> = links.map(|(_, hop)| hop).collect();
        hops.reverse();
        hops
    }
}

impl Serialize for Chain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.hops().serialize(serializer)
    }
}
