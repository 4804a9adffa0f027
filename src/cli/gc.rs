//! `tmpl gc`

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use indicatif::HumanBytes;
use serde_json::json;
use tmpl_backend::{BackendContext, Freed};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{bytes_below, if_present, is_hex, is_present, names_in, remove_if_present};
use tmpl_base::target::{Arch, BackendKind};
use tmpl_engine::{Workspace, surplus};
use tmpl_model::project::Project;

use super::{App, Code};

/// A download that no build has read for this long is not worth its space.
const IDLE: Duration = Duration::from_secs(30 * 86_400);
/// A younger one may be about to be read by the build that has just fetched it.
const FRESH: Duration = Duration::from_secs(60);
/// The backends whose builds are in the home, each in a folder of its name.
const STORES: [BackendKind; 2] = [BackendKind::Local, BackendKind::Qemu];
/// What else tmpl keeps there, beside downloads.
const FOLDERS: [&str; 8] =
    ["blobs", "boat", "docker", "journal", "locks", "projects", "references", "traces"];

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

struct Collector<'a> {
    /// The project on the chosen backend, and for `--max-size` in each other store of the home.
    workspaces: &'a [Workspace],
    dry_run: bool,
    freed: Vec<Freed>,
    /// As NAME@BUILD. Their space is counted with their layers, which a dry run cannot foresee.
    builds: Vec<String>,
}

pub async fn run(app: &App, args: Args) -> Result<Code> {
    let workspace = app.workspace()?;
    let others = if args.max_size.is_some() { other_stores(&workspace)? } else { Vec::new() };
    let workspaces: Vec<_> = [workspace].into_iter().chain(others).collect();
    let mut gc =
        Collector { workspaces: &workspaces, dry_run: args.dry_run, freed: Vec::new(), builds: Vec::new() };
    let _listening = app.catch_signals()?;
    // Every build writes these again, so they do not count as freed.
    if !args.dry_run {
        let traces = workspaces[0].home().path("traces");
        let cached = names_in(&traces)?.into_iter().filter(|name| is_hex(name, 12));
        cached.into_iter().try_for_each(|name| remove_if_present(&traces.join(name)))?;
    }
    let before = gc.usage().await?;
    for workspace in &workspaces {
        if !args.dry_run {
            workspace.backend.sweep().await?;
        }
        gc.forget(workspace, Some(args.keep.map_or(workspace.project.settings.keep(), NonZeroUsize::get)))
            .await?;
        gc.add(workspace.backend.collect(args.dry_run).await?);
    }
    gc.downloads(IDLE, u64::MAX)?;

    if let Some(cap) = args.max_size {
        let excess = gc.left(before).await?.saturating_sub(cap);
        gc.downloads(FRESH, excess)?;
        for workspace in &workspaces {
            if gc.left(before).await? > cap {
                gc.add(workspace.backend.drop_caches(args.dry_run).await?);
            }
        }
        for workspace in &workspaces {
            if gc.left(before).await? > cap {
                gc.forget(workspace, None).await?;
            }
        }
    }
    let left = gc.left(before).await?;
    if args.max_size.is_some_and(|cap| left > cap) && !args.dry_run {
        app.ui.warn(format!(
            "{} stay, since they are published, in use, or another project's",
            HumanBytes(left)
        ));
    }
    // Forgotten builds show only in the first figure, and what lies outside the home only in the second.
    let bytes = before.saturating_sub(left).max(gc.listed());
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let mut lines: Vec<_> = gc.builds.iter().map(|build| format!("{verb} build {build}")).collect();
    lines.extend(gc.freed.iter().map(|freed| format!("{verb} {} ({})", freed.what, HumanBytes(freed.bytes))));
    lines.push(match (args.dry_run, gc.builds.is_empty()) {
        (false, _) => format!("freed {}", HumanBytes(bytes)),
        (true, true) => format!("would free {}", HumanBytes(bytes)),
        (true, false) => format!("would free {}, and those builds' own layers", HumanBytes(bytes)),
    });
    let value = json!({ "dry_run": args.dry_run, "builds": gc.builds, "removed": gc.freed, "bytes": bytes, "bytes_left": left });
    app.result(&value, lines).map(|()| 0)
}

/// The project on each backend and architecture, but `workspace`'s, that has something in the home.
fn other_stores(workspace: &Workspace) -> Result<Vec<Workspace>> {
    let mut others = Vec::new();
    for kind in STORES {
        for arch in [Arch::Amd64, Arch::Arm64] {
            let folder = match arch == Arch::HOST {
                true => format!("{kind}/layers"),
                false => format!("{kind}/builds/{}/{arch}", workspace.project.name),
            };
            if (kind, arch) != (workspace.kind, workspace.context.arch)
                && is_present(&workspace.home().path(folder))?
            {
                let context = BackendContext { arch, ..workspace.context.clone() };
                others.push(crate::backends::workspace(
                    Project::find(&workspace.project.folder)?,
                    Some(kind),
                    context,
                )?);
            }
        }
    }
    Ok(others)
}

impl Collector<'_> {
    async fn usage(&self) -> Result<u64> {
        let folders =
            self.downloaded()?.into_iter().chain(FOLDERS.map(|name| self.workspaces[0].home().path(name)));
        let mut bytes = folders.map(|path| bytes_below(&path)).sum::<Result<u64>>()?;
        for kind in STORES {
            if let Some(workspace) = self.workspaces.iter().find(|workspace| workspace.kind == kind) {
                bytes += workspace.backend.disk_usage().await?;
            }
        }
        Ok(bytes)
    }

    /// Whole and in part. Anything else in that folder is somebody else's.
    fn downloaded(&self) -> Result<Vec<PathBuf>> {
        let folder = self.workspaces[0].home().path("downloads");
        let names = names_in(&folder)?.into_iter();
        let ours = names.filter(|name| is_hex(name.strip_suffix(".part").unwrap_or(name), 64));
        Ok(ours.map(|name| folder.join(name)).collect())
    }

    async fn left(&self, before: u64) -> Result<u64> {
        if self.dry_run { Ok(before.saturating_sub(self.listed())) } else { self.usage().await }
    }

    fn listed(&self) -> u64 {
        self.freed.iter().map(|freed| freed.bytes).sum()
    }

    /// A dry run meets the same things again, since they are still there.
    fn add(&mut self, more: Vec<Freed>) {
        let is_listed =
            |new: &Freed| self.freed.iter().any(|old| (&old.what, old.bytes) == (&new.what, new.bytes));
        let new: Vec<_> = more.into_iter().filter(|new| !(self.dry_run && is_listed(new))).collect();
        self.freed.extend(new);
    }

    /// Forgets builds beyond `keep`, or without it all that are neither published nor rolled back from.
    async fn forget(&mut self, workspace: &Workspace, keep: Option<usize>) -> Result<()> {
        for name in workspace.project.templates.keys() {
            workspace.interrupt().check()?;
            let Some(_lock) = workspace.try_lock_template(name)? else {
                workspace.ui().note(format!("leaving `{name}` to the run that is working on it"));
                continue;
            };
            let record = workspace.backend.record(name).await?;
            let spare = record.builds.iter().filter(|receipt| !receipt.rejected && !record.is_named(receipt));
            let mut unwanted = keep.map_or_else(|| spare.collect(), |keep| surplus(&record, keep, None));
            if unwanted.is_empty() {
                continue;
            }
            workspace.refuse_foreign_name(&record)?;
            if !self.dry_run {
                for receipt in &unwanted {
                    workspace.backend.forget(receipt).await?;
                }
                // A backend spares a build that another runner has just taken up.
                let left = workspace.backend.record(name).await?;
                unwanted.retain(|receipt| left.build(&receipt.build).is_none());
                unwanted.iter().try_for_each(|receipt| workspace.journal(name).remove(&receipt.build))?;
            }
            for build in unwanted.iter().map(|receipt| format!("{name}@{}", receipt.build)) {
                self.builds.extend((!self.builds.contains(&build)).then_some(build));
            }
        }
        Ok(())
    }

    /// Removes downloads that have been idle for `idle`, the longest idle first, until `wanted` bytes are free.
    fn downloads(&mut self, idle: Duration, wanted: u64) -> Result<()> {
        let mut files = Vec::new();
        for path in self.downloaded()? {
            let doing = || format!("cannot examine {}", path.display());
            if let Some(file) =
                if_present(path.symlink_metadata()).context(doing)?.filter(fs::Metadata::is_file)
            {
                let used: SystemTime = file.accessed().context(doing)?.max(file.modified().context(doing)?);
                files.extend(used.elapsed().is_ok_and(|elapsed| elapsed > idle).then_some((
                    used,
                    path.clone(),
                    file.blocks() * 512,
                )));
            }
        }
        files.sort();
        let (mut count, mut bytes) = (0, 0);
        for (_, path, size) in files {
            // A download in progress is locked.
            if bytes < wanted && File::open(&path).is_ok_and(|file| file.try_lock().is_ok()) {
                (count, bytes) = (count + 1, bytes + size);
                if !self.dry_run {
                    remove_if_present(&path)?;
                }
            }
        }
        self.freed
            .extend((count > 0).then(|| Freed { what: tmpl_base::ui::count(count, "download"), bytes }));
        Ok(())
    }
}
