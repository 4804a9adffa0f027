//! Finds the project files that a step reads. It runs nothing and uses no network.
//!
//! A missed file is the worst fault and a needless one the second worst. So whatever follows from known
//! values is worked out exactly, and whatever does not is widened: from a file to a glob, from a glob to a
//! folder. `docs/tracing.md` states the rules and their limits.

mod answer;
mod braces;
pub mod explain;
mod glob;
mod languages;
mod ledger;
mod mention;
mod pattern;
mod request;
mod shell;
mod start;
mod syntax;
mod text;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use answer::{Chain, Hop, Input, RuledOut, Trace, Warning, Widened};
pub use request::{DEFAULT_MOUNT, Request, Start};

use crate::error::{Context, Result};
pub use crate::tree::Role;
use crate::tree::{Entry, ProjectPath, Tree};

/// Room for the deepest calls and nesting that the limits allow. Only what is touched is ever paid for.
const STACK: usize = 128 << 20;

pub fn trace(tree: &Tree, request: &Request) -> Result<Trace> {
    let trace = on_own_stack(|| start::run(tree, request, false)?.finish())?;
    Ok(Trace { request: Some(Arc::new(request.clone())), ..trace })
}

fn on_own_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work);
        thread
            .context(|| "cannot start the tracer")?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The project files that a failed step's output names, and that were not shipped to it.
pub fn unshipped_mentions(tree: &Tree, trace: &Trace, mount: &str, output: &str) -> Vec<ProjectPath> {
    let mount = mount.trim_end_matches('/');
    let find = |name: &str| tree.resolve_text(name).ok().flatten().filter(|found| found.entry.is_some());
    let mut names = mention::mentions(output, mount, |name| find(name).is_some());
    // A complaint often has only a relative name: from the root, from beside a shipped file, or as a module.
    let folders: BTreeSet<ProjectPath> =
        trace.inputs.keys().flat_map(|path| path.ancestors().skip(1)).take(4096).collect();
    let complaints = [
        "no such file",
        "not found",
        "cannot ",
        "can't ",
        "could not ",
        "no module",
        "no rule",
        "not exist",
        "enoent",
    ];
    for line in output
        .lines()
        .rev()
        .filter(|line| complaints.iter().any(|words| line.to_lowercase().contains(words)))
        .take(32)
    {
        let is_module = line.contains("No module named");
        let words = line
            .split(|c: char| c.is_whitespace() || "'\"`‘’:,;()<>[]".contains(c))
            .map(|word| word.trim_end_matches('.'));
        for word in
            words.filter(|word| !word.starts_with('/') && (is_module || word.contains(['.', '/']))).take(32)
        {
            let name = if is_module { format!("{}.py", word.replace('.', "/")) } else { word.into() };
            let spellings =
                folders.iter().map(|folder| text::joined(folder.as_str(), &name)).chain([name.clone()]);
            names.extend(
                spellings.filter(|spelt| find(spelt).is_some_and(|found| found.entry != Some(Entry::Folder))),
            );
        }
    }
    let is_shipped =
        |path: &ProjectPath| path.is_root() || trace.inputs.keys().any(|input| input.below(path).is_some());
    let paths: BTreeSet<ProjectPath> =
        names.iter().filter_map(|name| find(name)).map(|found| found.path).collect();
    paths.into_iter().filter(|path| !is_shipped(path)).collect()
}
