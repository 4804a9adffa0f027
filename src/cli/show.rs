//! `tmpl show`

use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::json;

use super::pick::Pick;
use super::{App, Code};
use crate::build::Workspace;
use crate::error::Result;
use crate::receipt::{Isolation, Receipt, Record};
use crate::ui::seconds;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    pick: Pick,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = app.workspace()?;
    let record = args.pick.record(&site).await?;
    // A template that never passed has only builds without a name, and those are what one asks about.
    let newest = record.builds.first().filter(|_| args.pick.build.is_none() && record.published().is_none());
    let receipt = newest.map_or_else(|| args.pick.among(&record), Ok)?;

    let mut value = json!(receipt);
    value["published"] = (record.published.as_ref() == Some(&receipt.build)).into();
    value["folder"] = site.journal(&receipt.template).page(&receipt.build).to_string_lossy().into();
    value["history"] = record
        .builds
        .iter()
        .map(|kept| json!({ "build": kept.build, "created": kept.created, "state": standing(kept, &record) }))
        .collect();
    app.result(&value, describe(&site, receipt, &record)?)?;
    Ok(0)
}

fn describe(site: &Workspace, receipt: &Receipt, record: &Record) -> Result<Vec<String>> {
    let time = |time: f64| seconds(Duration::try_from_secs_f64(time).unwrap_or_default());
    let description = &site.project.template(&receipt.template)?.description;
    let from = receipt.parent.as_ref().map(|parent| format!("{}@{}", parent.template, parent.build));
    let mut lines = vec![format!("{}@{} ({})", receipt.template, receipt.build, standing(receipt, record))];
    lines.extend((!description.is_empty()).then(|| format!("  {description}")));
    lines.extend([
        String::new(),
        format!("fingerprint  {}", receipt.fingerprint),
        format!("target       {} {} {}", receipt.backend, receipt.arch, receipt.size),
        format!("from         {}", from.as_ref().unwrap_or(&receipt.manifest.base.name)),
        format!("built        {:.0}", receipt.created),
        format!("packages     {} (`--json` lists them)", receipt.packages.len()),
    ]);
    lines.extend(receipt.unpinned.iter().map(|what| format!("unpinned     {what}")));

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

    let page = site.journal(&receipt.template).page(&receipt.build);
    for proof in receipt.proofs.iter().rev() {
        let verdict = if proof.passed { "passed" } else { "failed" };
        lines.extend([
            String::new(),
            format!("checks {} at {}, {:.0}: {verdict}", proof.key.short(), proof.size, proof.time),
        ]);
        for check in &proof.checks {
            lines.push(format!(
                "  {} {} ({})",
                if check.passed { "✓" } else { "✗" },
                check.name,
                time(check.seconds)
            ));
            lines.extend(check.failure.iter().map(|failure| format!("      {failure}")));
            let here = check.evidence.iter().map(|file| page.join(file)).filter(|path| path.exists());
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
    Ok(lines)
}

fn standing(receipt: &Receipt, record: &Record) -> &'static str {
    match receipt.proofs.last() {
        _ if record.published.as_ref() == Some(&receipt.build) => "published",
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
        limit(had.cores.map(|cores| crate::ui::count(cores as usize, "core")), "cores"),
        limit(had.memory_bytes.map(|bytes| format!("{} {swap}", HumanBytes(bytes))), "memory"),
        limit(had.processes.map(|processes| format!("{processes} processes")), "processes"),
    ]);
    parts.join(", ")
}
