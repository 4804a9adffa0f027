//! `tmpl trace`: the tracer on any script or C file, with no project around it.

use std::path::{Path, PathBuf};

use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_trace::standalone::{self, DEFAULT_CWD, Options, from_root, listing};
use tmpl_trace::tree::Tree;
use tmpl_trace::{DEFAULT_MOUNT, explain};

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
    #[arg(long, value_name = "DIR", default_value = DEFAULT_CWD)]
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
    /// Trace as for `local`, whose watch learns what the tracer is unsure of
    #[arg(long)]
    watched: bool,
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
    let Args { env, cwd, mount, include, strict, watched, .. } = args;
    let options = Options { env, cwd, mount, include, strict, watched, args: args.args };
    let trace = standalone::trace(&tree, &args.file, &options)?;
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
