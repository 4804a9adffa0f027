//! A build as one disk that boots by itself. The boot loader goes on an overlay, so the build stays as it is.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use super::Store;
use super::disks::{self, OVERLAY, STAGED};
use super::host::QEMU_IMG;
use super::machine::Guest;
use crate::backend::InputFolders;
use crate::backend::{Origin, Purpose, Spec};
use crate::error::{Result, with_cleanup};
use crate::guest;
use crate::receipt::Receipt;
use crate::secret::Secrets;

impl Store {
    pub(super) async fn export(self: &Rc<Self>, receipt: &Receipt, out: &File) -> Result<()> {
        let spec = Spec::new(&receipt.template, Purpose::Build, receipt.size);
        let mut guest = self.start(Origin::Snapshot(&receipt.snapshot), &spec).await?;
        let written = self.setting.interrupt.guard(self.write_disk(&mut guest, receipt, out)).await;
        with_cleanup(written, guest.remove().await)
    }

    async fn write_disk(&self, guest: &mut Guest, receipt: &Receipt, out: &File) -> Result<()> {
        let failure = format!("`{}` cannot be made to boot by itself", receipt.template);
        guest.chore(guest::qemu::EXPORT, &[], &failure).await?;
        guest.shut_down(&Secrets::default(), InputFolders::default()).await?;
        let ground = self.ground(&receipt.snapshot)?;
        let overlays = [vec![format!("{STAGED}/{OVERLAY}")], ground.overlays].concat();
        let source = format!("json:{}", disks::chain(&overlays, &ground.base));
        let target = format!("/proc/{}/fd/{}", std::process::id(), out.as_raw_fd());
        QEMU_IMG
            .run(&guest.process.scratch.path, ["convert", "-q", "-O", "qcow2", &source, &target])
            .await
            .map(drop)
    }
}
