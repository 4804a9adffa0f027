//! A template's builds as the engine sees them: those of the backend's catalog, joined to the registry's if there is one.

use tmpl_backend::{Change, Query, Remote, Sweep};
use tmpl_base::error::{Error, Kind, Result};
use tmpl_model::receipt::{BuildHistory, Receipt};

use crate::{Run, Status, Workspace};

impl Workspace {
    pub fn registry(&self) -> Option<&dyn Remote> {
        self.registry.as_deref()
    }

    /// For the commands that mean nothing without one.
    pub(super) fn needed_registry(&self) -> Result<&dyn Remote> {
        self.registry().ok_or_else(|| match self.backend.layers {
            None => Error::usage(format!("a registry cannot hold builds of {}", self.backend.kind))
                .hint("use `--backend local`, `docker` or `qemu`"),
            Some(_) => Error::usage("this project has no registry")
                .hint("set `registry` in tmpl.toml, or give `--registry`"),
        })
    }

    /// What others fork is in the registry if there is one, and reading that needs neither a store nor a daemon.
    pub async fn shared_record(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        self.registry().map_or(&*self.backend.catalog, |registry| registry).read(template, query).await
    }

    /// The handle by which others fork a build.
    pub fn reference(&self, receipt: &Receipt) -> String {
        let shared = self.registry().and_then(|registry| registry.reference(&receipt.build));
        shared.unwrap_or_else(|| receipt.snapshot.to_string())
    }

    /// The backend's builds alone.
    pub async fn own_record(&self, template: &str) -> Result<BuildHistory> {
        self.backend.catalog.read(template, Query::default()).await
    }

    pub async fn record(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        self.joined(template, self.interrupt().guard(self.own_record(template)).await?, query).await
    }

    /// For using a build: what this machine has must go on working while the registry does not.
    pub async fn record_or_own(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        let own = self.interrupt().guard(self.own_record(template)).await?;
        let is_here =
            own.builds.iter().any(|receipt| receipt.build.as_str().starts_with(query.build.unwrap_or("")));
        self.registry().inspect(|registry| registry.set_hurry(is_here));
        let denial = || self.registry()?.denial(template).filter(|_| is_here);
        let joined = self.joined(template, own.clone(), query).await;
        match joined.and_then(|joined| denial().map_or(Ok(joined), Err)) {
            Err(error) if matches!(error.kind(), Kind::Failed | Kind::Capacity) && !own.builds.is_empty() => {
                self.ui().warn(format!("going by this machine's builds of `{template}`: {error}"));
                Ok(own)
            }
            joined => joined,
        }
    }

    pub(super) async fn joined(
        &self,
        template: &str,
        own: BuildHistory,
        query: Query<'_>,
    ) -> Result<BuildHistory> {
        let Some(registry) = self.registry() else { return Ok(own) };
        let sought = |own: &&Receipt| query.fingerprint == Some(own.fingerprint);
        let known: Vec<_> = own.builds.iter().filter(sought).map(|own| own.build.clone()).collect();
        Ok(own.joined(registry.read(template, Query { known: &known, ..query }).await?))
    }

    /// Brings a build to this machine if only the registry has it, and with it the name if it is `named`.
    pub async fn fetch(&self, receipt: &mut Receipt, named: bool) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        let (project, template) = (&self.project.name, &receipt.template);
        // Another run may be pulling from a registry that has gone silent.
        if receipt.is_here() {
            let own = self.own_record(template).await?;
            if own.build(&receipt.build).is_some()
                && (!named || own.published.as_ref() == Some(&receipt.build))
            {
                return Ok(());
            }
        }
        let _lock = self.lock(&format!("{project}+{template}+pull"), &format!("`{template}`")).await?;
        let own = self.own_record(template).await?;
        match own.builds.iter().find(|own| own.build == receipt.build) {
            Some(here) => receipt.snapshot = here.snapshot.clone(),
            None => {
                self.claim()?;
                self.backend.runtime.sweep(Sweep::Now).await?;
                receipt.snapshot = registry.pull(receipt).await?;
                self.backend.catalog.store(receipt, Change::Added).await?;
            }
        }
        if named && own.published.as_ref() != Some(&receipt.build) {
            receipt.earlier = Some(own.succession_for(&receipt.build));
            self.backend.catalog.publish(receipt).await?;
        }
        Ok(())
    }

    /// Before any work for them: refuses the templates whose first push the registry would refuse.
    pub(super) async fn admit_pushes(&self, templates: &[&str]) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        registry.admit(templates).await
    }

    /// Lets other runners adopt a proved build.
    pub(super) async fn share(&self, receipt: &Receipt) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        registry.store(receipt, Change::Added).await
    }
}

impl Run<'_> {
    /// Fetches what this run needs of the registry. Returns the parent's build.
    pub(super) async fn pull_needed(
        &self,
        existing: &mut Option<Receipt>,
        status: &Status,
        parent: Option<&Status>,
    ) -> Result<Option<Receipt>> {
        let Self { workspace, options, .. } = *self;
        let named =
            |receipt: &Receipt, status: &Status| status.record.published.as_ref() == Some(&receipt.build);
        if let Some(receipt) = existing
            && (!options.no_pull || status.work.verify || options.audit)
        {
            workspace.fetch(receipt, named(receipt, status)).await?;
        }
        let Some((mut beneath, parent)) = parent.and_then(|it| Some((it.usable.clone()?, it))) else {
            return Ok(None);
        };
        if !beneath.is_here() && (existing.is_none() || options.audit) {
            let named = named(&beneath, parent);
            workspace.fetch(&mut beneath, named).await?;
        }
        Ok(Some(beneath))
    }

    /// Tells the registry how checks went. They are worth running for one who may only read it, too.
    pub(super) async fn share_proofs(&self, receipt: &Receipt) -> Result<()> {
        let Some(registry) = self.workspace.registry() else { return Ok(()) };
        match registry.store(receipt, Change::Checked).await {
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => {
                self.workspace.ui().warn(format!("the registry was not told how the checks went: {error}"))
            }
            Ok(()) => {}
        }
        Ok(())
    }
}
