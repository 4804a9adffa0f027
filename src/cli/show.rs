//! `tmpl show`

use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde_json::json;
use tmpl_base::error::{Context, Result};
use tmpl_base::home::Home;
use tmpl_engine::BuildRef;
use tmpl_model::receipt::{BuildHistory, Isolation, Receipt};

use super::context::print;
use super::output_file::{Draft, is_stdout};
use super::{App, Code};
use crate::report::page::{self, Summary, time};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    build_ref: BuildRef,
    /// List the inputs and packages that differ between two of its builds
    #[arg(long, num_args = 2, value_names = ["A", "B"], conflicts_with = "html")]
    diff: Vec<String>,
    /// Write one page with the checks, timings and pictures [default FILE: stdout]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    html: Option<PathBuf>,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let record = args.build_ref.record(&workspace).await?;
    if let [old, new] = &args.diff[..] {
        return super::show_diff::run(app, &workspace, &record, &args.build_ref.name, [old, new]).await;
    }
    // A template that never passed has only builds without a name, and those are what one asks about.
    let newest =
        record.builds.first().filter(|_| args.build_ref.build.is_none() && record.published().is_none());
    let receipt = newest.map_or_else(|| args.build_ref.among(&record), Ok)?;
    let folder = workspace.journal(&receipt.template).log_folder(&receipt.build);
    let entry = |kept: &Receipt| json!({ "build": kept.build, "created": kept.created, "state": standing(kept, &record) });
    let summary = Summary {
        standing: standing(receipt, &record),
        description: workspace.project.templates.get(&receipt.template).map_or("", |it| &it.description),
        facts: facts(receipt),
        history: record.builds.iter().map(entry).collect(),
    };
    if let Some(file) = &args.html {
        return write_page(app, workspace.home(), file, &page::html(receipt, &summary, &folder)?).map(|()| 0);
    }

    let mut value = json!(receipt);
    value["published"] = (record.published.as_ref() == Some(&receipt.build)).into();
    value["pinned"] = receipt.unpinned.is_empty().into();
    value["hosts"] = json!(receipt.hosts);
    value["folder"] = folder.to_string_lossy().into();
    value["history"] = summary.history.clone();
    app.result(&value, describe(receipt, &record, &summary, &folder))?;
    Ok(0)
}

fn write_page(app: &App, home: &Home, file: &Path, html: &str) -> Result<()> {
    if is_stdout(file) {
        return print(html.as_bytes());
    }
    let path = app.folder()?.join(file);
    let doing = || format!("cannot write {}", path.display());
    std::fs::create_dir_all(path.parent().unwrap_or(&path)).context(doing)?;
    let draft = Draft::of(&path, 0o666, home)?;
    draft.file().write_all(html.as_bytes()).and_then(|()| draft.deliver()).context(doing)?;
    app.result(&json!({ "file": path.to_string_lossy() }), [format!("wrote {}", file.display())])
}

fn facts(receipt: &Receipt) -> Vec<(&'static str, String)> {
    let from = receipt.parent.as_ref().map(|parent| format!("{}@{}", parent.template, parent.build));
    let mut facts = vec![
        ("fingerprint", receipt.fingerprint.to_string()),
        ("target", format!("{} {} {}", receipt.backend, receipt.arch, receipt.size)),
        ("from", from.unwrap_or_else(|| receipt.manifest.base.name.clone())),
        ("built", format!("{:.0}", receipt.created)),
        ("packages", receipt.packages.len().to_string()),
    ];
    facts.push(("pinned", if receipt.unpinned.is_empty() { "wholly" } else { "in part" }.into()));
    // Any step with the open network is listed, and a line for each would bury the sources that are known.
    let (steps, sources): (Vec<_>, Vec<_>) =
        receipt.unpinned.iter().cloned().partition(|what| what.starts_with("whatever step `"));
    let steps = match steps.len() {
        0 | 1 => steps,
        many => vec![format!("whatever {many} steps with the open network fetched by themselves")],
    };
    facts.extend(sources.into_iter().chain(steps).map(|what| ("unpinned", what)));
    let hosts = Vec::from_iter(receipt.hosts.iter().map(String::as_str));
    facts.extend((!hosts.is_empty()).then(|| ("hosts", hosts.join(", "))));
    facts.extend(receipt.facts.iter().map(|(name, value)| ("fact", format!("{name}: {value}"))));
    facts
}

fn describe(receipt: &Receipt, record: &BuildHistory, summary: &Summary, log_folder: &Path) -> Vec<String> {
    let mut lines = vec![format!("{}@{} ({})", receipt.template, receipt.build, summary.standing)];
    lines.extend((!summary.description.is_empty()).then(|| format!("  {}", summary.description)));
    lines.push(String::new());
    lines.extend(summary.facts.iter().map(|(label, value)| format!("{label:12} {value}")));

    lines.extend([String::new(), "steps".into()]);
    for step in &receipt.steps {
        let cached = if step.cached { ", cached" } else { "" };
        lines.push(format!(
            "  {} ({}{cached}, network {})",
            step.name,
            time(step.seconds),
            step.isolation.network
        ));
    }
    lines.extend(receipt.steps.last().map(|step| format!("  isolation: {}", isolation(&step.isolation))));

    for proof in receipt.proofs.iter().rev() {
        let verdict = if proof.passed { "passed" } else { "failed" };
        let size = if proof.was_limited() { format!("at {}", proof.size) } else { "with no limit".into() };
        lines.extend([
            String::new(),
            format!("checks {} {size}, {:.0}: {verdict}", proof.key.short(), proof.time),
        ]);
        for check in &proof.checks {
            lines.push(format!(
                "  {} {} ({})",
                if check.passed { "✓" } else { "✗" },
                check.name,
                time(check.seconds)
            ));
            lines.extend(check.failure.iter().map(|failure| format!("      {failure}")));
            let here = check.evidence.iter().map(|file| log_folder.join(file)).filter(|path| path.exists());
            lines.extend(here.map(|path| format!("      {}", path.display())));
        }
        lines.extend(
            proof.checks.first().map(|start| format!("  isolation: {}", isolation(&start.isolation))),
        );
    }

    lines.extend([String::new(), "history".into()]);
    lines.extend(
        record
            .builds
            .iter()
            .map(|kept| format!("  {}  {:.0}  {}", kept.build, kept.created, standing(kept, record))),
    );
    lines
}

fn standing(receipt: &Receipt, record: &BuildHistory) -> &'static str {
    match receipt.proofs.last() {
        _ if record.published.as_ref() == Some(&receipt.build) => "published",
        _ if receipt.rejected => "rejected",
        Some(proof) if proof.passed => "verified",
        Some(_) => "failed",
        None => "unverified",
    }
}

fn isolation(had: &Isolation) -> String {
    let limit = |value: Option<String>, what: &str| value.unwrap_or_else(|| format!("{what} not limited"));
    let swap = if had.swap_limited { "with swap" } else { "(swap not limited)" };
    let mut parts = vec![format!("{} on {}", had.runtime, had.kernel)];
    parts.extend(had.protections.iter().cloned());
    parts.extend([
        format!("network {}", had.network),
        limit(had.cores.map(|cores| tmpl_base::ui::count(cores as usize, "core")), "cores"),
        limit(had.memory_bytes.map(|bytes| format!("{} {swap}", HumanBytes(bytes))), "memory"),
        limit(had.processes.map(|processes| format!("{processes} processes")), "processes"),
    ]);
    parts.join(", ")
}
