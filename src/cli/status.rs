//! `tmpl status`

use serde_json::{Value, json};

use super::{App, Code};
use crate::build::Status;
use crate::error::Result;
use crate::plan::{Plan, Reason};

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    names: Vec<String>,
    /// Exit 1 if `tmpl build` has work to do
    #[arg(long)]
    check: bool,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let (plans, statuses) = app.workspace()?.survey(&args.names).await?;
    let mut shown: Vec<_> = plans.iter().zip(&statuses).collect();
    // An ancestor that was not asked about is shown only if it gives `build` work.
    shown.retain(|(plan, status)| {
        args.names.is_empty() || args.names.contains(&plan.name) || (args.check && status.needs_work())
    });
    shown.sort_by_key(|(plan, _)| &plan.name);

    let width = shown.iter().map(|(plan, _)| plan.name.len()).max().unwrap_or(0);
    let lines = shown.iter().map(|(plan, status)| {
        let build = status.record.published().map_or("-", |receipt| receipt.build.as_str());
        let first = status.reasons.first().map(ToString::to_string).unwrap_or_default();
        let more = match status.reasons.len() {
            0 | 1 => String::new(),
            all => format!(", and {} more", all - 1),
        };
        let line = format!(
            "{:width$}  {:10}  {build:12}  {}{more}",
            plan.name,
            status.state,
            first.lines().next().unwrap_or("")
        );
        let renewal = if status.due { "; `tmpl build` renews it" } else { "" };
        let expiry = status.expires.map(|end| format!("  (expires {}{renewal})", end.strftime("%Y-%m-%d")));
        line.trim_end().to_owned() + &expiry.unwrap_or_default()
    });
    let templates: Vec<_> = shown.iter().map(|(plan, status)| as_json(plan, status)).collect();
    app.result(&json!({ "templates": templates }), lines)?;
    Ok(Code::from(args.check && statuses.iter().any(Status::needs_work)))
}

pub fn as_json(plan: &Plan, status: &Status) -> Value {
    json!({
        "name": plan.name,
        "state": status.state,
        "fingerprint": plan.base.pinned().then_some(plan.fingerprint),
        "build": status.record.published().map(|receipt| &receipt.build),
        "reasons": reasons_json(&status.reasons),
        "expires": status.expires,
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
