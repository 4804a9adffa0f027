//! Which builds are worth keeping.

use tmpl_base::error::Result;
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt};

use crate::Workspace;

impl Workspace {
    /// Forgets the template's surplus builds, and their logs. `ours` stays whatever its state.
    pub async fn prune(&self, template: &str, keep: usize, ours: Option<&BuildId>) -> Result<()> {
        let record = self.own_record(template).await?;
        let surplus = surplus(&record, keep, ours);
        if !surplus.is_empty() && self.foreign_name(&record)?.is_some() {
            return Ok(());
        }
        for receipt in &surplus {
            self.backend.catalog.forget(receipt).await?;
        }
        let kept =
            record.builds.iter().filter(|receipt| surplus.iter().all(|gone| gone.build != receipt.build));
        self.journal(template).keep_only(&kept.map(|receipt| &receipt.build).chain(ours).collect())
    }

    /// For a template that is current: a run that was cut short after it published has left too many builds.
    pub(super) async fn finish_pruning(&self, template: &str, record: &BuildHistory) -> Result<()> {
        let keep = self.project.settings.keep();
        if !surplus(record, keep, None).is_empty()
            && let Some(_lock) = self.try_lock_template(template)?
        {
            self.prune(template, keep, None).await?;
        }
        Ok(())
    }
}

/// `keep` counts the published build and those that a rollback could go to. Builds that are newer than the
/// published one, and wait for a merge or a fixed check, are counted apart so that they push none out, and
/// so are the experiments of `run --build`.
pub fn surplus<'a>(record: &'a BuildHistory, keep: usize, ours: Option<&BuildId>) -> Vec<&'a Receipt> {
    let published = record.published();
    let newer = || {
        record
            .builds
            .iter()
            .filter(move |receipt| published.is_none_or(|published| receipt.age() > published.age()))
    };
    let mine = ours.and_then(|ours| record.build(ours));

    let mut kept: Vec<_> =
        record.builds.iter().filter(|receipt| record.is_named(receipt)).chain(mine).collect();
    kept.extend(record.earlier().into_iter().take(keep - 1));
    for experiment in [false, true] {
        kept.extend(
            newer().filter(|receipt| receipt.proved() && receipt.experiment == experiment).take(keep),
        );
    }
    // One that is not proved may be another runner's, still being checked.
    let unproved = newer().filter(|receipt| !receipt.proved());
    match mine {
        Some(mine) => kept.extend(unproved.filter(|receipt| receipt.age() > mine.age())),
        None => kept.extend(unproved.take(1)),
    }
    record.builds.iter().filter(|receipt| kept.iter().all(|kept| kept.build != receipt.build)).collect()
}
