//! Traces one script or C file with no project around it, as `tmpl trace` does.

use std::collections::BTreeSet;
use std::path::Path;

use tmpl_base::error::{Error, Place, Result};

use crate::tree::{Entry, ProjectPath, Tree};
use crate::{DEFAULT_MOUNT, Request, Start, Trace};

pub const DEFAULT_CWD: &str = ".";

/// The flags of `tmpl trace`, as they were typed.
#[derive(Clone, Debug)]
pub struct Options {
    /// Each is `NAME=VALUE`, or `NAME` for a value that is not known.
    pub env: Vec<String>,
    /// A folder from the root, or an absolute path in the guest.
    pub cwd: String,
    pub mount: String,
    pub include: Vec<String>,
    pub strict: bool,
    /// The script runs under a watch that learns what the trace misses.
    pub watched: bool,
    /// The script's arguments.
    pub args: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        let (env, include, strict, watched, args) = Default::default();
        Self { env, cwd: DEFAULT_CWD.into(), mount: DEFAULT_MOUNT.into(), include, strict, watched, args }
    }
}

pub fn trace(tree: &Tree, file: &str, options: &Options) -> Result<Trace> {
    crate::trace(tree, &request(tree, file, options)?)
}

fn request(tree: &Tree, file: &str, options: &Options) -> Result<Request> {
    if !options.mount.starts_with('/') {
        return Err(Error::usage(format!("`--mount {}` is not an absolute path", options.mount))
            .hint("give the path at which the guest sees the root, such as /opt/kit"));
    }
    let path = from_root(tree, file)?;
    if tree.resolve(&path)?.entry.is_none() {
        return Err(tree.missing(&path));
    }
    let start = Start::Script { path, args: options.args.clone() };
    let mut request = Request::new(start, Place::new("command line", 1));
    let parts: Vec<_> = options.mount.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    request.mount = format!("/{}", parts.join("/"));
    request.cwd = match from_root(tree, &options.cwd) {
        Ok(folder) => format!("{}/{folder}", request.mount),
        Err(_) if options.cwd.starts_with('/') => options.cwd.clone(),
        Err(error) => return Err(error),
    };
    request.env.insert("TMPL_SRC".into(), Some(request.mount.clone()));
    for setting in &options.env {
        let (name, value) =
            setting.split_once('=').map_or((&**setting, None), |(name, value)| (name, Some(value)));
        if name.is_empty() {
            return Err(
                Error::usage(format!("`--env {setting}` has no name")).hint("write `--env NAME=VALUE`")
            );
        }
        request.env.insert(name.into(), value.map(Into::into));
    }
    for folder in &options.include {
        let folder = from_root(tree, folder)?;
        if tree.resolve(&folder)?.entry.is_none() {
            return Err(tree.missing(&folder));
        }
        request.include_dirs.push(folder);
    }
    request.strict = options.strict;
    request.watched = options.watched;
    Ok(request)
}

/// An absolute path on this machine is taken too, if it is below the root.
pub fn from_root(tree: &Tree, path: &str) -> Result<ProjectPath> {
    let relative = Path::new(path).strip_prefix(tree.root()).ok().and_then(Path::to_str).unwrap_or(path);
    ProjectPath::new(relative).ok_or_else(|| {
        Error::usage(format!("`{path}` is not inside {}", tree.root().display()))
            .hint("give a path from that folder")
    })
}

/// Files and links, and with a closing `/` the folders that matter though nothing in them does.
pub fn listing(tree: &Tree, trace: &Trace) -> BTreeSet<String> {
    let is_folder = |path| tree.entry(path).is_ok_and(|entry| entry == Some(Entry::Folder));
    trace
        .inputs
        .keys()
        .map(|path| if is_folder(path) { format!("{path}/") } else { path.to_string() })
        .collect()
}
