//! What is special to an image that is a provider's own machine.

use tmpl_backend::Machine;
use tmpl_base::error::{Error, Result};
use tmpl_fetch::apt;
use tmpl_model::pin::Lock;
use tmpl_model::receipt::Receipt;

use crate::Run;

impl Run<'_> {
    pub(super) async fn pin_provider(&self, machine: &dyn Machine) -> Result<()> {
        let pin = self.plan.base.lock.as_ref().and_then(Lock::apt);
        let pin = pin.ok_or_else(|| Error::usage("its lock has no date").hint("run `tmpl lock --update`"))?;
        let provider =
            machine.abilities().provider.ok_or_else(|| Error::failed("the machine is no provider's"))?;
        provider.pin_apt(&pin.archive.suite, &apt::sources(pin)).await
    }

    /// A snapshot holds only its differences from the provider's machine, so a fork may stand on a newer one.
    pub(super) async fn notice_new_base(&self, machine: &dyn Machine, receipt: &Receipt) -> Result<()> {
        let backend = self.workspace.backend.kind;
        let then = receipt.facts.get(&format!("{backend}-base")).and_then(|fact| fact.as_str());
        let Some((provider, then)) = machine.abilities().provider.zip(then) else { return Ok(()) };
        let now = provider.base_version().await?;
        if now != then {
            let (name, oldest) = (&self.plan.name, &self.plan.lineage()[0].name);
            self.workspace.ui().warn(format!(
                "{backend}'s base has changed from {then} to {now} since `{name}` was built, and its checks run on the new one; \
                 `tmpl lock --update`, or `tmpl build {oldest} --force`, builds on that",
            ));
        }
        Ok(())
    }
}
