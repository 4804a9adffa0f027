//! Moves a template's name, and knows when `build` may not.

use tmpl_base::error::Result;
use tmpl_base::target::BackendKind;
use tmpl_fetch::registry::Seek;
use tmpl_model::receipt::{Receipt, Record, time_after};

use crate::{Run, Workspace};

impl Workspace {
    /// Whether other people go by the names: those of a registry, a daemon or an account.
    pub fn shares_names(&self) -> bool {
        self.registry().is_some() || self.backend_is_shared()
    }

    /// Whether runs from other homes see its builds and forks.
    pub fn backend_is_shared(&self) -> bool {
        matches!(self.kind, BackendKind::Docker | BackendKind::Boat)
    }

    /// Whether this checkout is at an ancestor of the commit that a shared name was published from.
    pub(super) fn is_behind(&self, record: &Record) -> Result<bool> {
        let commit = record.published().and_then(|published| published.commit.as_ref());
        let Some(commit) = commit.filter(|_| self.shares_names()) else { return Ok(false) };
        self.history()?.map_or(Ok(false), |history| history.precedes(&history.head, commit))
    }

    /// Gives a build the name that `record` shows. If the registry fails, it has not moved here either.
    pub async fn publish(&self, receipt: &mut Receipt, record: &Record) -> Result<()> {
        let times = record.builds.iter().chain([&*receipt]).filter_map(|receipt| receipt.published_at);
        (receipt.published_at, receipt.rejected) = (Some(time_after(times)), false);
        let Some(registry) = self.registry() else { return self.name_here(receipt, record).await };
        self.interrupt().guard(registry.publish(&*self.backend, receipt)).await?;
        if receipt.is_here() {
            self.name_here(receipt, &self.backend.record(&receipt.template).await?).await?;
        }
        Ok(())
    }

    /// Moves the backend's own name, which `own` shows.
    pub(super) async fn name_here(&self, receipt: &mut Receipt, own: &Record) -> Result<()> {
        receipt.earlier = Some(own.succession_for(&receipt.build));
        self.backend.keep(receipt).await?;
        self.backend.publish(receipt).await
    }

    /// Marks a build as rolled back from, wherever it is.
    pub async fn reject(&self, receipt: &Receipt) -> Result<()> {
        let receipt = Receipt { rejected: true, ..receipt.clone() };
        if let Some(registry) = self.registry() {
            self.interrupt().guard(registry.reject(&receipt)).await?;
        }
        if receipt.is_here() { self.backend.keep(&receipt).await } else { Ok(()) }
    }
}

impl Run<'_> {
    /// Before any work that is meant for a shared name: refuses one that is somebody else's.
    pub(super) async fn refuse_foreign(&self, record: &Record, builds: bool) -> Result<()> {
        let Self { workspace, plan, options, .. } = *self;
        if workspace.shares_names() && !options.experiment {
            // Without its commit, the build could not be told from an ancestor's.
            workspace.history()?;
        }
        // `--no-publish` is the way back for a repository whose history was rewritten.
        if !options.no_publish || options.experiment {
            workspace.refuse_foreign_name(record)?;
        }
        match workspace.registry().filter(|_| builds && !options.experiment) {
            Some(registry) => workspace.interrupt().guard(registry.refuse_foreign(&plan.name)).await,
            None => Ok(()),
        }
    }

    /// Publishes a proved build unless that would undo somebody's work, and returns whether it has the name.
    pub(super) async fn offer(&self, receipt: &mut Receipt, seen: &Record) -> Result<bool> {
        let Self { workspace, plan, .. } = *self;
        workspace.share(receipt).await?;
        // This home's lock keeps out no other runner, and the steps and the upload may have taken an hour.
        let record = match workspace.shares_names() {
            true => &workspace.record(&plan.name, Seek::Build(receipt.build.as_str())).await?,
            false => seen,
        };
        let (name, build) = (&plan.name, receipt.build.clone());
        let obstacle = if record.build(&build).is_some_and(|now| now.rejected && !receipt.rejected) {
            "somebody has just rolled back from this build"
        } else if workspace.is_behind(record)? {
            "it was published from a later commit than this one"
        } else {
            receipt.commit = workspace.known_history().map(|history| history.head.clone());
            return workspace.publish(receipt, record).await.map(|()| true);
        };
        workspace.ui().warn(format!(
            "the name `{name}` stays where it is, since {obstacle}; `tmpl promote {name}@{build}` moves it"
        ));
        Ok(false)
    }
}
