//! The lists in `fingerprints/`, which let a review see a template's inputs grow.

use std::collections::BTreeSet;
use std::fs;
use std::rc::Rc;

use serde_json::json;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, write_durably};
use tmpl_base::target::{Arch, BackendKind};
use tmpl_engine::Workspace;
use tmpl_model::plan::{self, Plan, PlanRequest};
use tmpl_model::project::refuse_conflict;

use super::inputs::listing;
use super::{App, Code};

/// Compares the lists in `fingerprints/` with what is traced now, and rewrites them if `write`.
pub fn review(app: &App, workspace: &Workspace, names: &[String], write: bool) -> Result<Code> {
    let (mut lines, mut templates) = (Vec::new(), Vec::new());
    for name in names {
        let List { file, mut old, new } = List::of(app, workspace, name)?;
        let paths = |text: &str| -> BTreeSet<String> {
            text.lines()
                .filter(|line| !line.is_empty() && !line.starts_with("# "))
                .map(String::from)
                .collect()
        };
        let conflict = refuse_conflict(&file, old.as_deref().unwrap_or(""));
        if !write {
            conflict.map_err(|error| error.hint("run `tmpl inputs --write`, and commit the result"))?;
        } else if conflict.is_err() {
            old = None;
        }
        let (before, after) = (paths(old.as_deref().unwrap_or("")), paths(&new));
        let (added, removed): (Vec<_>, Vec<_>) =
            (after.difference(&before).collect(), before.difference(&after).collect());
        let current = old.is_some() && before == after;
        if write && old.as_ref() != Some(&new) {
            write_durably(&workspace.project.folder.join(&file), new.as_bytes())?;
            lines.push(format!("wrote {file}"));
        } else if !current {
            lines.push(format!("{file} is {}", if old.is_some() { "out of date" } else { "missing" }));
        }
        lines.extend(
            added
                .iter()
                .map(|path| format!("  + {path}"))
                .chain(removed.iter().map(|path| format!("  - {path}"))),
        );
        templates.push(
            json!({ "name": name, "file": file, "current": current, "added": added, "removed": removed }),
        );
    }
    app.result(&json!({ "templates": templates }), &lines)?;
    if write || lines.is_empty() {
        return Ok(0);
    }
    Ok(app.conclude([&Error::failed("the lists of inputs are out of date")
        .hint("run `tmpl inputs --write`, and commit the result")]))
}

/// A template's file in `fingerprints/`, as it is and as it should be.
pub struct List {
    pub file: String,
    old: Option<String>,
    pub new: String,
}

impl List {
    pub fn of(app: &App, workspace: &Workspace, name: &str) -> Result<Self> {
        workspace.project.template(name)?;
        let file = format!("fingerprints/{name}.txt");
        let old = if_present(fs::read_to_string(workspace.project.folder.join(&file)))
            .context(|| format!("cannot read {file}"))?;
        let old = old.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));

        // A list keeps its target, so that it reads the same on a Mac and in CI.
        let stated =
            old.iter().flat_map(|text| text.lines()).find_map(|line| line.strip_prefix("# target: "));
        let stated = stated.and_then(|target| target.split_once('/'));
        let backend = app
            .globals
            .backend
            .or_else(|| BackendKind::named(&stated?.0.to_lowercase()))
            .unwrap_or(workspace.backend.kind);
        let arch = app
            .globals
            .arch
            .or_else(|| Arch::named(&stated?.1.to_lowercase()))
            .unwrap_or(workspace.context.arch);
        let request = PlanRequest {
            names: &[name.to_owned()],
            backend,
            arch,
            size: workspace.size,
            watched: backend.is_watched(),
            trace_cache: None,
        };
        let plans: Vec<Rc<Plan>> = plan::plan(&workspace.project, &workspace.tree, request)?;
        let paths = plans.last().into_iter().flat_map(|plan| listing(plan)).map(|path| path + "\n");
        Ok(Self { file, old, new: format!("# target: {backend}/{arch}\n{}", paths.collect::<String>()) })
    }
}
