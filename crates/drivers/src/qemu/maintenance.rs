//! `gc` and `doctor` for this backend.

use std::path::PathBuf;

use tmpl_backend::{Finding, Freed};
use tmpl_base::error::{Error, Result};
use tmpl_base::fs::bytes_below;
use tmpl_linux::store::build_ids;

use super::{BUILDS, Store, host, remove_tree};

impl Store {
    pub(super) fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        let layers = self.layers.collect(|| build_ids(&self.context.home.path(BUILDS)), dry_run)?;
        let mut waste = self.snapshots()?;
        waste.extend(layers.into_iter().map(|(id, folder)| (format!("layer {id}"), folder)));
        self.dispose_with_caches(waste, false, dry_run)
    }

    /// Memory snapshots are caches too.
    pub(super) fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.dispose_with_caches(self.snapshots()?, true, dry_run)
    }

    fn dispose_with_caches(
        &self,
        waste: Vec<(String, PathBuf)>,
        all: bool,
        dry_run: bool,
    ) -> Result<Vec<Freed>> {
        let mut freed = dispose(waste, dry_run)?;
        for cache in self.spare_caches(all)? {
            let (cache, _lock) = cache?;
            freed.extend(dispose(vec![cache], dry_run)?);
        }
        Ok(freed)
    }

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

fn dispose(waste: Vec<(String, PathBuf)>, dry_run: bool) -> Result<Vec<Freed>> {
    let free = |(what, folder): (String, PathBuf)| {
        let freed = Freed { what, bytes: bytes_below(&folder)? };
        if dry_run { Ok(freed) } else { remove_tree(&folder).map(|()| freed) }
    };
    waste.into_iter().map(free).collect()
}
