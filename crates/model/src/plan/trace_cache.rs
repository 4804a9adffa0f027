//! Spares the tracer a question that it has answered. An answer follows from the binary, the request and what
//! the tree showed, so all are dropped together as soon as one of the tree's sightings differs.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Place, Result};
use tmpl_trace::tree::{CachedDigest, ObservedReads, Omission, ProjectPath, Role, Tree};
use tmpl_trace::{Chain, Input, Request, Trace, Warning};

use super::cache_file;

pub struct TraceCache {
    file: PathBuf,
    digests: Vec<(ProjectPath, CachedDigest)>,
    earlier: RefCell<BTreeMap<Digest, Answer>>,
    used: RefCell<BTreeMap<Digest, Answer>>,
    traced: Cell<bool>,
}

#[derive(Serialize, Deserialize)]
struct Page {
    observed_reads: ObservedReads,
    digests: Vec<(ProjectPath, CachedDigest)>,
    answers: BTreeMap<Digest, Answer>,
}

/// A trace without its reasons.
#[derive(Serialize, Deserialize)]
struct Answer {
    /// Only warnings can tell who asked.
    origin: Place,
    inputs: Vec<(ProjectPath, Role)>,
    scripts: Vec<ProjectPath>,
    warnings: Vec<Warning>,
    variables_read: BTreeSet<String>,
    left_out: BTreeMap<ProjectPath, Omission>,
    private: BTreeSet<ProjectPath>,
}

impl TraceCache {
    pub fn open(file: PathBuf, tree: &Tree) -> Self {
        let (digests, answers) = cache_file::read::<Page>(&file)
            .map(|page| {
                (page.digests, if tree.shows(&page.observed_reads) { page.answers } else { BTreeMap::new() })
            })
            .unwrap_or_default();
        tree.rely_on(&digests);
        Self { file, digests, earlier: answers.into(), used: RefCell::default(), traced: Cell::new(false) }
    }

    /// The inputs of what this returns may have no reasons.
    pub fn trace(&self, tree: &Tree, request: &Request) -> Result<Trace> {
        let key = Digest::of(format!("{:?}", Request { origin: Place::new("", 0), ..request.clone() }));
        let mut used = self.used.borrow_mut();
        used.extend(self.earlier.borrow_mut().remove_entry(&key));
        if let Some(answer) =
            used.get(&key).filter(|it| it.warnings.is_empty() || it.origin == request.origin)
        {
            return Ok(answer.to_trace(request));
        }
        let trace = tmpl_trace::trace(tree, request)?;
        used.insert(key, Answer::of(&trace, request));
        self.traced.set(true);
        Ok(trace)
    }

    pub fn close(self, tree: &Tree) -> Option<()> {
        let digests = tree.digests();
        if self.traced.get() || tree.has_asked_git() || digests != self.digests {
            let page =
                Page { observed_reads: tree.observed_reads()?, digests, answers: self.used.into_inner() };
            cache_file::write(&self.file, &page)?;
        }
        Some(())
    }
}

impl Answer {
    fn of(trace: &Trace, request: &Request) -> Self {
        let Trace { inputs, scripts, warnings, variables_read, left_out, private, request: _ } =
            trace.clone();
        let inputs = inputs.into_iter().map(|(path, input)| (path, input.role)).collect();
        Self { origin: request.origin.clone(), inputs, scripts, warnings, variables_read, left_out, private }
    }

    fn to_trace(&self, request: &Request) -> Trace {
        let input = |role| Input { role, chain: Chain::default(), widened: None };
        Trace {
            inputs: self.inputs.iter().map(|(path, role)| (path.clone(), input(*role))).collect(),
            scripts: self.scripts.clone(),
            warnings: self.warnings.clone(),
            variables_read: self.variables_read.clone(),
            left_out: self.left_out.clone(),
            private: self.private.clone(),
            request: Some(Arc::new(request.clone())),
        }
    }
}
