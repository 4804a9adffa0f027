//! What is special to an image that is a provider's own machine.

use tmpl_backend::Machine;
use tmpl_base::error::{Error, Result};
use tmpl_fetch::apt;
use tmpl_model::guest;
use tmpl_model::pin::{Lock, Provider};
use tmpl_model::project::Image;
use tmpl_model::receipt::Receipt;

use crate::job::run_internal;
use crate::{Run, Workspace};

const BASE_VERSION: &str = "cat /home/user/.base-image-version 2>/dev/null || echo unknown";

impl Workspace {
    /// Writes the lock if it is missing, or if it is to move. Returns the one that was there, and the one that is.
    pub async fn lock_provider(
        &self,
        image: &Image,
        provider: Provider,
        update: bool,
    ) -> Result<(Option<Lock>, Lock)> {
        let file = image.lock_file();
        let _lock = self.lock(&format!("{}+{}", self.project.name, image.name), &file).await?;
        let path = self.project.folder.join(&file);
        let old = Lock::read(&path, &file)?.filter(|lock| provider.fits(lock));
        let now = jiff::Timestamp::now();
        let new = provider.lock(now);
        let date = |lock: &Lock| lock.apt().map(|apt| apt.date);
        match old {
            // A date that is still to come was written by a wrong clock, and is the only one that moves back.
            Some(old) if !update || (date(&new)..=Some(now)).contains(&date(&old)) => {
                Ok((Some(old.clone()), old))
            }
            old => new.write(&path).map(|()| (old, new)),
        }
    }
}

impl Run<'_> {
    /// No proxy reaches such a machine, so its apt is sent to the snapshot archive itself.
    pub(super) async fn pin_provider(&self, machine: &dyn Machine) -> Result<()> {
        let pin = self.plan.base.lock.as_ref().and_then(Lock::apt);
        let pin = pin.ok_or_else(|| Error::usage("its lock has no date").hint("run `tmpl lock --update`"))?;
        run_internal(machine, guest::boat::BASE.argv([pin.archive.suite.clone(), apt::sources(pin)]))
            .await
            .map(drop)
    }

    /// A snapshot holds only its differences from the provider's machine, so a fork may stand on a newer one.
    pub(super) async fn notice_new_base(&self, machine: &dyn Machine, receipt: &Receipt) -> Result<()> {
        let Some(then) = receipt.facts.get("boat-base").and_then(|fact| fact.as_str()) else { return Ok(()) };
        let now = run_internal(machine, ["/bin/sh", "-c", BASE_VERSION].map(String::from).into()).await?;
        if now.trim() != then {
            let oldest = &self.plan.lineage()[0].name;
            self.workspace.ui().warn(format!(
                "boat's base has changed from {then} to {} since `{}` was built, and its checks run on the new one; \
                 `tmpl lock --update`, or `tmpl build {oldest} --force`, builds on that",
                now.trim(),
                self.plan.name
            ));
        }
        Ok(())
    }
}
