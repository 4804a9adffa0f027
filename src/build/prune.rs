//! After a name has moved: removes the builds that are no longer worth keeping.

use std::collections::BTreeSet;

use super::Run;
use crate::error::Result;
use crate::receipt::Receipt;

impl Run<'_> {
    /// Keeps the published build, this run's, and the newest proved ones up to `keep`. Failed builds do
    /// not count, so that they never push out the build that a rollback would go to.
    pub(super) async fn prune(&self, ours: &Receipt) -> Result<()> {
        let record = self.site.backend.record(&self.plan.name).await?;
        let proved = |receipt: &&Receipt| receipt.proofs.iter().any(|proof| proof.passed);
        let pinned = |receipt: &&Receipt| {
            receipt.build == ours.build || Some(&receipt.build) == record.published.as_ref()
        };
        let room = self
            .site
            .project
            .settings
            .keep()
            .saturating_sub(record.builds.iter().filter(pinned).filter(proved).count());
        let spare = record.builds.iter().filter(|receipt| proved(receipt) && !pinned(receipt)).take(room);
        // A newer one without any proof may be another runner's, still being checked.
        let in_flight = record
            .builds
            .iter()
            .filter(|receipt| receipt.proofs.is_empty() && receipt.created > ours.created);
        let kept = record.builds.iter().filter(pinned).chain(spare).chain(in_flight);
        let kept: BTreeSet<_> = kept.map(|receipt| &receipt.build).collect();
        for receipt in record.builds.iter().filter(|receipt| !kept.contains(&receipt.build)) {
            self.site.backend.forget(receipt).await?;
        }
        self.journal.keep_only(&kept)
    }
}
