//! What all of a run's apt pins share: the mirrors, what is known of them, and the scanned indexes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::home::Home;
use tmpl_base::ui::Ui;
use tokio::sync::OnceCell;

use super::Mirrors;
use super::index::Index;
use super::release::Release;
use crate::net::{Downloads, FetchError, shown};

#[derive(Clone)]
pub struct Archives {
    pub(super) downloads: Downloads,
    /// For the snapshot archive, which limits its clients and is the last resort.
    pub(super) snapshots: Downloads,
    pub(super) mirrors: Mirrors,
    pub(super) home: Home,
    pub(super) ui: Ui,
    /// Servers that took no connection, with the reason and how long it took to find that out.
    down: Arc<Mutex<HashMap<String, (String, Duration)>>>,
    indexes: Arc<Mutex<HashMap<Digest, IndexCell>>>,
}

type IndexCell = Arc<OnceCell<Arc<Index>>>;

/// The servers that were asked for a file, and what each said.
#[derive(Default)]
pub(super) struct Attempts(Vec<(String, FetchError)>);

impl Archives {
    pub fn new(downloads: Downloads, mirrors: Mirrors, home: &Home, ui: &Ui) -> Self {
        let (home, ui, snapshots) = (home.clone(), ui.clone(), downloads.patient());
        Self { downloads, snapshots, mirrors, home, ui, down: Arc::default(), indexes: Arc::default() }
    }

    pub(super) fn index_cell(&self, sha256: Digest) -> IndexCell {
        locked(&self.indexes).entry(sha256).or_default().clone()
    }

    /// Gives the servers that were down a new chance, except those that are slow to fail.
    pub(super) fn forgive(&self) {
        locked(&self.down).retain(|_, (_, waited)| *waited > Duration::from_secs(10));
    }

    /// Awaits `request` to `server` unless that is known to be down. A fault goes to `attempts`.
    pub(super) async fn ask<T>(
        &self,
        server: &str,
        attempts: &mut Attempts,
        request: impl Future<Output = Result<T, FetchError>>,
    ) -> Result<Option<T>> {
        let origin =
            reqwest::Url::parse(server).map_or(String::new(), |url| url.origin().ascii_serialization());
        let known = locked(&self.down).get(&origin).cloned();
        let started = Instant::now();
        let outcome = match known {
            Some((why, _)) => Err(FetchError::Unreachable(why)),
            None => request.await,
        };
        match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(FetchError::Local(error)) => return Err(error),
            Err(fault) => {
                let why = match &fault {
                    FetchError::Unreachable(why) => Some(why.clone()),
                    FetchError::Stalled(_) => Some(fault.to_string()),
                    _ => None,
                };
                if let Some(why) = why {
                    locked(&self.down).entry(origin).or_insert((why, started.elapsed()));
                }
                attempts.add(server, fault);
            }
        }
        Ok(None)
    }

    /// The suite's index as `server` has it now. Its signature is not checked here.
    pub(super) async fn read_release(
        downloads: &Downloads,
        server: &str,
        suite: &str,
    ) -> Result<Release, FetchError> {
        let url = address(server, &format!("dists/{suite}/InRelease"));
        let bytes = downloads.read(&url, Release::MAX_SIZE).await?;
        Release::parse(bytes).map_err(|why| FetchError::Refused(why.into()))
    }

    pub(super) async fn keep_release(&self, release: &Release) -> Result<()> {
        let bytes = release.bytes.clone();
        let write = move |file: &mut std::fs::File| std::io::Write::write_all(file, &bytes);
        self.downloads.derive("InRelease", release.sha256(), write).await.map(drop)
    }

    /// `error`, with what each server said.
    pub(super) fn explain(&self, error: Error, attempts: &Attempts) -> Error {
        let error = attempts
            .0
            .iter()
            .fold(error, |error, (server, fault)| error.detail(format!("{server}: {fault}")));
        // These have a next move of their own, which the caller's advice on mirrors would hide.
        let hint = attempts.0.iter().find_map(|(_, fault)| match fault {
            FetchError::Busy(_) => {
                Some("the snapshot archive is busy: try again later, and what was fetched is kept")
            }
            FetchError::Untrusted(_)
            | FetchError::Status { status: StatusCode::PROXY_AUTHENTICATION_REQUIRED, .. } => {
                Some(fault.hint())
            }
            _ => None,
        });
        let error = hint.into_iter().fold(error, Error::hint);
        if self.mirrors.allow_snapshots() {
            error
        } else {
            error.detail("the snapshot archive was not asked, because TMPL_APT_SNAPSHOT is off")
        }
    }

    /// Tells of the servers that were passed over for more than lacking the file.
    pub(super) fn warn_of(&self, attempts: &Attempts, name: &str) {
        for (server, fault) in &attempts.0 {
            match fault {
                _ if fault.is_absent() => {}
                FetchError::Moved => {}
                FetchError::Mismatch(_) | FetchError::TooLong => {
                    self.ui.warn(format!("passed over {name} at {server}: {fault}"))
                }
                _ => self.ui.warn(format!("passed over the apt mirror {server}: {fault}")),
            }
        }
    }
}

impl Attempts {
    /// Keeps the last word of each server.
    pub fn add(&mut self, server: &str, fault: FetchError) {
        let server = shown(server);
        self.0.retain(|(asked, _)| *asked != server);
        self.0.push((server, fault));
    }

    pub fn into_last(mut self) -> Option<FetchError> {
        self.0.pop().map(|(_, fault)| fault)
    }
}

/// Escaped as apt does it, since mirrors on S3 read a plain `+` as a space.
pub(super) fn address(server: &str, path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let path = utf8_percent_encode(path, ESCAPED).to_string().replace("%2B", "%2b").replace("%7E", "%7e");
    format!("{server}/{path}")
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
