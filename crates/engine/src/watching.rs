//! Runs a job under a machine's watch, and hands it the project files that it turns out to need.

use std::io;
use std::pin::pin;

use futures_util::future::{Either, select};
use tmpl_backend::Machine;
use tmpl_backend::machine_abilities::Watching;
use tmpl_base::error::{Context, Result, with_cleanup};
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
        let watching = watch.watch(&job.mount, shipped).await?;
        let ended = match select(pin!(work), pin!(self.serve(&*watching, &mut observer, prepared))).await {
            Either::Left((ended, _)) => ended,
            Either::Right((Ok(()), work)) => work.await,
            Either::Right((Err(error), _)) => Err(error),
        };
        let reads = observer.finish().map(|reads| drop(prepared.reads.replace(Some(reads))));
        tree.rest();
        with_cleanup(ended, reads)
    }

    /// Returns once the machine has ended, which the job's own end then explains.
    async fn serve(
        &self,
        watching: &dyn Watching,
        observer: &mut Observer<'_>,
        prepared: &PreparedJob<'_>,
    ) -> Result<()> {
        while let Some(question) = watching.question().await? {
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
        Ok(())
    }
}
