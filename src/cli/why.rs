//! `tmpl why`

use super::{App, Code, status};
use crate::build::State;
use crate::error::Result;
use crate::report::Row;

#[derive(clap::Args)]
pub struct Args {
    name: String,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let (plans, statuses) = app.workspace()?.survey(&[args.name]).await?;
    for (plan, status) in plans.last().into_iter().zip(statuses.last()) {
        let current = (status.state == State::Current)
            .then(|| format!("{} is current: nothing has changed", plan.name));
        app.result(
            &status::as_json(&Row::of(plan, status)),
            status.reasons.iter().map(ToString::to_string).chain(current),
        )?;
    }
    Ok(0)
}
