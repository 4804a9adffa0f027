//! `tmpl gc`

use std::num::NonZeroUsize;

use indicatif::HumanBytes;
use serde_json::json;
use tmpl_base::error::Result;
use tmpl_engine::{GcOptions, GcReport};

use super::{App, Code};
use crate::backends;

#[derive(clap::Args)]
pub struct Args {
    /// Say what would go, and remove nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Builds to keep of each template [default: `keep` of tmpl.toml, or 2]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Also remove downloads, then caches, then unpublished builds, on every backend that keeps them there, until TMPL_HOME is no larger
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    max_size: Option<u64>,
}

pub async fn run(app: &App, Args { dry_run, keep, max_size }: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let others = if max_size.is_some() { backends::other_stores(&workspace)? } else { Vec::new() };
    let workspaces: Vec<_> = [workspace].into_iter().chain(others).collect();
    let _listening = app.catch_signals()?;
    let GcReport { builds, freed, bytes, bytes_left } =
        tmpl_engine::gc(&workspaces, GcOptions { dry_run, keep, max_size }).await?;

    let verb = if dry_run { "would remove" } else { "removed" };
    let mut lines: Vec<_> = builds.iter().map(|build| format!("{verb} build {build}")).collect();
    lines.extend(freed.iter().map(|freed| format!("{verb} {} ({})", freed.what, HumanBytes(freed.bytes))));
    lines.push(match (dry_run, builds.is_empty()) {
        (false, _) => format!("freed {}", HumanBytes(bytes)),
        (true, true) => format!("would free {}", HumanBytes(bytes)),
        (true, false) => format!("would free {}, and those builds' own layers", HumanBytes(bytes)),
    });
    let value = json!({ "dry_run": dry_run, "builds": builds, "removed": freed, "bytes": bytes, "bytes_left": bytes_left });
    app.result(&value, lines).map(|()| 0)
}
