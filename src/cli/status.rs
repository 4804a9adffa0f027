//! `tmpl status`

use std::collections::BTreeMap;
use std::rc::Rc;

use clap::ValueEnum;
use serde_json::{Value, json};
use tmpl_backend::Query;
use tmpl_base::error::{Error, Result};
use tmpl_engine::since::{self, SinceOptions};
use tmpl_engine::{State, Status, Workspace};
use tmpl_model::plan::{Plan, Reason};
use tmpl_model::project::check_name;

use super::{App, Code};
use crate::report::{Due, Row, markdown, matrix, one_line};

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    names: Vec<String>,
    /// Exit 1 if `tmpl build` has work to do
    #[arg(long)]
    check: bool,
    /// List what the changes since a git revision affect, and ask no backend; `REV...` is where HEAD left REV
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// `markdown` suits a pull request, and `github` is a job matrix of what is due, parents first
    #[arg(long, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Markdown,
    Github,
}

/// What only a comparison with a commit has.
#[derive(Clone, Copy)]
struct Since<'a> {
    commit: &'a str,
    removed: &'a [String],
}

/// A template that cannot be planned has a row like any other, and its error ends the command.
pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let mut broken = BTreeMap::new();
    let plans = workspace.quick_plans_each(&args.names, &mut |name, error| {
        if !args.names.is_empty() {
            workspace.project.require_declared(name)?;
        }
        broken.insert(name.to_owned(), error);
        Ok(())
    })?;
    // An image that no template uses has no row.
    let unused = workspace.project.mistakes().filter(|_| args.names.is_empty());
    let mut errors: Vec<_> = broken.values().chain(unused).collect();
    errors.sort_by_cached_key(|error| error.to_string());

    let has_work = match &args.since {
        Some(revision) => compare(app, &workspace, revision, &args, &plans, &broken, &errors)?,
        None => {
            let statuses = workspace.observe_all(&plans).await?;
            if args.check || args.format == Format::Github {
                workspace.refuse_unusable_backend(&plans, &statuses).await?;
            }
            let mut published = Vec::new();
            for name in broken.keys() {
                published.push(match check_name(name) {
                    Ok(()) => {
                        workspace.record(name, Query::default()).await?.published().map(|it| it.build.clone())
                    }
                    Err(_) => None,
                });
            }
            let rows = plans.iter().zip(&statuses).map(|(plan, status)| Row::of(plan, status));
            let others = broken.iter().zip(&published);
            let others = others.map(|((name, error), build)| Row::broken(name, error, build.as_ref()));
            show(app, &args, rows.chain(others).collect(), None, &errors)?;
            statuses.iter().any(Status::needs_work)
        }
    };
    Ok(app.conclude(errors).max(Code::from(args.check && has_work)))
}

/// Returns whether any work is due.
fn compare(
    app: &App,
    workspace: &Workspace,
    revision: &str,
    args: &Args,
    plans: &[Rc<Plan>],
    broken: &BTreeMap<String, Error>,
    errors: &[&Error],
) -> Result<bool> {
    let given = SinceOptions {
        backend: app.globals.backend,
        arch: workspace.context.arch,
        size: workspace.size,
        names: &args.names,
        accepted: &app.licences().collect(),
    };
    let comparison = since::compare(&workspace.project, plans, revision, &given)?;
    let rows =
        plans.iter().zip(&comparison.standings).filter(|(_, (decision, _))| decision.state != State::Current);
    let mut rows: Vec<_> = rows
        .map(|(plan, (decision, reasons))| Row::new(plan, decision.state, decision.work, reasons))
        .collect();
    rows.extend(broken.iter().map(|(name, error)| Row::broken(name, error, None)));
    let has_work = rows.iter().any(|row| row.due.is_some());
    let since = Since { commit: &comparison.commit, removed: &comparison.removed };
    show(app, args, rows, Some(since), errors).map(|()| has_work)
}

fn show(app: &App, args: &Args, mut rows: Vec<Row>, since: Option<Since>, errors: &[&Error]) -> Result<()> {
    // An ancestor that was not asked about is shown only to those who ask what `build` has to do.
    let work_matters = args.check || args.format == Format::Github;
    let is_named = |row: &Row| args.names.is_empty() || args.names.iter().any(|name| name == row.name);
    rows.retain(|row| is_named(row) || (work_matters && row.due.is_some()));
    rows.sort_by_key(|row| row.name);
    let removed = since.map_or(&[][..], |since| since.removed);

    let mut value = Value::Null;
    if app.globals.json {
        value["templates"] = rows.iter().map(as_json).collect();
        if let Some(Since { commit, removed }) = since {
            (value["since"], value["removed"]) = (commit.into(), removed.into());
        }
        if let Some(error) = errors.first() {
            value["error"] = json!(error);
        }
    }
    match (args.format, since) {
        (Format::Github, _) => {
            let matrix = matrix::matrix(&rows);
            app.result(&matrix, [matrix.to_string()])
        }
        (Format::Markdown, _) => {
            app.result(&value, markdown::status(&rows, removed, since.map(|it| it.commit)))
        }
        (Format::Text, None) => app.result(&value, table(&rows)),
        (Format::Text, Some(Since { commit, .. })) => {
            if rows.is_empty() && removed.is_empty() {
                app.ui.note(format!("no template is affected since {commit:.12}"));
            }
            let removed = removed.iter().map(|name| format!("{name}: removed"));
            app.result(&value, rows.iter().flat_map(outline).chain(removed))
        }
    }
}

/// A line for each template, with its first reason.
fn table(rows: &[Row]) -> Vec<String> {
    let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0);
    let line = |row: &Row| {
        let build = row.build.map_or("-", |build| build.as_str());
        let first = row.reasons.first().map(ToString::to_string).unwrap_or_default();
        let first = first.lines().next().unwrap_or("");
        let more = match row.reasons.len() {
            0 | 1 => String::new(),
            all => format!(", and {} more", all - 1),
        };
        let line = format!("{:width$}  {:10}  {build:12}  {first}{more}", row.name, row.state);
        let renewal = if row.due == Some(Due::Renew) { "; `tmpl build` renews it" } else { "" };
        let expiry = row.expires.map(|end| format!("  (expires {}{renewal})", end.strftime("%Y-%m-%d")));
        line.trim_end().to_owned() + &expiry.unwrap_or_default()
    };
    rows.iter().map(line).collect()
}

/// A template with all of its reasons.
fn outline(row: &Row) -> Vec<String> {
    let reasons = row.reasons.iter().flat_map(|reason| reason.outline(1));
    let reasons = reasons.map(|(depth, text)| "  ".repeat(depth) + &one_line(&text));
    [format!("{}: {}", row.name, row.state)].into_iter().chain(reasons).collect()
}

pub fn as_json(row: &Row) -> Value {
    json!({
        "name": row.name,
        "state": row.state,
        "fingerprint": row.plan.filter(|plan| plan.base.pinned()).map(|plan| plan.fingerprint),
        "build": row.build,
        "reasons": reasons_json(&row.reasons),
        "expires": row.expires,
    })
}

/// Each reason's facts, with its wording as `message`.
pub fn reasons_json(reasons: &[Reason]) -> Vec<Value> {
    let worded = |reason: &Reason| {
        let mut value = json!(reason);
        value["message"] = reason.to_string().into();
        value
    };
    reasons.iter().map(worded).collect()
}
