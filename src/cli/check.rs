//! `tmpl check`

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tmpl_backend::Sweep;
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_base::ui::count;
use tmpl_engine::{BuildRef, Findings, Options, State, Status, Workspace};
use tmpl_model::plan::Plan;
use tmpl_model::receipt::BuildId;

use super::{App, Code};
use crate::report::junit::{self, Suite};

#[derive(clap::Args)]
pub struct Args {
    /// Templates that are not stale, or any builds [default: all templates]
    #[arg(value_name = "NAME[@BUILD]")]
    build_refs: Vec<BuildRef>,
    /// Keep the disk of a failed check, for `tmpl run --failed`
    #[arg(long)]
    keep_failed: bool,
    /// Write no lock: fail a check that reads a file which its lock lacks
    #[arg(long)]
    locked: bool,
    /// Check a fork that is running, and leave it so
    #[arg(long, value_name = "ID", conflicts_with = "keep_failed")]
    fork: Option<String>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// What has been found so far, in each form.
#[derive(Default)]
struct Tally {
    lines: Vec<String>,
    templates: Vec<Value>,
    suites: Vec<Suite>,
    errors: Vec<Error>,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    // Opened first, so that a wrong path costs no fork, and an older report is never taken for this one.
    let report = args.junit.as_ref().map(|path| create(&app.folder()?.join(path))).transpose()?;
    let mut tally = Tally::default();
    let work = async {
        let workspace = app.workspace()?;
        let _listening = app.catch_signals()?;
        match &args.fork {
            Some(id) => check_running(&workspace, id, &args.build_refs, &mut tally).await,
            None => check_fresh(&workspace, &args, &mut tally).await,
        }
    };
    let worked = work.await;
    tally.suites.extend(worked.as_ref().err().map(Suite::aborted));
    let written = report.map_or(Ok(()), |mut file| file.write_all(junit::xml(&tally.suites).as_bytes()));
    let code = app.conclude(&tally.errors);
    with_cleanup(worked, written.context(|| "cannot write the JUnit report"))?;
    app.result(&json!({ "templates": tally.templates }), tally.lines)?;
    Ok(code)
}

async fn check_fresh(workspace: &Workspace, args: &Args, tally: &mut Tally) -> Result<()> {
    let names: Vec<_> = args.build_refs.iter().map(|build_ref| build_ref.name.clone()).collect();
    let (plans, statuses) = workspace.plan_and_observe(&names).await?;

    workspace.refuse_unusable_backend(&plans, &statuses).await?;

    // Everything is looked up first, so that a wrong name costs no fork.
    let mut chosen = Vec::new();
    let build_refs = BuildRef::or_all(&args.build_refs, workspace);
    for (plan, status) in plans.iter().zip(&statuses) {
        if names.is_empty() && status.state == State::Withheld {
            tally.skip(workspace, plan, status);
            continue;
        }
        for build_ref in build_refs.iter().filter(|build_ref| build_ref.name == plan.name) {
            if build_ref.build.is_some() {
                chosen.push((plan, build_ref.receipt(workspace).await?));
                continue;
            }
            match workspace.build_of_checkout(build_ref, plan, status).await {
                Ok(receipt) => chosen.push((plan, receipt)),
                Err(error) if error.kind() == Kind::Interrupted => return Err(error),
                Err(error) => tally.refuse(plan, status, error),
            }
        }
    }
    if chosen.is_empty() && tally.errors.is_empty() {
        return Err(Error::usage("there is no template to check").hint("`tmpl status` says why"));
    }
    workspace.backend.runtime.sweep(Sweep::Now).await?;

    for (plan, mut receipt) in chosen {
        let options = Options { keep_failed: args.keep_failed, locked: args.locked, ..Options::default() };
        let found = tmpl_engine::check(workspace, plan, &mut receipt, options).await?;
        let log_folder = workspace.journal(&plan.name).log_folder(&receipt.build);
        tally.add(plan, &receipt.build, None, found, &log_folder)?;
    }
    Ok(())
}

async fn check_running(
    workspace: &Workspace,
    id: &str,
    build_refs: &[BuildRef],
    tally: &mut Tally,
) -> Result<()> {
    let (id, fork_info) = workspace.find_fork(id).await?;
    let name = &fork_info.template;
    let Some(build) = fork_info.build.as_ref().filter(|_| workspace.project.require_declared(name).is_ok())
    else {
        return Err(Error::usage(format!("fork {id} is not of a template's build, so it has no checks"))
            .hint("make one with `tmpl fork NAME`"));
    };
    let fits = |build_ref: &BuildRef| {
        build_ref.name == *name && build.as_str().starts_with(build_ref.build.as_deref().unwrap_or(""))
    };
    if !build_refs.iter().all(fits) {
        return Err(Error::usage(format!("fork {id} is of {name}@{build}")).hint("leave out the name"));
    }
    let plan = workspace.plan(name)?;
    if plan.checks.is_empty() {
        return Err(Error::usage(format!("`{name}` has no checks to run in fork {id}"))
            .hint(format!("add a [[check]] to templates/{name}.toml")));
    }
    let (found, log_folder) = tmpl_engine::check_running_fork(
        workspace,
        &plan,
        &*workspace.backend.runtime.attach(&id).await?,
        build,
    )
    .await?;
    tally.add(&plan, build, Some(&id), found, &log_folder)
}

impl Tally {
    /// For a template that this machine is not to build.
    fn skip(&mut self, workspace: &Workspace, plan: &Plan, status: &Status) {
        let why = status.reasons.first().map(ToString::to_string).unwrap_or_default();
        workspace.ui().warn(format!("skipping `{}`: {why}", plan.name));
        self.suites.push(Suite::skipped(plan, why));
    }

    /// For a template that has no build to check, which counts as a failure.
    fn refuse(&mut self, plan: &Plan, status: &Status, error: Error) {
        self.lines.push(format!("{}: not checked ({})", plan.name, status.state));
        self.templates.push(json!({
            "name": plan.name,
            "build": null,
            "fork": null,
            "passed": false,
            "checks": [],
            "folder": null,
            "error": error,
        }));
        self.suites.push(Suite::refused(plan, &error));
        self.errors.push(error);
    }

    fn add(
        &mut self,
        plan: &Plan,
        build: &BuildId,
        fork: Option<&str>,
        Findings { records, failures }: Findings,
        log_folder: &Path,
    ) -> Result<()> {
        let (ran, place) = match fork {
            Some(id) => (records.len(), format!("fork {id}")),
            None => (plan.checks.len(), build.to_string()),
        };
        self.lines.push(match failures.len() {
            0 => format!("{}: passed {} ({place})", plan.name, count(ran, "check")),
            failed => format!("{}: failed {} ({place})", plan.name, count(failed, "check")),
        });
        self.templates.push(json!({
            "name": plan.name,
            "build": build,
            "fork": fork,
            "passed": failures.is_empty(),
            "checks": records,
            "folder": log_folder.to_string_lossy(),
        }));
        self.suites.push(Suite::of(plan, &records, &failures, log_folder)?);
        self.errors.extend(failures);
        Ok(())
    }
}

fn create(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path)).map_err(|error| {
        Error::usage(format!("cannot write {}: {error}", path.display())).hint("give `--junit` another file")
    })
}
