//! Where a fork's refusals are kept. A detached fork's log is a file in the home, which its server holds locked.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::{if_present, names_in, remove_if_present};
use tmpl_fetch::allowlist::{Refusal, read_refusals};

use crate::Workspace;

const EXTENSION: &str = ".jsonl";
/// A command may end before its last attempt has reached the host, since the guest's kernel accepts that at once.
const IN_FLIGHT: Duration = Duration::from_millis(30);
const SERVER_END_TIMEOUT: Duration = Duration::from_secs(30);

/// What is refused from the moment that this is made.
pub struct RefusalLog {
    file: File,
    offset: u64,
}

impl RefusalLog {
    pub(crate) fn of(file: &File) -> Result<Self> {
        let open = || Ok(Self { file: file.try_clone()?, offset: file.metadata()?.len() });
        open().map_err(unreadable)
    }

    /// From the log's start instead.
    pub(crate) fn rewound(self) -> Self {
        Self { offset: 0, ..self }
    }

    /// Each once.
    pub async fn read(&self) -> Result<Vec<Refusal>> {
        tokio::time::sleep(IN_FLIGHT).await;
        read_refusals(&self.file, self.offset).map_err(unreadable)
    }

    fn has_server(&self) -> Result<bool> {
        match self.file.try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(unreadable(error)),
        }
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::failed(format!("cannot read what the fork was refused: {error}"))
}

impl Workspace {
    fn refusals_folder(&self) -> String {
        format!("refusals/{}+{}", self.project.name, self.backend.kind)
    }

    pub fn refusal_log_path(&self, id: &str) -> PathBuf {
        self.home().path(self.refusals_folder()).join(format!("{id}{EXTENSION}"))
    }

    pub(super) fn create_refusal_log(&self, id: &str) -> Result<File> {
        let path = self.home().folder(self.refusals_folder()).map(|_| self.refusal_log_path(id))?;
        let created = File::options().append(true).create_new(true).open(&path);
        created
            .and_then(|file| file.lock().map(|()| file))
            .context(|| format!("cannot make {}", path.display()))
    }

    pub(crate) fn open_refusal_log(&self, id: &str) -> Result<Option<RefusalLog>> {
        let file = if_present(File::open(self.refusal_log_path(id))).map_err(unreadable)?;
        file.as_ref().map(RefusalLog::of).transpose()
    }

    /// For a command in a detached fork. `None` if that was started from another home.
    pub fn follow_refusals(&self, id: &str) -> Result<Option<RefusalLog>> {
        let log = self.open_refusal_log(id)?;
        if log.as_ref().map(RefusalLog::has_server).transpose()? == Some(false) {
            self.ui().warn(
                "this fork has no network, since the process that carried it has ended; start a new fork",
            );
        }
        Ok(log)
    }

    /// For a fork that has ended. Its server notices that by itself.
    pub(crate) async fn await_network_end(&self, id: &str) -> Result<()> {
        let Some(log) = self.open_refusal_log(id)? else { return Ok(()) };
        let ended = async {
            while log.has_server()? {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        };
        let late = |limit| {
            Error::failed(format!(
                "the process that carried the network of fork {id} still runs after {limit}"
            ))
            .hint("if it is stopped, resume it; it ends with the lease at the latest")
        };
        within(SERVER_END_TIMEOUT, ended, late).await?;
        remove_if_present(&self.refusal_log_path(id))
    }

    /// Removes the logs that killed servers have left, once their forks have ended too.
    pub async fn sweep_refusal_logs(&self) -> Result<()> {
        for name in names_in(&self.home().path(self.refusals_folder()))? {
            if let Some(id) = name.strip_suffix(EXTENSION)
                && let Some(log) = self.open_refusal_log(id)?
                && !log.has_server()?
                && self.backend.runtime.fork(id).await?.is_none()
            {
                remove_if_present(&self.refusal_log_path(id))?;
            }
        }
        Ok(())
    }
}
