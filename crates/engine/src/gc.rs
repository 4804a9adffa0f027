//! `tmpl gc`: removes what is no longer needed, and with a size to keep to, what is cheapest to get again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use indicatif::HumanBytes;
use tmpl_backend::{Freed, Sweep};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{bytes_below, if_present, is_hex, names_in, remove_if_present};
use tmpl_base::home::Home;

use crate::Workspace;
use crate::prune::surplus;

/// A download that no build has read for this long is not worth its space.
const IDLE: Duration = Duration::from_secs(30 * 86_400);
/// A younger one may be about to be read by the build that has just fetched it.
const FRESH: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct GcOptions {
    pub dry_run: bool,
    /// In place of the project's.
    pub keep: Option<NonZeroUsize>,
    /// For the home, in bytes.
    pub max_size: Option<u64>,
}

pub struct GcReport {
    /// As NAME@BUILD.
    pub builds: Vec<String>,
    pub freed: Vec<Freed>,
    pub bytes: u64,
    pub bytes_left: u64,
}

/// `workspaces` are of one project and one home, and there is at least one.
pub async fn gc(workspaces: &[Workspace], options: GcOptions) -> Result<GcReport> {
    let mut collector = Collector {
        workspaces,
        dry_run: options.dry_run,
        freed: Vec::new(),
        builds: Vec::new(),
        locked: None,
    };
    // Every build writes these again, so they do not count as freed.
    if !options.dry_run {
        let traces = workspaces[0].home().path("traces");
        let cached = names_in(&traces)?.into_iter().filter(|name| is_hex(name, 12));
        cached.into_iter().try_for_each(|name| remove_if_present(&traces.join(name)))?;
    }
    let before = collector.usage().await?;
    for workspace in workspaces {
        if !options.dry_run {
            workspace.backend.runtime.sweep(Sweep::Now).await?;
            workspace.sweep_refusal_logs().await?;
        }
        collector
            .forget(
                workspace,
                Some(options.keep.map_or(workspace.project.settings.keep(), NonZeroUsize::get)),
            )
            .await?;
        collector.add(workspace.backend.snapshots.collect(options.dry_run).await?);
    }
    collector.downloads(IDLE, u64::MAX).await?;

    if let Some(cap) = options.max_size {
        let excess = collector.left(before).await?.saturating_sub(cap);
        collector.downloads(FRESH, excess).await?;
        for workspace in workspaces {
            if collector.left(before).await? > cap {
                collector.add(workspace.backend.snapshots.drop_caches(options.dry_run).await?);
            }
        }
        for workspace in workspaces {
            if collector.left(before).await? > cap {
                collector.forget(workspace, None).await?;
            }
        }
    }
    let left = collector.left(before).await?;
    if options.max_size.is_some_and(|cap| left > cap) && !options.dry_run {
        let locked = match collector.locked_bytes().await? {
            0 => String::new(),
            bytes => format!("; {} are downloads that a lock names", HumanBytes(bytes)),
        };
        workspaces[0].ui().warn(format!(
            "{} stay, since they are published, in use, or another project's{locked}",
            HumanBytes(left)
        ));
    }
    // Forgotten builds show only in the first figure, and what lies outside the home only in the second.
    let bytes = before.saturating_sub(left).max(collector.listed());
    Ok(GcReport { builds: collector.builds, freed: collector.freed, bytes, bytes_left: left })
}

struct Collector<'a> {
    /// The project on the chosen backend, and for `--max-size` in each other store of the home.
    workspaces: &'a [Workspace],
    dry_run: bool,
    freed: Vec<Freed>,
    /// As NAME@BUILD. Their space is counted with their layers, which a dry run cannot foresee.
    builds: Vec<String>,
    /// The downloads that a lock names, once that has mattered.
    locked: Option<BTreeSet<Digest>>,
}

impl Collector<'_> {
    async fn usage(&self) -> Result<u64> {
        let folders = self
            .downloaded()?
            .into_iter()
            .chain(Home::BOOKKEEPING.map(|name| self.workspaces[0].home().path(name)));
        let mut bytes = folders.map(|path| bytes_below(&path)).sum::<Result<u64>>()?;
        for (index, workspace) in self.workspaces.iter().enumerate() {
            // A backend's store serves every architecture.
            if self.workspaces[..index].iter().all(|counted| counted.backend.kind != workspace.backend.kind) {
                bytes += workspace.backend.snapshots.usage().await?;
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

    async fn is_locked(&mut self, download: &Path) -> Result<bool> {
        if self.locked.is_none() {
            let (workspace, cached) = (&self.workspaces[0], self.downloaded()?);
            let locked = workspace.locked_among(cached.iter().filter_map(|path| hash_of(path)).collect());
            self.locked = Some(workspace.interrupt().guard(locked).await?);
        }
        Ok(hash_of(download)
            .zip(self.locked.as_ref())
            .is_some_and(|(sha256, locked)| locked.contains(&sha256)))
    }

    async fn locked_bytes(&mut self) -> Result<u64> {
        let mut bytes = 0;
        for path in self.downloaded()? {
            if self.is_locked(&path).await? {
                bytes += bytes_below(&path)?;
            }
        }
        Ok(bytes)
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
            let record = workspace.own_record(name).await?;
            let spare = record.builds.iter().filter(|receipt| !receipt.rejected && !record.is_named(receipt));
            let mut unwanted = keep.map_or_else(|| spare.collect(), |keep| surplus(&record, keep, None));
            if unwanted.is_empty() {
                continue;
            }
            workspace.refuse_foreign_name(&record)?;
            if !self.dry_run {
                for receipt in &unwanted {
                    workspace.backend.catalog.forget(receipt).await?;
                }
                // A backend spares a build that another runner has just taken up.
                let left = workspace.own_record(name).await?;
                unwanted.retain(|receipt| left.build(&receipt.build).is_none());
                unwanted.iter().try_for_each(|receipt| workspace.journal(name).remove(&receipt.build))?;
            }
            for build in unwanted.iter().map(|receipt| format!("{name}@{}", receipt.build)) {
                self.builds.extend((!self.builds.contains(&build)).then_some(build));
            }
        }
        Ok(())
    }

    /// Removes downloads that have been idle for `idle`, the longest idle first, until `wanted` bytes are free. It
    /// spares those that a lock names.
    async fn downloads(&mut self, idle: Duration, wanted: u64) -> Result<()> {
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
            if bytes < wanted
                && !self.is_locked(&path).await?
                && File::open(&path).is_ok_and(|file| file.try_lock().is_ok())
            {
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

/// `None` for a download that is not whole.
fn hash_of(download: &Path) -> Option<Digest> {
    download.file_name()?.to_str()?.parse().ok()
}
