//! `tmpl inputs`

use std::collections::BTreeSet;

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_model::plan::{Item, Plan};
use tmpl_trace::{Trace, explain};

use super::{App, Code, fingerprint_files};

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    names: Vec<String>,
    /// Write each template's list to fingerprints/NAME.txt
    #[arg(long, group = "mode")]
    write: bool,
    /// Exit 1 if a list in fingerprints/ is out of date
    #[arg(long, group = "mode")]
    check: bool,
    /// Draw each file under the one that names it; short for `--format tree`
    #[arg(long, conflicts_with_all = ["write", "check"])]
    tree: bool,
    /// [default: list]
    #[arg(long, group = "mode")]
    format: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One path a line
    List,
    /// Each file under the one that names it
    Tree,
    /// That tree as a diagram, for a pull request
    Mermaid,
}

pub fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let names = if args.names.is_empty() { workspace.project.template_names() } else { args.names };
    if args.write || args.check {
        return fingerprint_files::review(app, &workspace, &names, args.write);
    }
    let mut plans = workspace.plans(&names)?;
    plans.retain(|plan| names.contains(&plan.name));
    let left_out: BTreeSet<_> =
        plans.iter().flat_map(|plan| plan.jobs()).flat_map(|job| &job.trace.left_out).collect();
    left_out.iter().for_each(|(path, omission)| app.ui.note(omission.note(path)));

    // Templates share their ancestors' jobs, and each is drawn once.
    let mut steps: Vec<_> = plans.iter().flat_map(|plan| labelled(plan)).collect();
    let mut seen = BTreeSet::new();
    steps.retain(|(label, trace)| seen.insert((label.clone(), Vec::from_iter(trace.inputs.keys()))));
    let lines = |text: String| text.lines().map(String::from).collect();
    let text: Vec<String> = match args.format.unwrap_or(if args.tree { Format::Tree } else { Format::List }) {
        Format::List => {
            BTreeSet::from_iter(plans.iter().flat_map(|plan| listing(plan))).into_iter().collect()
        }
        Format::Tree => lines(explain::tree(&workspace.tree, &steps)),
        Format::Mermaid => lines(explain::mermaid(&steps)),
    };
    let templates: Vec<_> =
        plans.iter().map(|plan| json!({ "name": plan.name, "inputs": listing(plan) })).collect();
    app.result(&json!({ "templates": templates }), text)?;
    Ok(0)
}

/// The trace of each step from the image up, then of each check, with the words that name it.
pub fn labelled(plan: &Plan) -> Vec<(String, &Trace)> {
    let steps = plan.jobs().count() - plan.checks.len();
    let jobs = plan.jobs().enumerate().map(|(index, job)| {
        let noun = if index < steps { "step" } else { "check" };
        (format!("{noun} `{}` of {}", job.name(), job.template), &job.trace)
    });
    jobs.collect()
}

/// Files and links, and with a closing `/` the folders that matter though nothing in them does.
pub fn listing(plan: &Plan) -> BTreeSet<String> {
    let (mut paths, mut folders) = (BTreeSet::new(), BTreeSet::new());
    for job in plan.jobs() {
        for path in job.trace.inputs.keys().chain(job.input_set.items.keys()).filter(|path| !path.is_root()) {
            match job.input_set.items.get(path) {
                Some(Item::Folder) => folders.insert(format!("{path}/")),
                _ => paths.insert(path.to_string()),
            };
        }
    }
    if plan.base.dockerfile.is_some() {
        let items = plan.base.input_set.items.iter().filter(|(_, item)| !matches!(item, Item::Folder));
        paths.extend(items.map(|(path, _)| path.to_string()));
    }
    // In reverse, so that a folder meets those inside it first.
    for folder in folders.into_iter().rev() {
        if !paths.range(folder.clone()..).next().is_some_and(|path| path.starts_with(&folder)) {
            paths.insert(folder);
        }
    }
    paths
}
