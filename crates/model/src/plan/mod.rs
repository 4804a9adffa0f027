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
mod manifest;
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
use env_expansion::Expander;
use job::Scope;

pub use base::Base;
pub use chain_limits::check_image_layers;
pub use dockerfile::DockerfilePlan;
pub use fork::{CONFIGURED, Fork};
pub use inherited_config::Inherited;
pub use input_set::{InputSet, Item};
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
                let plan = plan_one(
                    project,
                    tree,
                    request.trace_cache,
                    &lineage[..=depth],
                    base.clone(),
                    parent,
                    target,
                );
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

/// Plans the last template of `lineage`.
fn plan_one(
    project: &Project,
    tree: &Arc<Tree>,
    trace_cache: Option<&TraceCache>,
    lineage: &[&Template],
    base: Rc<Base>,
    parent: Option<Rc<Plan>>,
    target: Target,
) -> Result<Plan> {
    let template = lineage[lineage.len() - 1];
    let mut env = base.env.clone();
    let expander = Expander { target, mount: None, knows_base: base.pinned() };
    lineage.iter().try_for_each(|ancestor| expander.overlay(&mut env, &ancestor.env))?;
    let fork = Fork::inherit(lineage, &env, expander)?;

    let scope = Scope { tree, trace_cache, target, expander, env: &env, template };
    let mut taken = Vec::new();
    for step in &template.steps {
        taken.extend(scope.takes(step.when.as_ref())?.then_some(step));
    }
    chain_limits::check_steps(template, parent.as_deref(), taken.len(), target.backend)?;
    let mut steps = taken.into_iter().map(|step| scope.step(step)).collect::<Result<Vec<_>>>()?;
    let mut seal = scope.seal(lineage, &fork, &base.env)?;
    seal.trace.warnings.extend(input_notes::overlooked_edits(tree, &base.input_set, &base.image.place));
    steps.push(seal);
    let requires: BTreeSet<_> =
        lineage.iter().flat_map(|template| template.requires.iter().cloned()).collect();
    if requires.contains(&Requirement::Kvm) {
        steps.iter_mut().for_each(|step| step.section.set("requires", "kvm"));
    }

    let mut checks: Vec<Job> = Vec::new();
    for &owner in lineage {
        // A child replaces a check by giving its name, or drops it with `when = "false"` beside that.
        checks.retain(|old| owner.checks.iter().all(|new| new.name.as_ref() != Some(&old.section.name)));
        let scope = Scope { tree, trace_cache, target, expander, env: &fork.env, template: owner };
        for check in &owner.checks {
            if scope.takes(check.when.as_ref())? {
                chain_limits::check_checks(template, checks.len() + 1)?;
                checks.push(scope.check(check, &fork, &base)?);
            }
        }
    }

    let runtime = project.settings.docker.runtime.as_ref().filter(|_| target.backend == BackendKind::Docker);
    let runtime = runtime.map(|runtime| {
        let mut section = Section::new("start a fork");
        section.set("runtime", runtime);
        section
    });
    let manifest = Manifest {
        base: base.section(target, parent.as_deref()),
        steps: steps.iter().map(|step| step.section.clone()).collect(),
    };
    let plan = Plan {
        name: template.name.clone(),
        requires,
        min_size: template.min_size.as_ref().map(|size| size.value),
        save_timeout: template.save_timeout,
        fingerprint: manifest.fingerprint(),
        checks_key: manifest::key_of_checks(checks.iter().map(|check| &check.section).chain(&runtime)),
        runtime,
        target,
        base,
        parent,
        steps,
        checks,
        fork,
        manifest,
    };
    input_set::check_limits(plan.jobs().map(|job| &job.input_set)).map_err(|e| e.at(template.place()))?;
    Ok(plan)
}
