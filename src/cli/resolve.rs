//! `tmpl resolve`

use std::collections::BTreeMap;

use serde_json::json;

use super::pick::Pick;
use super::{App, Code};
use crate::error::Result;
use crate::project::{Project, check_name};
use crate::receipt::Record;
use crate::registry::Entry;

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
    // What others fork is in the registry, and reading that needs neither a store nor a daemon.
    let (record, images) = match site.registry() {
        Some(registry) => {
            let held = registry.read(&args.pick.name, args.pick.seek(), &[]).await?;
            let image =
                |entry: &Entry| Ok((entry.receipt.build.clone(), registry.reference(entry)?.to_string()));
            let images = held.entries.iter().map(image).collect::<Result<_>>()?;
            (held.joined(Record::default()), images)
        }
        None => (site.backend.record(&args.pick.name).await?, BTreeMap::new()),
    };
    if record.builds.is_empty() && args.project.is_none() {
        site.project.require_declared(&args.pick.name)?;
    }
    let receipt = args.pick.among(&record)?;
    let reference = images.get(&receipt.build).cloned().unwrap_or_else(|| site.backend.reference(receipt));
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
