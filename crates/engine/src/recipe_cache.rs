//! Spares a fork the planning of its template, which reads every input. A plan follows from the binary, the TOML
//! files, the locks and the tree, so its summary holds while they are the same.
//!
//! The tree is judged by [`FileTimes`], so only the warning of a stale fork rests on this, and no build does.

use std::fs;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;
use tmpl_base::error::Result;
use tmpl_model::pin::Lock;
use tmpl_model::plan::{Plan, cache_file, size_of};
use tmpl_model::project::Template;
use tmpl_model::reads::TemplateLock;
use tmpl_trace::tree::FileTimes;

use crate::Workspace;
use crate::recipe::Recipe;

#[derive(Serialize, Deserialize)]
struct Cached {
    /// Of all that the plans follow from, but the tree.
    key: Digest,
    files: FileTimes,
    recipes: Vec<Recipe>,
    warnings: Vec<String>,
}

impl Workspace {
    /// Of a template's ancestors, the oldest first, and then of itself.
    pub(super) fn recipes(&self, name: &str) -> Result<Vec<Recipe>> {
        if let Some(Cached { recipes, warnings, .. }) = self.cached_recipes(name) {
            warnings.into_iter().for_each(|warning| self.ui().warn(warning));
            return Ok(recipes);
        }
        let plans = self.quick_plans(&[name.to_owned()])?;
        self.cache_recipes(&plans);
        Ok(plans.iter().map(|plan| Recipe::of(plan)).collect())
    }

    /// Only if the plans are of one template and its ancestors, since the tree does not know who looked at a file.
    pub(super) fn cache_recipes(&self, plans: &[Rc<Plan>]) -> Option<()> {
        let plan = plans.last().filter(|plan| plan.lineage().len() == plans.len())?;
        // A fork's `--size` is not its ancestors', though a build's is if it names them too.
        let has_own_size = |it: &Rc<Plan>| {
            self.project
                .template(&it.name)
                .and_then(|template| size_of(template, None))
                .is_ok_and(|size| size == it.target.size)
        };
        if !plans[..plans.len() - 1].iter().all(has_own_size) {
            return None;
        }
        let cached = Cached {
            key: self.key_of_plans(&plan.name, plan.base.lock.as_ref())?,
            files: self.tree.file_times()?,
            recipes: plans.iter().map(|plan| Recipe::of(plan)).collect(),
            warnings: plans.iter().flat_map(|plan| plan.warnings()).collect(),
        };
        cache_file::write(&self.recipe_file(&plan.name), &cached)
    }

    fn cached_recipes(&self, name: &str) -> Option<Cached> {
        let cached: Cached = cache_file::read(&self.recipe_file(name))?;
        let (image, _) = self.project.lineage(name, self.backend.kind).ok()?;
        let file = image.lock_file();
        let lock = match image.source.needs_lock() {
            true => Some(Lock::read(&self.project.folder.join(&file), &file).ok()??),
            false => None,
        };
        (self.key_of_plans(name, lock.as_ref())? == cached.key && self.tree.still_has(&cached.files))
            .then_some(cached)
    }

    fn key_of_plans(&self, name: &str, lock: Option<&Lock>) -> Option<Digest> {
        let project = &self.project;
        let lineage = project.lineage(name, self.backend.kind).ok()?;
        let read =
            |template: &&Template| fs::read(project.folder.join(TemplateLock::file_of(&template.name))).ok();
        let learned: Vec<_> = lineage.1.iter().map(|template| read(template).map(Digest::of)).collect();
        Some(Digest::of(format!("{:?}", (&project.root, &project.settings, lineage, lock, learned))))
    }

    fn recipe_file(&self, name: &str) -> PathBuf {
        let call = format!(
            "summary {:?}",
            (&self.project.folder, name, self.backend.kind, self.context.arch, self.size)
        );
        self.home().path(format!("traces/{}", Digest::of(call).short()))
    }
}
