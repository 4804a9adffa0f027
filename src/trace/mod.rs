//! Finds the project files that a step reads. It runs nothing and uses no network.

mod answer;
mod request;

pub use answer::{Chain, Hop, Input, Trace, Warning, Widened};
pub use request::{DEFAULT_MOUNT, Request, Start};

use crate::error::Result;
pub use crate::tree::Role;
use crate::tree::{Entry, ProjectPath, Tree};

/// So far this takes the start alone, and follows no script.
pub fn trace(tree: &Tree, request: &Request) -> Result<Trace> {
    let mut trace = Trace::default();
    let (paths, role) = match &request.start {
        Start::Script { path, .. } => (vec![path.clone()], Role::Run),
        Start::Scripts { patterns, .. } => {
            (patterns.iter().filter_map(|p| ProjectPath::new(p)).collect(), Role::Run)
        }
        Start::Data { path } => (vec![path.clone()], Role::Data),
        Start::Inline { .. } => (Vec::new(), Role::Run),
    };
    for path in paths {
        let chain = Chain::default().then(request.origin.clone(), "names", path.as_str());
        let input = Input { role, chain, widened: None };
        match tree.entry(&path)? {
            None => return Err(tree.missing(&path).at(&request.origin)),
            Some(Entry::Folder) => {
                trace
                    .inputs
                    .extend(tree.walk(&path)?.entries.into_iter().map(|(path, _)| (path, input.clone())));
            }
            Some(_) => trace.scripts.extend((role == Role::Run).then(|| path.clone())),
        }
        trace.inputs.insert(path, input);
    }
    Ok(trace)
}
