//! Where the agent's program goes in a Docker or QEMU fork that began without one.
//!
//! tmpl runs it with privileges, so a confined root, who owns most files, must not be able to swap it. It is in a
//! folder right below a mount point, which cannot be renamed, and all three belong to an id that nobody has.
//! The guest could imitate all that beforehand, so only a note on the host says that it has been done.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use tmpl_backend::agent_client::silent;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::random::random_id;
use tmpl_model::guest::INTERNAL_TIMEOUT;

pub const OWNER: u64 = 65533;
pub const NAME: &str = "tmpl-agent";
/// In the fork's folder on the host.
const NOTE: &str = "agent";

/// Returns the program's path in the guest. The first time, `install` is given the name of the folder to make in `parent`.
pub async fn once(
    fork: &Path,
    parent: &str,
    install: impl AsyncFnOnce(&str) -> Result<()>,
) -> Result<String> {
    let path = fork.join(NOTE);
    let doing = || format!("cannot use {}", path.display());
    let find_or_install = async {
        let mut note = File::options().create(true).read(true).append(true).open(&path).context(doing)?;
        // Another connection of this process may have the lock, so this must not block.
        while let Err(error) = note.try_lock() {
            match error {
                TryLockError::WouldBlock => tokio::time::sleep(Duration::from_millis(10)).await,
                TryLockError::Error(error) => return Err(error).context(doing),
            }
        }
        let mut folder = io::read_to_string(&note).context(doing)?;
        if folder.is_empty() {
            folder = format!(".tmpl-{}", random_id(12)?);
            install(&folder).await?;
            note.write_all(folder.as_bytes()).context(doing)?;
        }
        Ok(format!("{parent}/{folder}/{NAME}"))
    };
    within(INTERNAL_TIMEOUT, find_or_install, silent).await
}

pub fn refusal(cause: Error) -> Error {
    Error::failed("an earlier tmpl started this fork, and today's agent cannot run in it")
        .detail(cause.to_string())
        .hint("use it with that tmpl, or remove it and start another")
}
