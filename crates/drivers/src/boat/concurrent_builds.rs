//! Two runners that built the same recipe at once end with one build. boat has no locks, but each runner
//! records its proof before it looks for the other's, so at least one of them sees both.

use std::time::Duration;

use tmpl_base::error::Result;
use tmpl_model::receipt::{BuildHistory, Receipt};

use super::Account;
use super::api::PollBackoff;
use super::saved_snapshots::sandbox_of;

/// A rival that is alive needs only a few calls to publish or to give way.
const TIMEOUT: Duration = Duration::from_secs(15);

impl Account {
    pub async fn deduplicate(&self, ours: &Receipt, before: &BuildHistory) -> Result<Option<Receipt>> {
        let Some(proof) = ours.proofs.last() else { return Ok(None) };
        let proved = |other: &Receipt| other.proof(&proof.key, proof.size).is_some_and(|proof| proof.passed);
        let is_duplicate = |other: &&Receipt| {
            other.build != ours.build
                && (other.fingerprint, &other.parent) == (ours.fingerprint, &ours.parent)
                && proved(other)
                && before.builds.iter().all(|known| known.build != other.build)
        };
        let pace = PollBackoff::new();
        loop {
            let record = self.record(&ours.template).await?;
            let duplicates = || record.builds.iter().filter(is_duplicate);
            let Some(oldest) = duplicates().min_by_key(|it| (it.created, &it.build)) else { return Ok(None) };
            let is_older = (oldest.created, &oldest.build) < (ours.created, &ours.build);
            if record.published.as_ref() == Some(&ours.build) {
                return Ok(None);
            }
            if let Some(winner) = record.published().filter(is_duplicate).or(is_older.then_some(oldest)) {
                self.context.ui.note(format!("{}: another runner built the same first", ours.template));
                self.erase(&ours.template, &sandbox_of(&ours.snapshot)).await?;
                return Ok(Some(winner.clone()));
            }
            // The younger one either saw ours and will give way, or did not and will publish.
            if pace.elapsed() > TIMEOUT {
                return Ok(None);
            }
            pace.pause().await;
        }
    }
}
