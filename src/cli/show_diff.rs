//! `tmpl show NAME --diff A B`

use std::collections::BTreeSet;

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{BuildRef, Workspace};
use tmpl_model::plan::{Reason, differences};
use tmpl_model::receipt::{BuildHistory, Parent, Receipt};

use super::status::reasons_json;
use super::{App, Code};

pub async fn run(
    app: &App,
    workspace: &Workspace,
    record: &BuildHistory,
    name: &str,
    builds: [&str; 2],
) -> Result<Code> {
    let find = |build: &str| {
        let build = build.strip_prefix(&format!("{name}@")).unwrap_or(build);
        BuildRef { name: name.to_owned(), build: Some(build.to_lowercase()) }.among(record)
    };
    let (old, new) = (find(builds[0])?, find(builds[1])?);
    let reasons = recipe_changes(workspace, old, new).await?;
    let names: BTreeSet<_> = old.packages.keys().chain(new.packages.keys()).collect();
    let packages = names.into_iter().map(|name| (name, old.packages.get(name), new.packages.get(name)));
    let packages: Vec<_> = packages.filter(|(_, old, new)| old != new).collect();

    let mut lines = vec![format!("{name}@{} → {name}@{}", old.build, new.build)];
    lines.push(if reasons.is_empty() { "the recipe is the same" } else { "recipe" }.into());
    let outline = reasons.iter().flat_map(|reason| reason.outline(1));
    lines.extend(outline.map(|(depth, text)| "  ".repeat(depth) + &text));
    lines.push(if packages.is_empty() { "the packages are the same" } else { "packages" }.into());
    lines.extend(packages.iter().filter_map(|package| match package {
        (name, Some(old), Some(new)) => Some(format!("  ~ {name} {old} → {new}")),
        (name, Some(old), None) => Some(format!("  - {name} {old}")),
        (name, None, new) => new.map(|new| format!("  + {name} {new}")),
    }));
    let packages: Vec<_> =
        packages.iter().map(|(name, old, new)| json!({ "name": name, "old": old, "new": new })).collect();
    let reasons = reasons_json(&reasons);
    let value =
        json!({ "name": name, "old": old.build, "new": new.build, "reasons": reasons, "packages": packages });
    app.result(&value, lines)?;
    Ok(0)
}

/// Goes down through the parents, as far as both of their builds are still kept.
async fn recipe_changes(workspace: &Workspace, old: &Receipt, new: &Receipt) -> Result<Vec<Reason>> {
    let mut reasons = differences(&old.manifest, &new.manifest);
    let inner = reasons.iter_mut().find_map(|reason| match reason {
        Reason::ParentChanged { reasons, .. } => Some(reasons),
        _ => None,
    });
    if let (Some(inner), Some(then), Some(now)) = (inner, &old.parent, &new.parent) {
        let record = workspace.own_record(&now.template).await?;
        let kept = |parent: &Parent| record.builds.iter().find(|receipt| receipt.build == parent.build);
        if let Some((then, now)) = kept(then).zip(kept(now)) {
            *inner = Box::pin(recipe_changes(workspace, then, now)).await?;
        }
    }
    Ok(reasons)
}
