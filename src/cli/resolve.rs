//! `tmpl resolve`

use serde_json::json;

use super::pick::Pick;
use super::{App, Code};
use crate::error::Result;
use crate::project::{Project, check_name};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    pick: Pick,
    /// The project's name, for use without a checkout
    #[arg(long, env = "TMPL_PROJECT")]
    project: Option<String>,
}

/// Plans nothing, so that it answers while the template is stale or its scripts are broken.
pub async fn run(app: &App, args: Args) -> Result<Code> {
    let site = match &args.project {
        Some(name) => app.workspace_of(Project::bare(name, &app.folder()?)?)?,
        None => app.workspace()?,
    };
    check_name(&args.pick.name)?;
    let record = site.backend.record(&args.pick.name).await?;
    if record.builds.is_empty() && args.project.is_none() {
        site.project.template(&args.pick.name)?;
    }
    let receipt = args.pick.among(&record)?;
    let reference = site.backend.reference(receipt);
    let ready: Vec<_> = receipt.fork.stages.iter().filter_map(|stage| stage.ready.as_ref()).collect();
    let value = json!({
        "name": receipt.template,
        "backend": receipt.backend,
        "arch": receipt.arch,
        "reference": reference,
        "build": receipt.build,
        "fingerprint": receipt.fingerprint,
        "sizes": receipt.proved_sizes(),
        "user": receipt.fork.user.as_deref().unwrap_or("root"),
        "ready": "test -e /run/tmpl-ready",
        "conditions": ready,
        "expires": site.backend.expiry(receipt),
        "facts": receipt.facts,
    });
    app.result(&value, [reference])?;
    Ok(0)
}
