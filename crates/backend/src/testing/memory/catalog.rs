//! Receipts and names in memory.

use async_trait::async_trait;
use tmpl_base::error::Result;
use tmpl_model::receipt::{BuildHistory, Receipt};

use super::{Handle, State};
use crate::{Catalog, Change, Query};

impl Handle {
    fn write(&self, state: &mut State, receipt: &Receipt) -> Result<()> {
        let was_forked = state.snapshot(&receipt.snapshot)?.was_forked;
        let violation = || format!("build {} has a proof, and no fork of it was checked", receipt.build);
        self.calls().require(was_forked || receipt.proofs.is_empty(), violation);
        let builds = state.templates.entry(receipt.template.clone()).or_default();
        builds.receipts.insert(receipt.build.clone(), receipt.clone());
        Ok(())
    }
}

pub(super) fn has_passed(receipt: &Receipt) -> bool {
    receipt.proofs.iter().any(|proof| proof.passed)
}

#[async_trait(?Send)]
impl Catalog for Handle {
    async fn read(&self, template: &str, _: Query<'_>) -> Result<BuildHistory> {
        self.call("read", |state| {
            let builds = state.templates.get(template);
            let record = builds
                .map(|it| BuildHistory::new(it.receipts.values().cloned().collect(), it.published.clone()));
            Ok(record.unwrap_or_default())
        })
        .await
    }

    async fn store(&self, receipt: &Receipt, _: Change) -> Result<()> {
        self.call("store", |state| self.write(state, receipt)).await
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.calls()
            .require(has_passed(receipt), || format!("build {} got the name unproved", receipt.build));
        self.call("publish", |state| {
            self.write(state, receipt)?;
            state.templates.entry(receipt.template.clone()).or_default().published =
                Some(receipt.build.clone());
            Ok(())
        })
        .await
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.call("forget", |state| {
            let builds = state.templates.entry(receipt.template.clone()).or_default();
            if builds.published.as_ref() != Some(&receipt.build) {
                builds.receipts.remove(&receipt.build);
                state.release(&receipt.snapshot);
            } else {
                // The real ones spare it in any case. That is for a name that it got after the receipt was read.
                let is_news = builds.receipts[&receipt.build].published_at != receipt.published_at;
                self.calls()
                    .require(is_news, || format!("the published build {} was forgotten", receipt.build));
            }
            Ok(())
        })
        .await
    }
}
