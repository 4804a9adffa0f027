//! Searches what a step wrote for its secrets, before any of it becomes an image.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt};
use tmpl_archive::Entry;
use tmpl_backend::secret::Secrets;
use tmpl_base::error::{Context, Result};
use tmpl_fetch::oci::blob::in_background;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::commit_losses::in_guest;
use super::machine::Container;

impl Container {
    pub(super) async fn refuse_secrets(
        &self,
        secrets: &Secrets,
        changed: impl Iterator<Item = &Entry>,
    ) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let (engine, mut written) = (&self.daemon.engine, HashSet::new());
        let doing = || "cannot search the layer for secrets";
        for Entry { name, xattrs, .. } in changed {
            let path = in_guest(name);
            // The daemon's archive lacks these.
            if !xattrs.is_empty() {
                let texts: Vec<_> =
                    xattrs.iter().flat_map(|(name, value)| [name.clone().into(), value.clone()]).collect();
                if let Some(leak) =
                    secrets.search().in_entry(&path, b"", &texts, io::empty()).context(doing)?
                {
                    return Err(leak.into());
                }
            }
            written.insert(path);
        }

        // The API has no way to read a layer alone, and a call for each file would be slower than this.
        let disk = engine.patient().export_container(&self.name).map_err(io::Error::other).boxed();
        let (disk, secrets) = (SyncIoBridge::new(StreamReader::new(disk)), secrets.clone());
        let wanted = move |path: &Path| written.contains(path);
        let found = in_background(move || secrets.search().in_tar(disk, "/", wanted).context(doing));
        found.await?.map_or(Ok(()), |leak| Err(leak.into()))
    }
}
