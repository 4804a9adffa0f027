//! `tmpl fingerprint`

use serde_json::json;
use tmpl_base::error::{Error, Result};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    name: String,
}

pub fn run(app: &App, args: Args) -> Result<Code> {
    let plan = app.workspace()?.plan(&args.name)?;
    if !plan.base.pinned() {
        let image = &plan.base.image;
        return Err(Error::usage(format!(
            "`{}` has no fingerprint until image `{}` is locked",
            plan.name, image.name
        ))
        .at(&image.place)
        .hint("run `tmpl lock`"));
    }
    let value = json!({
        "name": plan.name,
        "target": plan.target,
        "fingerprint": plan.fingerprint,
        "checks_key": plan.checks_key,
        "manifest": plan.manifest,
    });
    app.result(&value, [plan.fingerprint.to_string()])?;
    Ok(0)
}
