//! All that one run of a job found in the project. Another run would go the same way as long as each of these paths
//! shows what it showed then.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_trace::tree::{Entry, ProjectPath, Role};

use super::View;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSet {
    pub format: u32,
    pub(super) uses: BTreeMap<ProjectPath, Use>,
    /// Of what the paths showed.
    shown: Digest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Use {
    pub depth: Depth,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Listing>,
}

/// How much of a path the job saw. Of several uses, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Depth {
    /// Its kind and mode, on the way to something else or to replace it.
    #[default]
    Touched,
    /// Its size too, or its link's target.
    Examined,
    Read,
    Sourced,
    Run,
}

/// Who listed a folder. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Listing {
    Python,
    /// A program whose listings the tracer models.
    Modelled,
    Other,
}

impl Depth {
    pub fn role(self) -> Role {
        match self {
            Self::Run => Role::Run,
            Self::Sourced => Role::Sourced,
            _ => Role::Data,
        }
    }
}

impl ReadSet {
    pub const FORMAT: u32 = 1;

    pub(super) fn of(uses: BTreeMap<ProjectPath, Use>, view: &View) -> Result<Self> {
        Ok(Self { format: Self::FORMAT, shown: shown(&uses, view)?, uses })
    }

    /// What cannot be read now does not fit. The step then runs, and reports it if it still matters.
    pub fn fits(&self, view: &View) -> bool {
        shown(&self.uses, view).is_ok_and(|now| now == self.shown)
    }

    /// The paths whose bytes or metadata were looked at, and for each whether it was opened.
    pub fn looked_at(&self) -> impl Iterator<Item = (&ProjectPath, bool)> {
        let looked = self.uses.iter().filter(|(_, used)| used.depth >= Depth::Examined);
        looked.map(|(path, used)| (path, used.depth >= Depth::Read))
    }
}

fn shown(uses: &BTreeMap<ProjectPath, Use>, view: &View) -> Result<Digest> {
    let each = uses.iter().map(|(path, &used)| Ok(Digest::of(shows(view, path, used)?).to_string()));
    each.collect::<Result<Vec<_>>>().map(Digest::of_fields)
}

fn shows(view: &View, path: &ProjectPath, Use { depth, listing }: Use) -> Result<String> {
    let (reached, entry) = view.reach(path)?;
    Ok(match entry {
        Entry::Link { target } => format!("link {reached} {target}"),
        Entry::File { .. } if reached != *path => format!("below the file {reached}"),
        Entry::File { .. } if depth == Depth::Touched => format!("file {:o}", view.mode(path)?),
        Entry::File { .. } => match view.file(path, depth.role())? {
            (content, mode) if depth == Depth::Examined => format!("file {mode:o} {}", content.size),
            (content, mode) => format!("file {mode:o} {}", content.digest),
        },
        Entry::Folder if reached != *path => "absent".into(),
        Entry::Folder => {
            let entries = listing.map(|_| view.entries(path)).transpose()?.unwrap_or_default();
            let names = entries.iter().flat_map(|(path, entry)| [path.name(), entry.kind()]);
            format!("folder {:o} {}", view.mode(path)?, Digest::of_fields(names))
        }
    })
}
