//! `tmpl doctor`: tries each thing that tmpl needs, rather than looking for it.

use clap::ValueEnum;
use indicatif::HumanBytes;
use serde_json::json;

use super::{App, Code};
use crate::backend::{self, Finding};
use crate::build::Workspace;
use crate::error::{Context, Error, Kind, Result};
use crate::project::{Project, Source};
use crate::registry::Seek;
use crate::target::BackendKind;

const LEAST_FREE_BYTES: u64 = 2 << 30;

pub async fn run(app: &App) -> Result<Code> {
    let _listening = app.interrupt.listen()?;
    let folder = app.folder()?;
    let (project, loaded) = match Project::locate(&folder).map(|_| Project::find(&folder)) {
        Some(Ok(project)) => (project, Some(Ok(()))),
        other => (Project::bare("doctor", &folder)?, other.map(|found| found.map(drop))),
    };
    let site = app.workspace_of(project)?;

    let mut findings = Vec::new();
    let planned = loaded.map(|loaded| loaded.and_then(|()| site.plans(&[])));
    findings.extend(
        planned.map(|plans| needed("project", plans.map(|plans| crate::ui::count(plans.len(), "template")))),
    );
    findings.push(needed("disk", disk(&site)));
    for image in site.project.images.values() {
        if let Source::Bootstrap(archive) = &image.source {
            let signed = app.interrupt.guard(site.archives().lock(archive, site.setting.arch)).await;
            findings.push(needed(
                &format!("mirrors of {}", image.name),
                signed.map(|_| "serve a signed archive".into()),
            ));
        }
    }
    if let Some((registry, template)) = site.registry().zip(site.project.templates.keys().next()) {
        let read = app.interrupt.guard(registry.read(template, Seek::Nothing, &[])).await;
        findings.push(needed("registry", read.map(|_| "can be read".into())));
    }
    // Without `--backend` the others are tried too, as things that one could use.
    let others = BackendKind::value_variants()
        .iter()
        .filter(|&&kind| kind != site.kind && app.globals.backend.is_none());
    for &kind in [&site.kind].into_iter().chain(others) {
        let found = match backend::open(kind, &site.project, site.setting.clone()) {
            Ok(backend) => backend.diagnose().await,
            Err(error) => vec![needed("backend", Err(error))],
        };
        findings.extend(found.into_iter().map(|Finding { subject, outcome, optional }| Finding {
            subject: format!("{kind}: {subject}"),
            optional: optional || kind != site.kind,
            outcome,
        }));
        app.interrupt.check()?;
    }
    if findings
        .iter()
        .any(|finding| finding.outcome.as_ref().is_err_and(|error| error.kind() == Kind::Interrupted))
    {
        return Err(Error::interrupted());
    }

    let (mut lines, mut entries) = (Vec::new(), Vec::new());
    for Finding { subject, outcome, optional } in &findings {
        let (seen, remedies) = match outcome {
            Ok(seen) => (seen.clone(), Vec::new()),
            Err(error) => (error.to_string(), error.report().hints.clone()),
        };
        let (mark, aside) =
            if outcome.is_ok() { ("✓", "") } else { ("✗", if *optional { " (optional)" } else { "" }) };
        lines.push(format!("{mark} {subject}{aside}: {seen}"));
        lines.extend(remedies.iter().map(|remedy| format!("    {remedy}")));
        entries.push(json!({ "subject": subject, "passed": outcome.is_ok(), "optional": optional, "seen": seen, "remedies": remedies }));
    }
    app.result(&json!({ "findings": entries }), lines)?;
    Ok(Code::from(findings.iter().any(|finding| finding.outcome.is_err() && !finding.optional)))
}

fn needed(subject: &str, outcome: Result<String>) -> Finding {
    Finding { subject: subject.to_owned(), outcome, optional: false }
}

fn disk(site: &Workspace) -> Result<String> {
    let home = site.home().path("");
    let disk = rustix::fs::fstatvfs(site.home().spool()?)
        .context(|| format!("cannot examine {}", home.display()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let seen = format!("{} free in {}", HumanBytes(free), home.display());
    if free < LEAST_FREE_BYTES {
        return Err(Error::failed(format!("only {seen}"))
            .hint("run `tmpl gc --max-size 0`, or set TMPL_HOME to a larger disk"));
    }
    Ok(seen)
}
