//! Whether a build is what the checkout describes. A template's bare name stands for the checkout, so
//! `check`, `export` and `push` take it for the published build only while that is so.

use std::rc::Rc;

use tmpl_backend::Query;
use tmpl_base::error::{Error, Result};
use tmpl_model::plan::{Plan, Reason};
use tmpl_model::receipt::{BuildHistory, Receipt};

use crate::decide::{Known, decide};
use crate::explanation::staleness;
use crate::recipe::{Recipe, is_child_of};
use crate::status::stands_on;
use crate::{BuildRef, Options, State, Status, Workspace};

const SHOWN_REASONS: usize = 5;

/// Whose builds of a template's ancestors count.
#[derive(Clone, Copy)]
pub enum BuildScope {
    Machine,
    /// The registry's too, if there is one.
    Team,
}

impl Workspace {
    /// Why a build is stale, if it is. It asks nothing of what this machine could build.
    pub async fn why_stale(
        &self,
        plan: &Plan,
        build: &Receipt,
        scope: BuildScope,
    ) -> Result<Option<Vec<Reason>>> {
        if !plan.base.pinned() {
            return Ok(Some(vec![Reason::Unpinned { image: plan.base.image.name.clone() }]));
        }
        let mut parent: Option<Status> = None;
        for ancestor in plan.parent.iter().flat_map(|parent| parent.lineage()) {
            let record = match scope {
                BuildScope::Machine => self.interrupt().guard(self.own_record(&ancestor.name)).await?,
                BuildScope::Team => {
                    self.record_or_own(&ancestor.name, Query::fingerprint(ancestor.fingerprint)).await?
                }
            };
            parent = Some(self.assess(ancestor, record, Vec::new(), parent.as_ref())?);
        }
        let may_serve = stands_on(build, parent.as_ref()) && build.unrecorded.holds(&self.tree);
        let is_stale = needs_new_build(&Recipe::of(plan), build, may_serve);
        Ok(is_stale.then(|| staleness(plan, build, parent.as_ref(), &self.tree)))
    }

    /// Whether `why_stale` would find a reason for the team. While nothing has changed, it reads no input.
    pub async fn is_stale(&self, build: &Receipt) -> Result<bool> {
        let recipes = self.recipes(&build.template)?;
        let Some((own, ancestors)) = recipes.split_last().filter(|(own, _)| own.pinned) else {
            return Ok(true);
        };
        let mut parent: Option<Receipt> = None;
        for ancestor in ancestors {
            let mut record =
                self.record_or_own(&ancestor.name, Query::fingerprint(ancestor.fingerprint)).await?;
            self.drop_unlimited_proofs(&mut record);
            let has_right_parent =
                |it: &Receipt| parent.as_ref().is_none_or(|parent| is_child_of(it, parent));
            let (_, usable) = Known::of(ancestor, &record, has_right_parent, |_| false);
            let Some(usable) = usable else { return Ok(true) };
            parent = Some(usable.clone());
        }
        let has_right_parent = parent.is_none_or(|parent| is_child_of(build, &parent));
        Ok(needs_new_build(own, build, has_right_parent && build.unrecorded.holds(&self.tree)))
    }

    /// `verb` is the command that would take the build.
    pub async fn refuse_stale(
        &self,
        plan: &Plan,
        build: &Receipt,
        scope: BuildScope,
        verb: &str,
    ) -> Result<()> {
        let Some(reasons) = self.why_stale(plan, build, scope).await? else { return Ok(()) };
        let error =
            Error::failed(format!("`{}` is stale: its published build is not of this checkout", plan.name));
        let lines = reasons.iter().flat_map(|reason| reason.outline(0)).take(SHOWN_REASONS);
        let error = lines.fold(error, |error, (depth, text)| error.detail("  ".repeat(depth) + &text));
        Err(error.hint(next_move(build, verb)))
    }

    /// For a published build that is about to leave under its template's name: it must be of this checkout,
    /// and have passed today's checks.
    pub async fn require_current(&self, build: &Receipt, scope: BuildScope, verb: &str) -> Result<()> {
        let name = &build.template;
        let plan = self.quick_plan(name).map_err(|error| {
            error.hint(format!("or name the build, to {verb} it as it is: {name}@{}", build.build))
        })?;
        self.refuse_stale(&plan, build, scope, verb).await?;
        // The size of this call may not be the one that it was built with.
        let mut proofs = build.proofs.iter().filter(|proof| proof.is_of(&plan.checks_key));
        let fault = match build.proof(&plan.checks_key, plan.target.size) {
            Some(proof) if !proof.passed => "has failed its checks",
            _ if proofs.any(|proof| proof.passed) => return Ok(()),
            _ => "has not passed today's checks",
        };
        Err(Error::failed(format!("the published build of `{name}` {fault}")).hint(next_move(build, verb)))
    }

    /// The build that a bare name stands for. There is none while the published one is stale.
    pub async fn build_of_checkout(
        &self,
        build_ref: &BuildRef,
        plan: &Plan,
        status: &Status,
    ) -> Result<Receipt> {
        match (status.record.published(), &status.usable) {
            // A first build that failed its checks has no name yet, but is the one that is meant.
            (None, Some(usable)) => Ok(usable.clone()),
            (Some(published), Some(usable)) if published.build == usable.build => Ok(usable.clone()),
            _ if status.state == State::Failed => {
                let error = Error::failed(format!("the last build of `{}` failed", plan.name));
                let error =
                    status.reasons.first().iter().fold(error, |error, why| error.detail(why.to_string()));
                let other = status.record.published.iter().map(|build| {
                    format!(", or name the published build to check it as it is: {}@{build}", plan.name)
                });
                Err(error.hint(format!(
                    "fix it and run `tmpl build {}`{}",
                    plan.name,
                    String::from_iter(other)
                )))
            }
            _ => {
                let published = build_ref.among(&status.record)?;
                self.refuse_stale(plan, published, BuildScope::Team, "check")
                    .await
                    .map(|()| published.clone())
            }
        }
    }

    pub fn quick_plan(&self, name: &str) -> Result<Rc<Plan>> {
        let plan = self.quick_plans(&[name.to_owned()])?.pop();
        plan.ok_or_else(|| Error::usage(format!("there is no template `{name}`")))
    }
}

/// Whether `build` would make another, if this one had the name.
fn needs_new_build(recipe: &Recipe, build: &Receipt, may_serve: bool) -> bool {
    let record = BuildHistory::new(vec![build.clone()], Some(build.build.clone()));
    decide(&Known::of(recipe, &record, |_| may_serve, |_| false).0, &Options::default()).work.build
}

fn next_move(Receipt { template, build, .. }: &Receipt, verb: &str) -> String {
    format!("run `tmpl build {template}`, or name the build to {verb} it as it is: {template}@{build}")
}
