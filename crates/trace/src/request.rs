//! What the tracer is asked: where to start, and the world that the step will run in.

use std::collections::BTreeMap;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use tmpl_base::error::{Error, Place, Result};

use crate::tree::ProjectPath;

pub const DEFAULT_MOUNT: &str = "/tmpl/src";

#[derive(Clone, Debug)]
pub enum Start {
    /// Run as `$mount/path`. Its shebang picks the language, and none means shell. A C file is compiled.
    Script { path: ProjectPath, args: Vec<String> },
    /// Paths or globs. Each match is run in order, as a process of its own.
    Scripts { patterns: Vec<String>, args: Vec<String> },
    /// Shell text whose first line is the origin's line.
    Inline { text: String, args: Vec<String> },
    /// A file or folder that is named outright.
    Data { path: ProjectPath },
}

#[derive(Clone, Debug)]
pub struct Request {
    pub start: Start,
    /// The line that asks for this.
    pub origin: Place,
    /// The whole environment. `None` is set, to a value that is not known.
    pub env: BTreeMap<String, Option<String>>,
    /// An absolute guest path.
    pub cwd: String,
    /// The absolute guest path of the project's root.
    pub mount: String,
    /// Globs to add.
    pub inputs: Vec<String>,
    /// Globs to drop.
    pub exclude: Vec<String>,
    /// If false, the inputs are the start and `inputs` alone.
    pub follow: bool,
    /// Makes an error of whatever cannot be known.
    pub strict: bool,
    /// The step runs under a watch that learns what the trace misses.
    pub watched: bool,
    /// `-I` for a C file that is the start.
    pub include_dirs: Vec<ProjectPath>,
}

impl Request {
    pub fn new(start: Start, origin: Place) -> Self {
        Self {
            start,
            origin,
            env: BTreeMap::new(),
            cwd: "/".into(),
            mount: DEFAULT_MOUNT.into(),
            inputs: Vec::new(),
            exclude: Vec::new(),
            follow: true,
            strict: false,
            watched: false,
            include_dirs: Vec::new(),
        }
    }

    pub fn excludes(&self, path: &ProjectPath) -> bool {
        Exclusions::new(&self.exclude).is_ok_and(|exclusions| exclusions.cover(path))
    }
}

/// The globs of `exclude`. One that matches a folder covers all that is in it.
pub(super) struct Exclusions(GlobSet);

impl Exclusions {
    pub fn new(globs: &[String]) -> Result<Self> {
        let refuse = |error: globset::Error| Error::usage(format!("`exclude` has a bad glob: {error}"));
        let mut set = GlobSetBuilder::new();
        for glob in globs {
            let glob = glob.trim_start_matches("./").trim_end_matches('/');
            set.add(GlobBuilder::new(glob).literal_separator(true).build().map_err(refuse)?);
        }
        set.build().map(Self).map_err(refuse)
    }

    pub fn cover(&self, path: &ProjectPath) -> bool {
        !self.0.is_empty() && path.ancestors().any(|path| !path.is_root() && self.0.is_match(path.as_str()))
    }
}
