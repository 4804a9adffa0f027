//! What a watch asks, and what it is told.

use serde::{Deserialize, Serialize};
use tmpl_trace::tree::ProjectPath;

/// A call that is about to touch `path`. No folder above that is a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub path: ProjectPath,
    pub access: Access,
    pub by: Program,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// It is on the way to something else.
    Passes,
    /// It is created, written or removed.
    Replaces,
    /// Its existence, its metadata or its link's target.
    Examines,
    Reads,
    Runs,
    Lists,
}

/// The programs whose calls mean something particular.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    Other,
    /// It may be sourcing a file that it reads. The tracer models its globs.
    Shell,
    /// `find` and the like, whose listings the tracer models too.
    Finder,
    /// It lists each folder that it imports from.
    Python,
    /// `rm`, which looks at things only to remove them.
    Remover,
}

impl Program {
    pub const COUNT: u32 = Self::Remover as u32 + 1;
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// What to make where the job has not been yet, each folder before its contents.
    pub placeholders: Vec<(ProjectPath, Placeholder)>,
    /// The mode and size of the file that was asked about. Its bytes follow.
    pub content: Option<(u32, u64)>,
    /// A folder whose names now count as read, so that no other name in it needs asking about.
    pub listed: Option<ProjectPath>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Placeholder {
    /// The job was shipped with it.
    Given,
    /// Empty until it is examined or read.
    File {
        mode: u32,
    },
    Folder,
    Link {
        target: String,
    },
}
