//! Moves a template's name, and knows when `build` may not.

use tmpl_backend::{Catalog, Change, Query};
use tmpl_base::error::Result;
use tmpl_model::receipt::{BuildHistory, Receipt, time_after};

use crate::{Run, Workspace};

impl Workspace {
    /// Whether other people go by the names: those of a registry, a daemon or an account.
    pub fn shares_names(&self) -> bool {
        self.registry().is_some() || self.backend.capabilities.is_shared
    }

    /// Whether this checkout is at an ancestor of the commit that a shared name was published from.
    pub(super) fn is_behind(&self, record: &BuildHistory) -> Result<bool> {
        let commit = record.published().and_then(|published| published.commit.as_ref());
        let Some(commit) = commit.filter(|_| self.shares_names()) else { return Ok(false) };
        self.history()?.map_or(Ok(false), |history| history.precedes(&history.head, commit))
    }

    /// The catalogs that have or should have a build. The registry comes first: if it fails, nothing has changed here.
    fn catalogs_of(&self, receipt: &Receipt) -> impl Iterator<Item = &dyn Catalog> + use<'_> {
        let shared = self.registry().map(|registry| registry as &dyn Catalog);
        shared.into_iter().chain(receipt.is_here().then_some(&*self.backend.catalog))
    }

    /// Gives a build the name that `record` shows.
    pub(super) async fn publish(&self, receipt: &mut Receipt, record: &BuildHistory) -> Result<()> {
        let times = record.builds.iter().chain([&*receipt]).filter_map(|receipt| receipt.published_at);
        (receipt.published_at, receipt.rejected) = (Some(time_after(self.now(), times)), false);
        // The list is of the backend's name. A registry keeps that of its own.
        receipt.earlier = Some(match self.registry.is_some() && receipt.is_here() {
            true => self.own_record(&receipt.template).await?.succession_for(&receipt.build),
            false => record.succession_for(&receipt.build),
        });
        for catalog in self.catalogs_of(receipt) {
            catalog.publish(receipt).await?;
        }
        Ok(())
    }

    /// Marks a build as rolled back from, wherever it is.
    pub(super) async fn reject(&self, receipt: &Receipt) -> Result<()> {
        let receipt = Receipt { rejected: true, ..receipt.clone() };
        for catalog in self.catalogs_of(&receipt) {
            catalog.store(&receipt, Change::RolledBack).await?;
        }
        Ok(())
    }
}

impl Run<'_> {
    /// Before any work that is meant for a shared name: refuses one that is somebody else's.
    pub(super) async fn refuse_foreign(&self, record: &BuildHistory, builds: bool) -> Result<()> {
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
            Some(registry) => registry.refuse_foreign(&plan.name).await,
            None => Ok(()),
        }
    }

    /// Publishes a proved build unless that would undo somebody's work, and returns whether it has the name.
    pub(super) async fn try_publish(&self, receipt: &mut Receipt, seen: &BuildHistory) -> Result<bool> {
        let Self { workspace, plan, .. } = *self;
        workspace.share(receipt).await?;
        // This home's lock keeps out no other runner, and the steps and the upload may have taken an hour.
        let record = match workspace.shares_names() {
            true => &workspace.record(&plan.name, Query::build(receipt.build.as_str())).await?,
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
