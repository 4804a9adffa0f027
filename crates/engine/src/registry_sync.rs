//! The record as the pipeline sees it: the backend's own, joined to the registry's if there is one.

use tmpl_base::error::{Error, Kind, Result};
use tmpl_base::target::BackendKind;
use tmpl_fetch::registry::{Registry, Seek};
use tmpl_model::receipt::{Receipt, Record};

use crate::{Run, Status, Workspace};

impl Workspace {
    /// boat keeps its builds itself, and one `tmpl.toml` serves all backends.
    pub fn registry(&self) -> Option<&Registry> {
        let name = self.project.settings.registry.as_ref().filter(|name| !name.is_off())?;
        let open = || Registry::new(name.clone(), self.kind, self.context.clone());
        (self.kind != BackendKind::Boat).then(|| self.registry.get_or_init(open))
    }

    /// For the commands that mean nothing without one.
    pub fn needed_registry(&self) -> Result<&Registry> {
        self.registry().ok_or_else(|| match self.kind {
            BackendKind::Boat => Error::usage("a registry cannot hold builds of boat")
                .hint("use `--backend local`, `docker` or `qemu`"),
            _ => Error::usage("this project has no registry")
                .hint("set `registry` in tmpl.toml, or give `--registry`"),
        })
    }

    pub async fn record(&self, template: &str, seek: Seek<'_>) -> Result<Record> {
        self.joined(template, self.interrupt().guard(self.backend.record(template)).await?, seek).await
    }

    /// For using a build: what this machine has must go on working while the registry does not.
    pub async fn record_at_hand(&self, template: &str, seek: Seek<'_>) -> Result<Record> {
        let own = self.interrupt().guard(self.backend.record(template)).await?;
        let is_here = match seek {
            Seek::Build(start) => own.builds.iter().any(|receipt| receipt.build.as_str().starts_with(start)),
            _ => !own.builds.is_empty(),
        };
        self.registry().inspect(|registry| registry.set_hurry(is_here));
        let denial = || self.registry()?.denial(template).filter(|_| is_here);
        let joined = self.joined(template, own.clone(), seek).await;
        match joined.and_then(|joined| denial().map_or(Ok(joined), Err)) {
            Err(error) if matches!(error.kind(), Kind::Failed | Kind::Capacity) && !own.builds.is_empty() => {
                self.ui().warn(format!("going by this machine's builds of `{template}`: {error}"));
                Ok(own)
            }
            joined => joined,
        }
    }

    pub(super) async fn joined(&self, template: &str, own: Record, seek: Seek<'_>) -> Result<Record> {
        let Some(registry) = self.registry() else { return Ok(own) };
        let sought = |own: &&Receipt| matches!(seek, Seek::Fingerprint(wanted) if wanted == own.fingerprint);
        let known: Vec<_> = own.builds.iter().filter(sought).map(|own| own.build.clone()).collect();
        Ok(self.interrupt().guard(registry.read(template, seek, &known)).await?.joined(own))
    }

    /// Brings a build to this machine if only the registry has it, and with it the name if it is `named`.
    pub async fn fetch(&self, receipt: &mut Receipt, named: bool) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        let (project, template) = (&self.project.name, &receipt.template);
        // Another run may be pulling from a registry that has gone silent.
        if receipt.is_here() {
            let own = self.backend.record(template).await?;
            if own.build(&receipt.build).is_some()
                && (!named || own.published.as_ref() == Some(&receipt.build))
            {
                return Ok(());
            }
        }
        let _lock = self.lock(&format!("{project}+{template}+pull"), &format!("`{template}`")).await?;
        let own = self.backend.record(template).await?;
        match own.builds.iter().find(|own| own.build == receipt.build) {
            Some(here) => receipt.snapshot = here.snapshot.clone(),
            None => {
                self.claim()?;
                self.backend.sweep().await?;
                receipt.snapshot = self.interrupt().guard(registry.download(&*self.backend, receipt)).await?;
                self.backend.keep(receipt).await?;
            }
        }
        if named && own.published.as_ref() != Some(&receipt.build) {
            self.name_here(receipt, &own).await?;
        }
        Ok(())
    }

    /// Before any work for them: refuses the templates whose first push the registry would refuse.
    pub async fn admit_pushes<'a>(&self, templates: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        self.interrupt().guard(Box::pin(registry.admit(templates))).await
    }

    /// Lets other runners adopt a proved build.
    pub(super) async fn share(&self, receipt: &Receipt) -> Result<()> {
        let Some(registry) = self.registry() else { return Ok(()) };
        self.interrupt().guard(registry.share(&*self.backend, receipt)).await.map(drop)
    }
}

impl Run<'_> {
    /// Fetches what this run needs of the registry. Returns the parent's build.
    pub(super) async fn gather(
        &self,
        existing: &mut Option<Receipt>,
        status: &Status,
        parent: Option<&Status>,
    ) -> Result<Option<Receipt>> {
        let Self { workspace, plan, options, .. } = *self;
        let named =
            |receipt: &Receipt, status: &Status| status.record.published.as_ref() == Some(&receipt.build);
        if let Some(receipt) = existing {
            let proved = receipt.proof(&plan.checks_key, plan.target.size).is_some_and(|proof| proof.passed);
            if !options.no_pull || !proved || options.audit {
                let named = named(receipt, status);
                workspace.fetch(receipt, named).await?;
            }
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
    pub(super) async fn pass_on(&self, receipt: &Receipt) -> Result<()> {
        let Some(registry) = self.workspace.registry() else { return Ok(()) };
        match self.workspace.interrupt().guard(registry.add_proofs(receipt)).await {
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => {
                self.workspace.ui().warn(format!("the registry was not told how the checks went: {error}"))
            }
            Ok(_) => {}
        }
        Ok(())
    }
}
