//! Runs a job under a machine's watch, and hands it the project files that it turns out to need.

use std::fs::File;
use std::io;
use std::path::Path;
use std::pin::pin;

use futures_util::future::{Either, select};
use tmpl_backend::machine_abilities::{WatchEvent, Watching};
use tmpl_backend::{Machine, WatchMethod};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Context, Error, Result, with_cleanup};
use tmpl_model::plan::Job;
use tmpl_model::reads::{Observer, View};

use crate::Run;
use crate::job::PreparedJob;

impl Run<'_> {
    /// `work` runs the job, whose files have the time `shipped`. What it read is left in `prepared`, even if it fails.
    pub(super) async fn watching<T>(
        &self,
        machine: &dyn Machine,
        prepared: &PreparedJob<'_>,
        shipped: u64,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (job, tree) = (prepared.job, &*self.workspace.tree);
        // A fork that was already running has no watch, and its checks get only their inputs.
        let Some(watch) = machine.abilities().watch.filter(|_| job.is_watched()) else { return work.await };
        let view = if prepared.is_audit { View::whole(tree, job) } else { View::new(tree, job) };
        let mut observer = Observer::new(view?);
        let watching = watch.watch(&job.mount, shipped).await?.map_err(|what| self.unfit(prepared, &what))?;
        let ended = match select(pin!(work), pin!(self.serve(&*watching, &mut observer, prepared))).await {
            Either::Left((ended, _)) => Ok(ended),
            Either::Right((Ok(()), work)) => Err(work.await),
            Either::Right((Err(error), _)) => Err(Err(error)),
        };
        let ended = match ended {
            Ok(by_itself) => with_cleanup(by_itself, watching.end().await),
            Err(given_up) => given_up,
        };
        let reads = observer.finish().map(|reads| drop(prepared.reads.replace(Some(reads))));
        tree.rest();
        // A file that cannot be read has ended the job with the same error.
        ended.and_then(|value| reads.map(|()| value))
    }

    /// Returns once the machine has ended, which the job's own end then explains.
    async fn serve(
        &self,
        watching: &dyn Watching,
        observer: &mut Observer<'_>,
        prepared: &PreparedJob<'_>,
    ) -> Result<()> {
        loop {
            let question = match watching.next().await? {
                WatchEvent::Question(question) => question,
                WatchEvent::Unfit(what) => return Err(self.unfit(prepared, &what)),
                WatchEvent::Ended => return Ok(()),
            };
            // A program may try a secret as a file's name, and that name must reach no lock or layer.
            let is_secret = prepared.secrets.overlaps(question.path.as_str());
            let (answer, content) = match is_secret && observer.view().entry(&question.path)?.is_none() {
                true => Default::default(),
                false => observer.answer(&question)?,
            };
            let Some(content) = content else {
                watching.reply(&answer, &mut io::empty())?;
                continue;
            };
            let path = &question.path;
            if self.options.locked && !prepared.is_audit && !observer.view().is_given(path) {
                return Err(self.not_in_lock(prepared.kind, prepared.job, [format!("looks for `{path}`")]));
            }
            self.frozen_inputs.copy_file(self.workspace, path, &content)?;
            let mut bytes = self.frozen_inputs.open(&content).context(|| format!("cannot read `{path}`"))?;
            watching.reply(&answer, &mut bytes)?;
        }
    }

    pub(super) fn watch_method(&self, step: &Job) -> WatchMethod {
        // A mount would cover such a cache, and take with it what a failed step leaves among its inputs.
        let covers_cache = step.caches.iter().any(|cache| {
            Path::new(&cache.path).starts_with(&step.mount) || Path::new(&step.mount).starts_with(&cache.path)
        });
        let was_unfit = || self.workspace.home().path(self.unfit_mark(step)).exists();
        if covers_cache || self.options.keep_failed || was_unfit() {
            WatchMethod::Calls
        } else {
            WatchMethod::Mount
        }
    }

    /// Remembers it, so that a step is started in vain only once.
    fn unfit(&self, prepared: &PreparedJob, what: &str) -> Error {
        let (home, job) = (self.workspace.home(), prepared.job);
        let mark = home.path(self.unfit_mark(job));
        let marked = home
            .folder("traces")
            .and_then(|_| File::create(&mark).context(|| format!("cannot write {}", mark.display())));
        prepared.was_unfit.set(marked.is_ok());
        marked
            .err()
            .unwrap_or_else(|| Error::failed(format!("step `{}` of {} {what}", job.name(), self.plan.name)))
    }

    fn unfit_mark(&self, step: &Job) -> String {
        format!(
            "traces/calls-{}",
            Digest::of_fields([&self.workspace.project.name, &step.template, step.name()]).short()
        )
    }
}
