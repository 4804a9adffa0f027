//! `--audit`: runs each script once more with the whole project present, in a machine that is thrown
//! away, and compares what it opens with what was traced.

use std::collections::BTreeSet;

use tmpl_backend::{Machine, Origin, Purpose};
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::plan::{Inherited, InputSet, Item, Job};
use tmpl_model::project::name_from;
use tmpl_model::receipt::{BuildId, Receipt, SnapshotId};
use tmpl_trace::tree::{ProjectPath, Role, Tree};

use crate::frozen_inputs::FrozenInputs;
use crate::job::{JobKind, PreparedJob};
use crate::job_log::Log;
use crate::{Run, Workspace, boot};

impl Workspace {
    pub(super) fn cannot_audit(&self) -> Error {
        Error::usage(format!("{} cannot record what a step opens", self.backend.kind))
            .hint("audit with `--backend local`")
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
            let spec = self.spec(Purpose::Check).with_network(network);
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
        Err(missed
            .iter()
            .fold(error, Error::detail)
            .hint("name each in `inputs`, or with `# tmpl: input PATH` in the script"))
    }

    async fn audit(
        &self,
        machine: &dyn Machine,
        job: &'a Job,
        kind: JobKind,
        build: &BuildId,
        base: Inherited,
    ) -> Result<Vec<String>> {
        let watch = machine.abilities().watch.ok_or_else(|| self.workspace.cannot_audit())?;
        let (tree, ui) = (&self.workspace.tree, self.workspace.ui());
        let whole = whole_project(tree, &job.input_set)?;
        let mut frozen_inputs = FrozenInputs::default();
        frozen_inputs.copy_files(self.workspace, &whole)?;
        let prepared =
            PreparedJob { inputs: (&whole, &frozen_inputs), ..self.prepared(job, kind, base).await? };

        let path = self.journal.log_folder(build).join(format!("audit-{}.log", name_from(job.name())));
        let mut log =
            Log::create(path, ui, format!("{}: audit {}", self.plan.name, job.name()), &prepared.secrets)?;
        let _proxy = self.ship(machine, &prepared).await?;
        let listed =
            whole.items.iter().filter(|(_, item)| matches!(item, Item::Folder)).map(|(path, _)| path.clone());
        let folders: BTreeSet<_> = whole.items.keys().filter_map(ProjectPath::parent).chain(listed).collect();
        let in_guest = |path: &ProjectPath| {
            if path.is_root() { job.mount.clone() } else { format!("{}/{path}", job.mount) }
        };
        watch.watch(&folders.iter().map(in_guest).collect::<Vec<_>>()).await?;
        match self.guarding_caches(machine, &prepared, self.execute(machine, &prepared, &mut log)).await {
            // The real run follows, and will say more.
            Err(error) if error.kind() == Kind::Failed => ui.warn(format!("the audit is partial: {error}")),
            other => drop(other?),
        }
        let opened = watch.opened().await?;

        let (mut missed, mut unread) = (Vec::new(), Vec::new());
        for (path, _) in whole.files() {
            match (opened.contains(&in_guest(path)), job.input_set.items.contains_key(path)) {
                (true, false) => missed.push(format!("{}: {kind} `{}` opens {path}", job.place, job.name())),
                (false, true) => unread.push(path),
                _ => {}
            }
        }
        log.finish(missed.is_empty())?;
        missed.iter().for_each(|line| ui.warn(format!("{line}, which is not an input")));
        unread.iter().for_each(|path| ui.note(format!("  {path} is an input, but was not opened this time")));
        Ok(missed)
    }
}

/// A job's own inputs, and all else but what is private or what this checkout has not fetched.
fn whole_project(tree: &Tree, inputs: &InputSet) -> Result<InputSet> {
    let mut whole = inputs.clone();
    let mut skip =
        |path: &ProjectPath| Ok(tree.unfetched(path)?.is_some() || tree.private_mode(path)?.is_some());
    for (path, _) in tree.walk(&ProjectPath::root(), &mut skip)?.entries {
        if !whole.items.contains_key(&path) && !tree.is_lfs_pointer(&path)? {
            whole.add(tree, &path, Role::Data)?;
        }
    }
    tree.rest();
    Ok(whole)
}
