//! What is special to an image that is a provider's own machine.

use super::job::chore;
use super::{Run, Workspace};
use crate::apt;
use crate::backend::Machine;
use crate::error::{Error, Result};
use crate::guest;
use crate::pin::{Lock, Provider};
use crate::project::Image;

impl Workspace {
    /// Writes the lock if it is missing, or if it is to move. Returns the one that was there, and the one that is.
    pub async fn lock_provider(
        &self,
        image: &Image,
        provider: Provider,
        update: bool,
    ) -> Result<(Option<Lock>, Lock)> {
        let file = image.lock_file();
        let _turn = self.lock(&format!("{}+{}", self.project.name, image.name), &file).await?;
        let path = self.project.folder.join(&file);
        let old = Lock::read(&path, &file)?.filter(|lock| provider.fits(lock));
        let new = provider.lock(jiff::Timestamp::now());
        let date = |lock: &Lock| lock.apt().map(|apt| apt.date);
        match old {
            Some(old) if !update || date(&old) >= date(&new) => Ok((Some(old.clone()), old)),
            old => new.write(&path).map(|()| (old, new)),
        }
    }
}

impl Run<'_> {
    /// No proxy reaches such a machine, so its apt is sent to the snapshot archive itself.
    pub(super) async fn pin_provider(&self, machine: &dyn Machine) -> Result<()> {
        let pin = self.plan.base.lock.as_ref().and_then(Lock::apt);
        let pin = pin.ok_or_else(|| Error::usage("its lock has no date").hint("run `tmpl lock --update`"))?;
        chore(machine, guest::boat::BASE.argv([pin.archive.suite.clone(), apt::sources(pin)])).await.map(drop)
    }
}
