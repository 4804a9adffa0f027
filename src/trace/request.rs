//! What the tracer is asked: where to start, and the world that the step will run in.

use std::collections::BTreeMap;

use crate::error::Place;
use crate::tree::ProjectPath;

pub const DEFAULT_MOUNT: &str = "/tmpl/src";

#[derive(Clone, Debug)]
pub enum Start {
    /// Run as `$mount/path`. Its shebang picks the language, and none means shell. A C file is compiled.
    Script { path: ProjectPath, args: Vec<String> },
    /// Paths or globs. Each match is run in order, as a process of its own.
    Scripts { patterns: Vec<String>, args: Vec<String> },
    /// Shell text whose first line is the origin's line.
    Inline { text: String },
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
            include_dirs: Vec::new(),
        }
    }
}
