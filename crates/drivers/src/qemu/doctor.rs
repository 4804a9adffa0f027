//! `doctor` for this backend.

use tmpl_backend::Finding;
use tmpl_base::error::Error;

use super::{Store, host};

impl Store {
    pub(super) async fn diagnose(&self) -> Vec<Finding> {
        let finding =
            |subject: &str, optional, outcome| Finding { subject: subject.into(), outcome, optional };
        let mut findings = vec![finding("QEMU", false, self.version().await.map(String::from))];
        for tool in [host::QEMU_IMG, host::MKE2FS] {
            findings.push(finding(tool.name, false, tool.find().map(|path| path.display().to_string())));
        }
        let kvm = host::emulation().map_or(Ok("a test guest runs".into()), |why| {
            Err(Error::failed(format!("{}, so guests are emulated", why.problem)).hint(why.remedy))
        });
        findings.push(finding("KVM", true, kvm));
        findings
    }
}
