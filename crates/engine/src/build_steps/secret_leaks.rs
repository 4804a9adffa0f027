//! What is done around a step that has secrets, so that no other step or machine comes by them.
//! A backend searches each layer itself, as it keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};

use tmpl_archive::Reader;
use tmpl_backend::secret::{PreexistingMatches, Secrets};
use tmpl_backend::{Checkpoints, Command, Machine};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};
use tmpl_fetch::oci::blob::in_background;
use tmpl_model::guest::secrets::{CACHES, REPORT};
use tmpl_model::guest::{self, INTERNAL_TIMEOUT};
use tmpl_model::plan::Job;

use crate::Run;
use crate::failure_message::{self, with_output};
use crate::job::PreparedJob;

const REPORT_FILE: &str = "/tmp/.tmpl-report";

impl Run<'_> {
    /// Whether one machine runs all steps. It then has no layer for each, and its caches end with it.
    pub(crate) fn shares_machine(&self) -> bool {
        self.workspace.backend.capabilities.checkpoints == Checkpoints::EndOnly
    }

    /// Before the step: where the guest has its short secrets already, as words that mean something else.
    pub(super) async fn old_text(
        &self,
        machine: &dyn Machine,
        secrets: &Secrets,
    ) -> Result<PreexistingMatches> {
        let words: Vec<_> = secrets.short().flat_map(str::lines).filter(|word| !word.is_empty()).collect();
        if secrets.is_empty() || (words.is_empty() && !self.shares_machine()) {
            return Ok(PreexistingMatches::default());
        }
        let given = (!words.is_empty()).then(|| ("WORDS".to_owned(), words.join("\n")));
        let (given, secrets) = (BTreeMap::from_iter(given).into(), secrets.clone());
        self.report(machine, vec!["before"], given, move |lines| {
            let mut old = PreexistingMatches::default();
            old.add_lines(&secrets, BufReader::new(lines)).map(|()| old)
        })
        .await
    }

    /// After the step: adds the packages that it installed.
    pub(super) async fn with_installed(
        &self,
        machine: &dyn Machine,
        secrets: &Secrets,
        mut old: PreexistingMatches,
    ) -> Result<PreexistingMatches> {
        if secrets.short().next().is_none() {
            return Ok(old);
        }
        let add = move |paths: &mut dyn Read| old.add_installed(BufReader::new(paths)).map(|()| old);
        self.report(machine, vec!["installed"], Secrets::default(), add).await
    }

    /// On a machine that runs all steps, refuses one that left a secret before the next can read it.
    pub(super) async fn refuse_leaks(
        &self,
        machine: &dyn Machine,
        job: &Job,
        secrets: Secrets,
    ) -> Result<()> {
        if secrets.is_empty() || !self.shares_machine() {
            return Ok(());
        }
        let words = ["changes"].into_iter().chain(job.caches.iter().map(|cache| cache.path.as_str()));
        let search = move |packed: &mut dyn Read| {
            let mut unpacked = flate2::read::GzDecoder::new(packed);
            secrets.search().in_tar(&mut unpacked, "/", |_| true)
        };
        let found = self.report(machine, words.collect(), Secrets::default(), search).await;
        found
            .and_then(|leak| leak.map_or(Ok(()), |leak| Err(leak.into())))
            .map_err(|it| failure_message::placed(it, job))
    }

    /// Does a step's `work`, and sees to it that its caches keep none of its secrets. Only steps with the
    /// same secrets have these caches, but a later run may give those other values.
    pub(crate) async fn guarding_caches<T>(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let paths: BTreeSet<_> = prepared.job.caches.iter().map(|cache| cache.path.as_str()).collect();
        if paths.is_empty() || prepared.secrets.is_empty() || self.shares_machine() {
            return work.await;
        }
        let (workspace, mut locks) = (self.workspace, Vec::new());
        let ids: BTreeSet<_> = prepared.job.caches.iter().map(|cache| cache.id(&cache.key)).collect();
        for id in ids {
            locks.push(
                workspace
                    .lock(&format!("{}+secrets+{id}", workspace.context.project), "the same cache")
                    .await?,
            );
        }
        let tend = async |action: &str, paths: &BTreeSet<&str>| {
            machine.run_internal(CACHES.argv([action].iter().chain(paths).copied())).await.map(drop)
        };
        workspace.interrupt().guard(tend("open", &paths)).await?;
        let done = work.await;
        if done.as_ref().is_err_and(|error| error.kind() == Kind::Interrupted) {
            return done;
        }
        let close = async {
            for &path in &paths {
                let (tar, folder, secrets) =
                    (self.fetch(machine, path).await?, path.to_owned(), prepared.secrets.clone());
                let search = move || secrets.search().in_tar(BufReader::new(tar), &folder, |_| true);
                let found = in_background(|| search().context(|| "cannot search a cache for secrets"));
                if let Some(leak) = found.await? {
                    tend("empty", &[path].into()).await?;
                    workspace.ui().warn(format!(
                        "the step left the secret {} in {}, so the cache {path} was emptied",
                        leak.name, leak.place
                    ));
                }
            }
            tend("close", &paths).await
        };
        with_cleanup(done, workspace.interrupt().guard(close).await)
    }

    /// Runs `report.sh`, and hands what it wrote to `read` on another thread.
    async fn report<T: Send + 'static>(
        &self,
        machine: &dyn Machine,
        words: Vec<&str>,
        secrets: Secrets,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let doing = || "cannot search the guest for secrets";
        let command = Command {
            argv: REPORT.argv([REPORT_FILE].into_iter().chain(words)),
            env: guest::plain_env(),
            secrets,
            timeout: Some(INTERNAL_TIMEOUT * machine.slowdown()),
            ..Command::default()
        };
        let work = async {
            let (exit, said) = machine.capture(&command).await?;
            if !exit.passed() {
                return Err(with_output(Error::failed(doing()), &said));
            }
            let mut tar = Reader::new(BufReader::new(self.fetch(machine, REPORT_FILE).await?));
            machine.run_internal(["rm", REPORT_FILE].map(String::from).into()).await?;
            in_background(move || {
                let entry =
                    tar.next_entry().and_then(|entry| entry.ok_or(io::ErrorKind::UnexpectedEof.into()));
                entry.and_then(|entry| read(&mut entry.filled(&mut tar))).context(doing)
            })
            .await
        };
        self.workspace.interrupt().guard(work).await
    }

    /// A rewound tar of a guest's file or folder.
    async fn fetch(&self, machine: &dyn Machine, path: &str) -> Result<File> {
        let (mut tar, doing) = (self.workspace.home().spool()?, || format!("cannot read the guest's {path}"));
        machine.get(path, tar.try_clone().context(doing)?, u64::MAX).await?;
        tar.rewind().context(doing).map(|()| tar)
    }
}

/// A failure may quote an address that the step asked for, with a token in its path.
pub(super) fn masked(error: Error, secrets: &Secrets) -> Error {
    if secrets.is_empty() || error.kind() != Kind::Failed {
        return error;
    }
    let report = error.report();
    let bare =
        if error.is_verdict() { Error::verdict(&report.message) } else { Error::failed(&report.message) };
    let bare = report.place.iter().fold(bare, Error::at);
    let detailed = report.details.iter().map(|line| secrets.mask(line)).fold(bare, Error::detail);
    report.hints.iter().map(|line| secrets.mask(line)).fold(detailed, Error::hint)
}
