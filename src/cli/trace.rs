//! `tmpl trace`: the tracer on any script or C file, with no project around it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::json;
use tmpl_base::error::{Error, Place, Result};
use tmpl_trace::tree::{Entry, ProjectPath, Tree};
use tmpl_trace::{DEFAULT_MOUNT, Request, Start, Trace, explain};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    /// A script or a C file, from the root
    file: String,
    /// The folder that stands for the project [default: the working folder]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Set a variable; with no `=`, it is set to a value that is not known
    #[arg(long, value_name = "K=V")]
    env: Vec<String>,
    /// Where the script starts: a folder from the root, or an absolute path in the guest
    #[arg(long, value_name = "DIR", default_value = ".")]
    cwd: String,
    /// Where the guest sees the root, which is also $TMPL_SRC
    #[arg(long, value_name = "PATH", default_value = DEFAULT_MOUNT)]
    mount: String,
    /// Search DIR for a C file's includes
    #[arg(short = 'I', value_name = "DIR")]
    include: Vec<String>,
    /// Make an error of whatever cannot be known
    #[arg(long)]
    strict: bool,
    /// Say why PATH is read, or what rules it out
    #[arg(long, value_name = "PATH", group = "view")]
    why: Option<String>,
    /// Draw each file under the one that names it
    #[arg(long, group = "view")]
    tree: bool,
    /// The script's arguments
    #[arg(last = true, value_name = "ARG")]
    args: Vec<String>,
}

pub fn run(app: &App, args: Args) -> Result<Code> {
    let root = app.folder()?.join(args.root.as_deref().unwrap_or(Path::new(".")));
    let root = root.canonicalize().ok().filter(|root| root.is_dir()).ok_or_else(|| {
        Error::usage(format!("{} is not a folder", root.display())).hint("give `--root` a folder that exists")
    })?;
    let tree = Tree::new(root);
    let trace = tmpl_trace::trace(&tree, &request(&tree, &args)?)?;
    trace.warnings.iter().for_each(|warning| app.ui.warn(warning.to_string()));
    trace.left_out.iter().for_each(|(path, omission)| app.ui.note(omission.note(path)));

    let steps = [(args.file.as_str(), &trace)];
    if let Some(path) = &args.why {
        let why = explain::why(&tree, &steps, &from_root(&tree, path)?)?;
        app.result(&why, why.lines())?;
    } else if app.globals.json {
        let value = json!({
            "inputs": listing(&tree, &trace),
            "reasons": trace.inputs,
            "warnings": trace.warnings,
            "variables_read": trace.variables_read,
            "left_out": Vec::from_iter(trace.left_out.keys()),
        });
        app.result(&value, [""; 0])?;
    } else if args.tree {
        app.result(&(), explain::tree(&tree, &steps).lines())?;
    } else {
        app.result(&(), listing(&tree, &trace))?;
    }
    tree.rest();
    // Freeing thousands of syntax trees takes longer than the process has left to live.
    std::mem::forget(tree);
    Ok(0)
}

fn request(tree: &Tree, args: &Args) -> Result<Request> {
    if !args.mount.starts_with('/') {
        return Err(Error::usage(format!("`--mount {}` is not an absolute path", args.mount))
            .hint("give the path at which the guest sees the root, such as /opt/kit"));
    }
    let path = from_root(tree, &args.file)?;
    if tree.resolve(&path)?.entry.is_none() {
        return Err(tree.missing(&path));
    }
    let start = Start::Script { path, args: args.args.clone() };
    let mut request = Request::new(start, Place::new("command line", 1));
    let parts: Vec<_> = args.mount.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    request.mount = format!("/{}", parts.join("/"));
    request.cwd = match from_root(tree, &args.cwd) {
        Ok(folder) => format!("{}/{folder}", request.mount),
        Err(_) if args.cwd.starts_with('/') => args.cwd.clone(),
        Err(error) => return Err(error),
    };
    request.env.insert("TMPL_SRC".into(), Some(request.mount.clone()));
    for setting in &args.env {
        let (name, value) =
            setting.split_once('=').map_or((&**setting, None), |(name, value)| (name, Some(value)));
        if name.is_empty() {
            return Err(
                Error::usage(format!("`--env {setting}` has no name")).hint("write `--env NAME=VALUE`")
            );
        }
        request.env.insert(name.into(), value.map(Into::into));
    }
    for folder in &args.include {
        let folder = from_root(tree, folder)?;
        if tree.resolve(&folder)?.entry.is_none() {
            return Err(tree.missing(&folder));
        }
        request.include_dirs.push(folder);
    }
    request.strict = args.strict;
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
fn listing(tree: &Tree, trace: &Trace) -> BTreeSet<String> {
    let is_folder = |path| tree.entry(path).is_ok_and(|entry| entry == Some(Entry::Folder));
    trace
        .inputs
        .keys()
        .map(|path| if is_folder(path) { format!("{path}/") } else { path.to_string() })
        .collect()
}
