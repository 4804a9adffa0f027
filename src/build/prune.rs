//! Which builds are worth keeping.

use std::collections::BTreeSet;

use super::Workspace;
use crate::error::Result;
use crate::receipt::{BuildId, Receipt, Record};

impl Workspace {
    /// Forgets the template's surplus builds, and their logs. `ours` stays whatever its state.
    pub async fn prune(&self, template: &str, keep: usize, ours: Option<&BuildId>) -> Result<()> {
        let record = self.backend.record(template).await?;
        let surplus = surplus(&record, keep, ours);
        for receipt in &surplus {
            self.backend.forget(receipt).await?;
        }
        let kept =
            record.builds.iter().filter(|receipt| surplus.iter().all(|gone| gone.build != receipt.build));
        self.journal(template).keep_only(&kept.map(|receipt| &receipt.build).chain(ours).collect())
    }

    /// For a template that is current: a run that was cut short after it published has left too many builds.
    pub(super) async fn finish_pruning(&self, template: &str, record: &Record) -> Result<()> {
        let keep = self.project.settings.keep();
        if !surplus(record, keep, None).is_empty()
            && let Some(_turn) = self.try_turn(template)?
        {
            self.prune(template, keep, None).await?;
        }
        Ok(())
    }
}

/// `keep` counts the published build and those that a rollback could go to. Builds that are newer than
/// the published one, and wait for a merge or a mended check, are counted apart so that they push none out.
pub fn surplus<'a>(record: &'a Record, keep: usize, ours: Option<&BuildId>) -> Vec<&'a Receipt> {
    let published = record.published();
    let newer = |receipt: &&Receipt| published.is_none_or(|published| receipt.created > published.created);
    let mine = record.builds.iter().find(|receipt| Some(&receipt.build) == ours);

    let mut kept: BTreeSet<_> = published.into_iter().chain(mine).map(|receipt| &receipt.build).collect();
    kept.extend(record.earlier().into_iter().take(keep - 1).map(|receipt| &receipt.build));
    kept.extend(
        record.builds.iter().filter(newer).filter(|r| r.proved()).take(keep).map(|receipt| &receipt.build),
    );
    // One that is not proved may be another runner's, still being checked.
    let unproved = record.builds.iter().filter(newer).filter(|receipt| !receipt.proved());
    match mine {
        Some(mine) => {
            kept.extend(unproved.filter(|r| r.created > mine.created).map(|receipt| &receipt.build))
        }
        None => kept.extend(unproved.take(1).map(|receipt| &receipt.build)),
    }
    record.builds.iter().filter(|receipt| !kept.contains(&receipt.build)).collect()
}
