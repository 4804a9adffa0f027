//! `tmpl doctor`: tries each thing that tmpl needs, rather than looking for it.

use std::io::IsTerminal;

use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;
use tmpl_backend::optional::Rehearsal;
use tmpl_backend::{Catalog, Finding, Query, Remote};
use tmpl_base::error::{Context, Error, Kind, Result};
use tmpl_base::target::BackendKind;
use tmpl_engine::Workspace;
use tmpl_model::project::{Project, Source};

use super::{App, Code};

const LEAST_FREE_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// Rehearse on boat or the registry without asking first
    #[arg(short, long)]
    yes: bool,
}

struct Doctor<'a> {
    app: &'a App,
    args: Args,
    findings: Vec<Finding>,
    offers: Vec<Offer>,
}

/// A rehearsal that the user was told of.
#[derive(Serialize)]
struct Offer {
    service: String,
    cost: String,
    ran: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let _listening = app.catch_signals()?;
    let folder = app.folder()?;
    let (project, loaded) = match Project::locate(&folder).map(|_| Project::find(&folder)) {
        Some(Ok(project)) => (project, Some(Ok(()))),
        other => (Project::bare("doctor", &folder)?, other.map(|found| found.map(drop))),
    };
    let workspace = app.workspace_of(project)?;
    let mut doctor = Doctor { app, args, findings: Vec::new(), offers: Vec::new() };

    if let Some(loaded) = loaded {
        let plans = loaded.and_then(|()| workspace.plans(&[]));
        doctor.need("project", plans.map(|plans| tmpl_base::ui::count(plans.len(), "template")));
    }
    doctor.need("disk", disk(&workspace));
    for image in workspace.project.images.values() {
        if let Source::Bootstrap(archive) = &image.source {
            let signed =
                app.interrupt.guard(workspace.archives().lock(archive, workspace.context.arch)).await;
            doctor
                .need(&format!("mirrors of {}", image.name), signed.map(|_| "serve a signed archive".into()));
        }
    }
    doctor.try_registry(&workspace).await?;
    // Without `--backend` the others are tried too, as things that one could use.
    let others = BackendKind::ALL
        .iter()
        .filter(|&&kind| kind != workspace.backend.kind && app.globals.backend.is_none());
    for &kind in [&workspace.backend.kind].into_iter().chain(others) {
        if app.interrupt.check().is_ok() {
            doctor.try_backend(&workspace, kind).await?;
        }
    }
    doctor.report()
}

impl Doctor<'_> {
    fn need(&mut self, subject: &str, outcome: Result<String>) {
        self.findings.push(Finding { subject: subject.to_owned(), outcome, optional: false });
    }

    fn add(&mut self, service: &str, all_optional: bool, found: Vec<Finding>) {
        self.findings.extend(found.into_iter().map(|Finding { subject, outcome, optional }| Finding {
            subject: format!("{service}: {subject}"),
            optional: optional || all_optional,
            outcome,
        }));
    }

    async fn try_registry(&mut self, workspace: &Workspace) -> Result<()> {
        let templates: Vec<_> = workspace.project.templates.keys().map(String::as_str).collect();
        let registry = crate::backends::registry(&workspace.project, &workspace.backend, &workspace.context);
        let Some((registry, template)) = registry.as_ref().zip(templates.first()) else { return Ok(()) };
        let read = registry.read(template, Query::default()).await;
        let seen = match registry.denial(template) {
            Some(_) => format!("accepts the credentials, and shows them no repository for `{template}`"),
            None => "can be read".into(),
        };
        let is_sound = read.is_ok();
        self.need("registry", read.map(|_| seen));
        match registry.rehearsal(templates, workspace.source())?.filter(|_| is_sound) {
            Some(rehearsal) => self.offer("registry", rehearsal).await,
            None => Ok(()),
        }
    }

    async fn try_backend(&mut self, workspace: &Workspace, kind: BackendKind) -> Result<()> {
        let (service, unused) = (kind.to_string(), kind != workspace.backend.kind);
        let failed = |subject: &str, error| {
            vec![Finding { subject: subject.into(), outcome: Err(error), optional: false }]
        };
        let backend = match crate::backends::open(kind, &workspace.project, workspace.context.clone()) {
            Ok(backend) => backend,
            Err(error) => {
                self.add(&service, unused, failed("backend", error));
                return Ok(());
            }
        };
        let found = backend.runtime.diagnose().await;
        let sound = found.iter().all(|finding| finding.outcome.is_ok() || finding.optional);
        self.add(&service, unused, found);
        if let Some(backend) = backend.rehearse.as_ref().filter(|_| sound && !unused) {
            match backend.rehearsal(workspace.size).await {
                Ok(rehearsal) => self.offer(&service, rehearsal).await?,
                Err(error) => self.add(&service, false, failed("rehearsal", error)),
            }
        }
        Ok(())
    }

    /// Nothing is spent or written on an account unless its user has agreed.
    async fn offer(&mut self, service: &str, Rehearsal { cost, run }: Rehearsal<'_>) -> Result<()> {
        let App { ui, interrupt, .. } = self.app;
        let asks = !self.args.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        if self.args.yes || asks {
            ui.announce(format!("A rehearsal tries what tmpl assumes of {service}. {cost}."));
        }
        let mut ran = self.args.yes;
        if asks {
            ui.announce("Run it? [y/N]");
            ran = ["y", "yes"].contains(&interrupt.guard(read_line()).await?.trim().to_lowercase().as_str());
        }
        if ran {
            let found = run.await;
            self.add(service, false, found);
        }
        self.offers.push(Offer { service: service.into(), cost, ran });
        Ok(())
    }

    fn report(self) -> Result<Code> {
        let interrupted = |error: &Error| error.kind() == Kind::Interrupted;
        let errors = || self.findings.iter().filter_map(|finding| finding.outcome.as_ref().err());
        if self.app.interrupt.check().is_err() || errors().any(interrupted) {
            // One of these may be a clean-up that failed.
            let others = errors().flat_map(|error| match interrupted(error) {
                true => error.report().details.clone(),
                false => vec![error.to_string()],
            });
            return Err(others.fold(Error::interrupted(), Error::detail));
        }

        let (mut lines, mut entries) = (Vec::new(), Vec::new());
        for Finding { subject, outcome, optional } in &self.findings {
            let (seen, remedies) = match outcome {
                Ok(seen) => (seen.clone(), Vec::new()),
                Err(error) => (error.to_string(), [&*error.report().details, &error.report().hints].concat()),
            };
            let (mark, aside) = if outcome.is_ok() {
                ("✓", "")
            } else {
                ("✗", if *optional { " (optional)" } else { "" })
            };
            lines.push(format!("{mark} {subject}{aside}: {seen}"));
            lines.extend(remedies.iter().map(|remedy| format!("    {remedy}")));
            entries.push(json!({ "subject": subject, "passed": outcome.is_ok(), "optional": optional, "seen": seen, "remedies": remedies }));
        }
        for Offer { service, cost, .. } in self.offers.iter().filter(|offer| !offer.ran) {
            lines.push(format!("- {service}: not rehearsed. {cost}"));
            lines.push("    add `--yes` to try what tmpl assumes of it".into());
        }
        self.app.result(&json!({ "findings": entries, "rehearsals": self.offers }), lines)?;
        Ok(Code::from(self.findings.iter().any(|finding| finding.outcome.is_err() && !finding.optional)))
    }
}

async fn read_line() -> Result<String> {
    let read = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await;
    let doing = || "cannot read the answer";
    Ok(read.context(doing)?.context(doing)?.unwrap_or_default())
}

fn disk(workspace: &Workspace) -> Result<String> {
    let home = workspace.home().path("");
    let disk = rustix::fs::fstatvfs(workspace.home().spool()?)
        .context(|| format!("cannot examine {}", home.display()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let seen = format!("{} free in {}", HumanBytes(free), home.display());
    if free < LEAST_FREE_BYTES {
        return Err(Error::failed(format!("only {seen}"))
            .hint("run `tmpl gc --max-size 0`, or set TMPL_HOME to a larger disk"));
    }
    Ok(seen)
}
