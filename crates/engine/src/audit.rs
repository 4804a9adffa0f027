//! `--audit`: runs each script once more under the watch, in a machine that is thrown away, and compares
//! what it reads with its inputs.

use std::collections::BTreeMap;

use tmpl_backend::{Machine, Origin, Purpose, Spec, WatchMethod};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::plan::{Inherited, Job};
use tmpl_model::project::name_from;
use tmpl_model::reads::{JobKind, View};
use tmpl_model::receipt::{BuildId, Receipt, SnapshotId};
use tmpl_trace::tree::Entry;

use crate::job::PreparedJob;
use crate::job_log::Log;
use crate::{Run, Workspace, boot};

impl Workspace {
    pub(super) fn cannot_audit(&self) -> Error {
        let error = Error::usage(format!("{} cannot record what a step opens", self.backend.kind));
        match self.backend.read_sets {
            Some(_) => error.hint("`tmpl doctor` says what this host lacks"),
            None => error.hint("audit with `--backend local`"),
        }
    }
}

impl<'a> Run<'a> {
    /// Returns a line for each file that the step opened but would not be given.
    pub(super) async fn audit_step(
        &self,
        job: &'a Job,
        beneath: &SnapshotId,
        build: &BuildId,
    ) -> Result<Vec<String>> {
        if !job.runs_code() {
            return Ok(Vec::new());
        }
        let spec = self.spec(Purpose::Build).with_network(job.network).with_caches(job.caches.clone());
        let spec = Spec { watch: Some(WatchMethod::Calls), ..spec };
        let machine = self.workspace.backend.runtime.start(Origin::Snapshot(beneath), &spec).await?;
        let missed = self
            .workspace
            .interrupt()
            .guard(self.audit(&*machine, job, JobKind::Step, build, Inherited::default()))
            .await;
        with_cleanup(missed, machine.discard().await)
    }

    pub(super) async fn audit_checks(&self, receipt: &Receipt) -> Result<()> {
        let mut missed = Vec::new();
        for (network, checks) in self.forks().into_iter().filter(|(_, checks)| !checks.is_empty()) {
            let spec = Spec {
                watch: Some(WatchMethod::Calls),
                ..self.spec(Purpose::Check).with_network(network.into())
            };
            let machine =
                self.workspace.backend.runtime.start(Origin::Snapshot(&receipt.snapshot), &spec).await?;
            let work = self.workspace.interrupt().guard(async {
                boot(&*machine, &spec, &receipt.fork).await?;
                for (_, check) in checks {
                    missed.extend(
                        self.audit(&*machine, check, JobKind::Check, &receipt.build, receipt.fork.base())
                            .await?,
                    );
                    self.tidy(&*machine, check).await?;
                }
                Ok(())
            });
            let worked = work.await;
            with_cleanup(worked, machine.discard().await)?;
        }
        self.refuse_missed(&missed)
    }

    pub(super) fn refuse_missed(&self, missed: &[String]) -> Result<()> {
        if missed.is_empty() {
            return Ok(());
        }
        let error = Error::failed(format!("{} reads files that are not among its inputs", self.plan.name));
        Err(missed.iter().fold(error, Error::detail).hint(
            "name each in `inputs` or with `# tmpl: input PATH`, or let a build without `--audit` learn them",
        ))
    }

    async fn audit(
        &self,
        machine: &dyn Machine,
        job: &'a Job,
        kind: JobKind,
        build: &BuildId,
        base: Inherited,
    ) -> Result<Vec<String>> {
        let ui = self.workspace.ui();
        let prepared = PreparedJob { is_audit: true, ..self.prepared(job, kind, base).await? };
        let path = self.journal.log_folder(build).join(format!("audit-{}.log", name_from(job.name())));
        let mut log =
            Log::create(path, ui, format!("{}: audit {}", self.plan.name, job.name()), &prepared.secrets)?;
        match self.guarding_caches(machine, &prepared, self.perform(machine, &prepared, &mut log)).await {
            // The real run follows, and will say more.
            Err(error) if error.kind() == Kind::Failed => ui.warn(format!("the audit is partial: {error}")),
            other => drop(other?),
        }

        let (view, reads) = (View::whole(&self.workspace.tree, job)?, prepared.reads.take());
        let looked_at: BTreeMap<_, _> = reads.iter().flat_map(|reads| reads.looked_at()).collect();
        let mut missed = Vec::new();
        for (&path, &is_opened) in looked_at.iter().filter(|(path, _)| !view.is_given(path)) {
            if matches!(view.entry(path)?, Some(Entry::File { .. })) {
                let verb = if is_opened { "opens" } else { "tests for" };
                missed.push(format!("{}: {kind} `{}` {verb} {path}", job.place, job.name()));
            }
        }
        log.finish(missed.is_empty())?;
        missed.iter().for_each(|line| ui.warn(format!("{line}, which is not an input")));
        let unread = job.input_set.files().filter(|(path, _)| looked_at.get(path) != Some(&true));
        unread.for_each(|(path, _)| ui.note(format!("  {path} is an input, but was not opened this time")));
        Ok(missed)
    }
}
