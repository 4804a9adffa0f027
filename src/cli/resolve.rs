//! `tmpl resolve`

use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::BuildRef;
use tmpl_model::project::{Project, check_name};

use super::{App, Code};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME[@BUILD]")]
    build_ref: BuildRef,
    /// The project's name, for use without a checkout
    #[arg(long, env = "TMPL_PROJECT")]
    project: Option<String>,
}

/// Plans nothing, so that it answers while the template is stale or its scripts are broken.
pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = match &args.project {
        Some(name) => app.workspace_of(Project::bare(name, &app.folder()?)?)?,
        None => app.workspace()?,
    };
    check_name(&args.build_ref.name)?;
    let record = workspace.shared_record(&args.build_ref.name, args.build_ref.query()).await?;
    if record.builds.is_empty() && args.project.is_none() {
        workspace.project.require_declared(&args.build_ref.name)?;
    }
    let receipt = args.build_ref.among(&record)?;
    let reference = workspace.reference(receipt);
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
        "expires": workspace.expiry(receipt),
        "facts": receipt.facts,
    });
    app.result(&value, [reference])?;
    Ok(0)
}
