//! Starts machines, and finds those that run.

use async_trait::async_trait;
use tmpl_base::error::Result;
use tmpl_base::target::Size;
use tmpl_model::plan::Reason;

use crate::{ForkInfo, Machine, Origin, Spec};

#[async_trait(?Send)]
pub trait Runtime {
    /// Everything that keeps a template from being built here. It starts no machine.
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>>;

    /// For `doctor`: tries each thing that this backend needs.
    async fn diagnose(&self) -> Vec<Finding>;

    /// Removes what killed runs left behind.
    async fn sweep(&self, when: Sweep) -> Result<()>;

    /// Returns once commands can run. After an error nothing is left.
    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>>;

    /// The project's detached forks that are still running and whose ids are `wanted`, with those ids.
    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>>;

    /// The one of `forks` that has this whole id, at a cost that does not depend on the others. `id` may be any text.
    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>>;

    /// One of `forks`. Dropping the machine leaves it running, and `discard` ends it.
    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    Now,
    /// Before a fork starts. Where leftovers cost no money, it may be put off while many machines run.
    IfDue,
}

#[derive(Clone, Copy, Debug)]
pub struct Requirements {
    pub size: Size,
    pub min_size: Option<Size>,
    pub kvm: bool,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Obstacle {
    pub problem: String,
    pub remedy: String,
}

impl From<Obstacle> for Reason {
    fn from(Obstacle { problem, remedy }: Obstacle) -> Self {
        Self::Withheld { problem, remedy }
    }
}

pub struct Finding {
    pub subject: String,
    /// What was seen, or the fault with its remedy as a hint.
    pub outcome: Result<String>,
    /// If this fails, some things still work.
    pub optional: bool,
}
