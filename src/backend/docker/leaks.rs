//! Searches what a step wrote for its secrets, before any of it becomes an image.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bollard::models::ChangeType;
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::machine::Container;
use crate::error::{Context, Result};
use crate::secret::Secrets;

impl Container {
    pub(super) async fn refuse_secrets(&self, secrets: &Secrets) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        // Nothing may write after the search. The init survives this.
        self.shell("kill -KILL -1; :", &[]).await?;
        let engine = &self.site.engine;
        let changes = engine.patient().container_changes(&self.name).await;
        let changes = changes.map_err(engine.cannot("list what the step changed"))?.into_iter().flatten();
        let written = changes.filter(|change| change.kind != ChangeType::_2);
        let written: HashSet<_> = written.map(|change| PathBuf::from(change.path)).collect();

        // The API has no way to read a layer alone, and a call for each file would be slower than this.
        let disk = engine.patient().export_container(&self.name).map_err(io::Error::other).boxed();
        let (disk, secrets) = (SyncIoBridge::new(StreamReader::new(disk)), secrets.clone());
        let doing = || "cannot search the layer for secrets";
        let found = tokio::task::spawn_blocking(move || seek(disk, &written, &secrets)).await;
        found
            .context(doing)?
            .context(doing)?
            .map_or(Ok(()), |(name, place)| Err(Secrets::leak(&name, &place)))
    }
}

fn seek(
    disk: impl Read,
    written: &HashSet<PathBuf>,
    secrets: &Secrets,
) -> io::Result<Option<(String, String)>> {
    for entry in tar::Archive::new(disk).entries()? {
        let entry = entry?;
        let path = Path::new("/").join(entry.path()?);
        // The list of changes is JSON, which garbles a name that is not UTF-8.
        if !written.contains(&path) && path.to_str().is_some() {
            continue;
        }
        if let Some(name) = secrets.find_in(path.as_os_str().as_bytes())? {
            return Ok(Some((name.to_owned(), "a file's name".to_owned())));
        }
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        if let Some(name) = secrets.find_in(target.as_slice().chain(entry))? {
            return Ok(Some((name.to_owned(), path.display().to_string())));
        }
    }
    Ok(None)
}
