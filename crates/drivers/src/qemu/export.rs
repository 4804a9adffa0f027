//! A build as one disk that boots by itself. The boot loader goes on an overlay, so the build stays as it is.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use tmpl_backend::secret::Secrets;
use tmpl_backend::{InputFolders, Origin, Purpose, Spec};
use tmpl_base::error::{Result, with_cleanup};
use tmpl_model::guest;
use tmpl_model::receipt::Receipt;

use super::disks::{OVERLAY, STAGED};
use super::host::QEMU_IMG;
use super::machine::Guest;
use super::{Store, flatten};

impl Store {
    pub(super) async fn export(self: &Rc<Self>, receipt: &Receipt, out: &File) -> Result<()> {
        let spec = Spec::new(&receipt.template, Purpose::Build, receipt.size);
        let mut guest = self.start(Origin::Snapshot(&receipt.snapshot), &spec).await?;
        let written = self.context.interrupt.guard(self.write_disk(&mut guest, receipt, out)).await;
        with_cleanup(written, guest.remove().await)
    }

    async fn write_disk(&self, guest: &mut Guest, receipt: &Receipt, out: &File) -> Result<()> {
        let failure = format!("`{}` cannot be made to boot by itself", receipt.template);
        guest.run_internal(guest::qemu::EXPORT, &[], &failure).await?;
        guest.shut_down(&Secrets::default(), InputFolders::default()).await?;
        let (mut boot_disks, folder) = (self.boot_disks(&receipt.snapshot)?, &guest.process.work_folder.path);
        boot_disks.overlays.insert(0, format!("{STAGED}/{OVERLAY}"));
        flatten::into_raw(&boot_disks, folder).await?;
        let target = format!("/proc/{}/fd/{}", std::process::id(), out.as_raw_fd());
        QEMU_IMG
            .run(folder, ["convert", "-q", "-f", "raw", "-O", "qcow2", flatten::RAW, &target])
            .await
            .map(drop)
    }
}
