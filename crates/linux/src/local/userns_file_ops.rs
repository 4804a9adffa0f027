//! Work on guests' files from outside. An ordinary user can reach those only from a user namespace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use tmpl_agent::files::{Sender, Side, read_tree, unpack};
use tmpl_backend::InputFolders;
use tmpl_backend::secret::{Leak, Secrets};
use tmpl_base::error::{Context, Result};
use tmpl_base::fs::{bytes_below, deep, if_present};
use tmpl_base::wait::LONGEST_WORK;
use walkdir::os::unix::FileTypeExt;

use super::helper::Helper;
use super::id_mapping::Identity;
use super::protocol::Role;
use crate::store::{LayerChecksum, checksum_of};

pub async fn remove_tree(identity: &Identity, path: &Path) -> Result<()> {
    // overlayfs leaves this folder with no permissions. If opening it fails, the helper gets it anyway.
    _ = fs::set_permissions(path.join("work/work"), Permissions::from_mode(0o700));
    match remove_here(path) {
        Err(_) if identity.map.is_some() => delegate(identity, &Role::Remove(path.to_owned())).await,
        done => done,
    }
}

pub async fn copy_tree(identity: &Identity, from: &Path, to: &Path) -> Result<()> {
    delegate(identity, &Role::Copy(from.to_owned(), to.to_owned())).await
}

pub async fn measure(identity: &Identity, path: &Path) -> Result<u64> {
    match bytes_below(path) {
        Err(_) if identity.map.is_some() => delegate(identity, &Role::Measure(path.to_owned())).await,
        done => done,
    }
}

pub async fn checksum(identity: &Identity, path: &Path, read: bool) -> Result<LayerChecksum> {
    match checksum_of(path, |_| true, read) {
        Err(_) if identity.map.is_some() => {
            delegate(identity, &Role::LayerChecksum(path.to_owned(), read)).await
        }
        done => done,
    }
}

/// Fails if a file below `path` holds one of the secrets.
pub async fn refuse_secrets(identity: &Identity, path: &Path, secrets: &Secrets) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let found: Option<Leak> = delegate(identity, &Role::Seek(path.to_owned(), secrets.clone())).await?;
    found.map_or(Ok(()), |leak| Err(leak.into()))
}

/// Fails if a link below `path` leads to a step's inputs.
pub async fn refuse_links(identity: &Identity, path: &Path, inputs: &InputFolders) -> Result<()> {
    match links_here(path, inputs) {
        Err(_) if identity.map.is_some() => {
            delegate(identity, &Role::Links(path.to_owned(), inputs.clone())).await
        }
        searched => searched?,
    }
}

pub fn links_here(layer: &Path, inputs: &InputFolders) -> Result<Result<()>> {
    inputs.search(layer, Path::new("/"), |_| false)
}

async fn delegate<T: DeserializeOwned>(identity: &Identity, role: &Role) -> Result<T> {
    let helper = Helper::start(0, identity.map.as_ref())?;
    Ok(helper.channel.ask_within(LONGEST_WORK, role, &[]).await?.0)
}

pub fn remove_here(path: &Path) -> Result<()> {
    // The first way holds a descriptor for each level, and so may run out.
    let removed = if_present(fs::remove_dir_all(path)).map(drop);
    removed
        .or_else(|_| deep::flatten(path).and_then(|()| fs::remove_dir_all(path)))
        .context(|| format!("cannot remove {}", path.display()))
}

/// Keeps owners, modes, times and links.
pub fn copy_here(from: &Path, to: &Path) -> Result<()> {
    let (reader, writer) = std::io::pipe().context(|| format!("cannot copy {}", from.display()))?;
    std::thread::scope(|scope| {
        // Its failure reaches the reader.
        scope.spawn(|| Sender::send(writer, |out| read_tree(from, Side::Host, out)));
        Ok(unpack::unpack(reader, to).map(drop)?)
    })
}

pub fn seek_here(layer: &Path, secrets: &Secrets) -> Result<Option<Leak>> {
    let search = secrets.search();
    for entry in deep::walk(layer).min_depth(1) {
        let entry = entry.map_err(|error| deep::failure(layer, error))?;
        let inside = Path::new("/").join(entry.path().strip_prefix(layer).unwrap_or(entry.path()));
        // A whiteout has the name of what the step removed.
        if !entry.file_type().is_char_device()
            && let Some(leak) = search
                .on_disk(entry.path(), &inside)
                .map_err(|error| deep::failure_at(layer, entry.path(), error))?
        {
            return Ok(Some(leak));
        }
    }
    Ok(None)
}
