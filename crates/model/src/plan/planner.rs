//! Plans one template, on the plan of its parent.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use tmpl_base::error::Result;
use tmpl_base::target::{BackendKind, Target};
use tmpl_trace::tree::Tree;

use super::env_expansion::Expander;
use super::job::Scope;
use super::{
    Base, Fork, Job, Manifest, Plan, Section, TraceCache, chain_limits, input_notes, input_set, manifest,
    pinned_fetches,
};
use crate::project::{Action, Project, Requirement, Template};
use crate::reads::TemplateLock;

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub project: &'a Project,
    pub tree: &'a Arc<Tree>,
    pub trace_cache: Option<&'a TraceCache>,
    pub watched: bool,
}

impl Planner<'_> {
    /// Plans the last template of `lineage`.
    pub fn plan(
        self,
        lineage: &[&Template],
        base: Rc<Base>,
        parent: Option<Rc<Plan>>,
        target: Target,
    ) -> Result<Plan> {
        let Self { project, tree, trace_cache, watched } = self;
        let template = lineage[lineage.len() - 1];
        let mut env = base.env.clone();
        let expander = Expander { target, mount: None, knows_base: base.pinned() };
        lineage.iter().try_for_each(|ancestor| expander.overlay(&mut env, &ancestor.env))?;
        let fork = Fork::inherit(lineage, &env, expander)?;

        let lock = TemplateLock::read(project, tree, &template.name)?;
        let ancestors = parent.iter().flat_map(|parent| parent.lineage());
        let locks: Vec<_> = ancestors.map(|ancestor| &ancestor.lock).chain([&lock]).collect();
        let declared = declared(template, lineage);
        let scope = Scope {
            tree,
            trace_cache,
            target,
            expander,
            env: &env,
            template,
            watched,
            locks: &[&lock],
            declared: &declared[0],
        };
        let (mut taken, slot_names) = (Vec::new(), pinned_fetches::slot_names(template));
        for (step, slot_name) in template.steps.iter().zip(&slot_names) {
            taken.extend(scope.takes(step.when.as_ref())?.then_some((step, slot_name)));
        }
        chain_limits::check_steps(template, parent.as_deref(), taken.len(), target.backend)?;
        let mut steps = Vec::new();
        for (step, slot_name) in taken {
            let mut job = scope.step(step)?;
            if let Some(name) = slot_name.clone() {
                pinned_fetches::add(&mut job, name, &lock, &base.image.name, target);
            }
            steps.push(job);
        }
        // `start` and `ready` run in forks, which nothing watches.
        let mut seal = Scope { watched: false, ..scope }.seal(lineage, &fork, &base.env)?;
        seal.trace.warnings.extend(input_notes::overlooked_edits(tree, &base.input_set, &base.image.place));
        steps.push(seal);
        let requires: BTreeSet<_> =
            lineage.iter().flat_map(|template| template.requires.iter().cloned()).collect();
        if requires.contains(&Requirement::Kvm) {
            steps.iter_mut().for_each(|step| step.section.set("requires", "kvm"));
        }

        let mut checks: Vec<Job> = Vec::new();
        for (depth, &owner) in lineage.iter().enumerate() {
            // A child replaces a check by giving its name, or drops it with `when = "false"` beside that.
            checks.retain(|old| owner.checks.iter().all(|new| new.name.as_ref() != Some(&old.section.name)));
            let scope = Scope {
                env: &fork.env,
                template: owner,
                locks: &locks[depth..],
                declared: &declared[1],
                ..scope
            };
            for check in &owner.checks {
                if scope.takes(check.when.as_ref())? {
                    chain_limits::check_checks(template, checks.len() + 1)?;
                    checks.push(scope.check(check, &fork, &base)?);
                }
            }
        }

        let runtime =
            project.settings.docker.runtime.as_ref().filter(|_| target.backend == BackendKind::Docker);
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
            watched,
            lock,
            declared,
            pinned_steps: slot_names.into_iter().flatten().collect(),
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
}

/// As `Plan::declared` has them.
fn declared(template: &Template, lineage: &[&Template]) -> [BTreeSet<String>; 2] {
    let steps = template.steps.iter().filter_map(|step| match &step.action {
        Action::Code(code) => Some(code.job_name(&step.name)),
        _ => None,
    });
    let checks = lineage.iter().flat_map(|owner| &owner.checks).map(|check| check.code.job_name(&check.name));
    [steps.collect(), checks.collect()]
}
