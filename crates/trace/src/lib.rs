//! Finds the project files that a step reads. It runs nothing and uses no network.
//!
//! A missed file is the worst fault and a needless one the second worst. So whatever follows from known
//! values is worked out exactly, and whatever does not is widened: from a file to a glob, from a glob to a
//! folder. `docs/tracing.md` states the rules and their limits.

mod braces;
mod embedded_paths;
mod entry_points;
pub mod explain;
pub mod git;
mod glob;
mod input_collector;
mod languages;
mod partial_text;
mod pattern;
mod request;
mod result;
mod shell;
pub mod standalone;
pub mod syntax;
pub mod tree;
mod warnings;
mod word_list;

use std::sync::Arc;

use tmpl_base::error::{Context, Result};

use crate::tree::Tree;

pub use request::{DEFAULT_MOUNT, Request, Start};
pub use result::{Chain, Hop, Input, RuledOut, Trace, Warning, Widened};

/// Room for the deepest calls and nesting that the limits allow. Only what is touched is ever paid for.
const STACK: usize = 128 << 20;

pub fn trace(tree: &Tree, request: &Request) -> Result<Trace> {
    let trace = on_own_stack(|| entry_points::run(tree, request, false)?.finish())?;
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
