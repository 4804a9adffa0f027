//! From a project and a target to exactly what would be built. Planning is synchronous, uses no
//! network, and knows no backend but by name.

mod base;
pub mod cache_file;
mod chain_limits;
mod dockerfile;
mod env_expansion;
mod fork;
mod inherited_config;
mod input_notes;
mod input_set;
mod interned_fields;
mod job;
mod learned_inputs;
mod manifest;
mod pinned_fetches;
mod planner;
mod render;
mod seal;
mod stale_reason;
mod trace_cache;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::{Arch, BackendKind, Size, Target};
use tmpl_trace::tree::Tree;

use crate::project::{Project, Requirement, Template};
use crate::reads::{JobKind, TemplateLock};
use planner::Planner;

pub use base::Base;
pub use chain_limits::check_image_layers;
pub use dockerfile::DockerfilePlan;
pub use fork::{CONFIGURED, Fork};
pub use inherited_config::Inherited;
pub use input_set::{InputSet, Item, MAX_FILES};
pub use job::{Job, Work};
pub use manifest::{Manifest, Section, key_of_checks};
pub use render::become_worker_if_asked;
pub use stale_reason::{Change, Reason, check_differences, differences};
pub use trace_cache::TraceCache;

pub struct Plan {
    pub name: String,
    pub target: Target,
    /// The image at the bottom of the chain.
    pub base: Rc<Base>,
    pub parent: Option<Rc<Plan>>,
    /// The steps that are taken, and last the seal.
    pub steps: Vec<Job>,
    pub checks: Vec<Job>,
    pub fork: Fork,
    pub requires: BTreeSet<Requirement>,
    pub min_size: Option<Size>,
    pub save_timeout: Duration,
    /// Means nothing while the base is unpinned.
    pub manifest: Manifest,
    pub fingerprint: Digest,
    pub checks_key: Digest,
    /// What a proof holds for, beside the checks: the Docker runtime, if the project names one.
    runtime: Option<Section>,
    /// Whether its steps and checks run under a watch.
    pub watched: bool,
    pub lock: TemplateLock,
    /// The names of the steps that run code, and of the checks, even of those that `when` skips.
    declared: [BTreeSet<String>; 2],
    /// What the lock calls its pinned steps, even those that `when` skips.
    pub pinned_steps: BTreeSet<String>,
}

impl Plan {
    /// The oldest ancestor first, and this plan last.
    pub fn lineage(&self) -> Vec<&Plan> {
        let mut line: Vec<_> = std::iter::successors(Some(self), |plan| plan.parent.as_deref()).collect();
        line.reverse();
        line
    }

    /// Every step from the image up, then this template's checks, inherited ones included.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.lineage().into_iter().flat_map(|plan| &plan.steps).chain(&self.checks)
    }

    /// Of its own steps and its checks.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.steps.iter().chain(&self.checks).flat_map(|job| &job.trace.warnings).map(ToString::to_string)
    }

    pub fn check_sections(&self) -> Vec<Section> {
        self.checks.iter().map(|check| &check.section).chain(&self.runtime).cloned().collect()
    }

    pub fn declared(&self, kind: JobKind) -> &BTreeSet<String> {
        &self.declared[kind as usize]
    }

    /// The same plan, from the templates' locks as they are now.
    pub fn again(&self, project: &Project, tree: &Arc<Tree>) -> Result<Self> {
        let parent =
            self.parent.as_ref().map(|parent| parent.again(project, tree).map(Rc::new)).transpose()?;
        let (_, lineage) = project.lineage(&self.name, self.target.backend)?;
        let planner = Planner { project, tree, trace_cache: None, watched: self.watched };
        planner.plan(&lineage, self.base.clone(), parent, self.target)
    }

    pub fn needs_kvm(&self) -> bool {
        self.requires.contains(&Requirement::Kvm)
    }
}

/// What the user asked for.
#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    /// Every template, if empty.
    pub names: &'a [String],
    pub backend: BackendKind,
    pub arch: Arch,
    /// For the named templates. Their ancestors keep their own, and so their proofs.
    pub size: Option<Size>,
    /// Whether steps and checks will run under a watch, which learns what the tracer is unsure of.
    pub watched: bool,
    /// With this, planning is quicker. Inputs may lack their reasons, and a trace the data that is shipped.
    pub trace_cache: Option<&'a TraceCache>,
}

/// Hears of a template that cannot be planned, and returns whether planning goes on.
pub type OnMistake<'a> = &'a mut dyn FnMut(&str, Error) -> Result<()>;

/// Plans the wanted templates and their ancestors, each once, parents first.
pub fn plan(project: &Project, tree: &Arc<Tree>, request: PlanRequest) -> Result<Vec<Rc<Plan>>> {
    plan_each(project, tree, request, &mut |_, error| Err(error))
}

pub fn plan_each(
    project: &Project,
    tree: &Arc<Tree>,
    request: PlanRequest,
    on_mistake: OnMistake,
) -> Result<Vec<Rc<Plan>>> {
    let all = project.template_names();
    let names = if request.names.is_empty() { &all } else { request.names };
    let mut bases: BTreeMap<&str, Result<Rc<Base>>> = BTreeMap::new();
    let mut known: BTreeMap<&str, Result<Rc<Plan>>> = BTreeMap::new();
    let mut plans = Vec::new();
    let planner = Planner { project, tree, trace_cache: request.trace_cache, watched: request.watched };
    let mut plan_lineage = |name: &str| {
        let (image, lineage) = project.lineage(name, request.backend)?;
        let new_base = || Base::new(project, tree, image, request.arch).map(Rc::new);
        let base = bases.entry(&image.name).or_insert_with(new_base).clone()?;
        let mut parent = None;
        for (depth, template) in lineage.iter().enumerate() {
            let new_plan = || {
                let asked = request.size.filter(|_| names.contains(&template.name));
                let target =
                    Target { backend: request.backend, arch: request.arch, size: size_of(template, asked)? };
                let plan = planner.plan(&lineage[..=depth], base.clone(), parent, target);
                plan.map(Rc::new).inspect(|plan| plans.push(plan.clone()))
            };
            parent = Some(known.entry(&template.name).or_insert_with(new_plan).clone()?);
        }
        Ok(())
    };
    for name in names {
        plan_lineage(name).or_else(|error| on_mistake(name, error))?;
    }
    tree.rest();
    Ok(plans)
}

pub fn size_of(template: &Template, asked: Option<Size>) -> Result<Size> {
    match (asked.or(template.size), &template.min_size) {
        (Some(size), Some(least)) if !size.holds(least.value) => {
            Err(Error::usage(format!("`{}` needs at least {}, not {size}", template.name, least.value))
                .at(&least.place)
                .hint(format!("give a size of {} or more", least.value)))
        }
        (Some(size), _) => Ok(size),
        (None, least) => Ok(least.as_ref().map_or(Size::SMALL, |least| least.value.raised_to(Size::SMALL))),
    }
}
