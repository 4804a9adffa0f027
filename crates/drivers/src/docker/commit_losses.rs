//! Looks at a step's result before the daemon commits it. A commit drops ACLs and most extended attributes, fills
//! holes, takes a name with `.wh.` for a removal, and shows again what a socket replaced. On most storage drivers it
//! also misses a change that leaves a file's size and time as they were. Each of these is amended or refused.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bollard::models::FilesystemChange;
use jiff::Timestamp;
use tmpl_agent::container_protocol::Request;
use tmpl_archive::{Entry, Kind, shown};
use tmpl_backend::SaveOptions;
use tmpl_base::error::{Context, Error, Result};
use tmpl_fetch::oci::layer::{WHITEOUT, split};

use super::changed_files::Change;
use super::etc_files;
use super::layer_fixup::Amendments;
use super::machine::Container;
use crate::docker::sparse_files::refuse_holes;

/// What Docker puts in every container and in no layer, beside the files that it lends.
const DOCKERS_OWN: [&[u8]; 2] = [b".dockerenv", b"etc/mtab"];

impl Container {
    /// Ends the step's processes. Returns what its commit will need, if anything.
    pub(super) async fn review(&self, how: &SaveOptions<'_>) -> Result<Option<Amendments>> {
        let engine = &self.daemon.engine;
        let found = engine.api.inspect_container(&self.name, None).await;
        let found = found.map_err(engine.cannot("inspect a container"))?;
        // By the daemon's clock, which the guest's files go by too.
        let since: Timestamp = found
            .created
            .as_deref()
            .unwrap_or_default()
            .parse()
            .context(|| "cannot tell the container's age")?;
        let finish = Request::Finish { has_network: self.isolation.network != "none" };
        how.refuse_changed_resolver(self.order(&finish).await?)?;
        let changes = self.watched(self.survey(since)).await?;
        let entries = || changes.iter().map(|change| &change.entry);

        for entry in entries() {
            refuse_unkept(entry)?;
            if let Kind::Symlink(target) = &entry.kind {
                how.inputs.refuse_link(&in_guest(&entry.name), Path::new(OsStr::from_bytes(target)))?;
            }
        }
        // A file system that compresses has fewer blocks than bytes too, but seldom ten times.
        let sparse = changes.iter().filter(|change| change.allocated < change.entry.size() / 10);
        refuse_holes(&Vec::from_iter(
            sparse.map(|it| (it.entry.size() - it.allocated, it.entry.name.clone())),
        ))?;
        self.refuse_secrets(how.secrets, entries()).await?;

        let missed = self.missed(&changes, since).await?;
        let is_lost = |entry: &Entry| {
            etc_files::original_of(&entry.name).is_some()
                || entry.xattrs.iter().any(|(name, _)| name != "security.capability")
        };
        let resurrected = self.resurrected(found, &changes).await?;
        if missed.is_empty() && resurrected.is_none() && !entries().any(is_lost) {
            return Ok(None);
        }
        // Now the daemon sees them, and the amendment gives them their own times back.
        let files = missed.into_iter().filter(|entry| !matches!(entry.kind, Kind::Folder));
        // So many names of any length fit in a request.
        for names in Vec::from_iter(files.map(|file| file.name.clone())).chunks(500) {
            self.order::<()>(&Request::Touch(names.to_vec())).await?;
        }
        let changed = changes.into_iter().map(|change| (change.entry.name.clone(), change.entry)).collect();
        Ok(Some(Amendments { changed, resurrected }))
    }

    /// What a daemon that compares sizes and times will take for unchanged.
    async fn missed<'a>(&self, changes: &'a [Change], since: Timestamp) -> Result<Vec<&'a Entry>> {
        let status = &self.daemon.engine.facts().await?.info.driver_status;
        if status.iter().flatten().any(|pair| *pair == ["Native Overlay Diff", "true"]) {
            return Ok(Vec::new());
        }
        let parents: HashSet<_> = changes.iter().map(|change| split(&change.entry.name).0).collect();
        let may_be_missed = |Change { entry, ctime, .. }: &&Change| {
            let is_old = match entry.kind {
                Kind::Folder => entry.mtime < since,
                // A layer keeps whole seconds.
                _ => entry.mtime.as_second() <= since.as_second(),
            };
            let is_dockers =
                DOCKERS_OWN.contains(&&entry.name[..]) || etc_files::copy_of(&entry.name).is_some();
            (is_old || entry.mtime > *ctime) && !is_dockers && !parents.contains(&entry.name[..])
        };
        let mut missed: Vec<_> = changes.iter().filter(may_be_missed).map(|change| &change.entry).collect();
        if !missed.is_empty() {
            let seen = self.changes_by_daemon().await?.into_iter();
            let seen: HashSet<_> = seen.map(|change| PathBuf::from(change.path)).collect();
            missed.retain(|entry| !seen.contains(&in_guest(&entry.name)));
        }
        Ok(missed)
    }

    pub(super) async fn changes_by_daemon(&self) -> Result<Vec<FilesystemChange>> {
        let engine = &self.daemon.engine;
        let listed = engine.patient().container_changes(&self.name).await;
        Ok(listed.map_err(engine.cannot("list what the step changed"))?.unwrap_or_default())
    }
}

pub fn in_guest(name: &[u8]) -> PathBuf {
    Path::new("/").join(OsStr::from_bytes(name))
}

/// Refuses what not even a layer that is loaded can have.
pub fn refuse_unkept(entry: &Entry) -> Result<()> {
    let (why, remedy) = if split(&entry.name).1.starts_with(WHITEOUT) {
        ("in a layer, a name that begins with `.wh.` removes a file", "give it another name, or remove it")
    } else if entry.mtime < Timestamp::UNIX_EPOCH {
        ("its time is before 1970", "`touch` it")
    } else {
        return Ok(());
    };
    Err(Error::failed(format!("Docker cannot keep /{}: {why}", shown(&entry.name)))
        .hint(format!("{remedy} where it is made")))
}
