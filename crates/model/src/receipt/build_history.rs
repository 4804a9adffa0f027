//! A template's builds, and the order in which they had its name.

use std::cmp::Reverse;

use super::{BuildId, Receipt};

/// How far back rollbacks can go.
pub const MAX_EARLIER: usize = 50;

/// All that a backend has of one template.
#[derive(Clone, Debug, Default)]
pub struct BuildHistory {
    /// Newest first.
    pub builds: Vec<Receipt>,
    pub published: Option<BuildId>,
    /// The builds that had the name before the published one, the last first, if that was written down.
    pub succession: Option<Vec<BuildId>>,
}

impl BuildHistory {
    pub fn new(mut builds: Vec<Receipt>, published: Option<BuildId>) -> Self {
        builds.sort_by_key(|receipt| Reverse(receipt.age()));
        let record = Self { builds, published, succession: None };
        Self { succession: record.published().and_then(|receipt| receipt.earlier.clone()), ..record }
    }

    /// Adds a registry's record to a backend's. The registry's name is the one that counts, and a build that only
    /// the registry has is one without a snapshot.
    pub fn joined(self, shared: Self) -> Self {
        let mut builds = self.builds;
        for theirs in shared.builds {
            match builds.iter_mut().find(|own| own.build == theirs.build) {
                Some(own) => own.merge(&theirs),
                None => builds.push(theirs),
            }
        }
        let record = Self::new(builds, shared.published);
        Self { succession: shared.succession.or(record.succession), ..record }
    }

    pub fn build(&self, id: &BuildId) -> Option<&Receipt> {
        self.builds.iter().find(|receipt| receipt.build == *id)
    }

    pub fn published(&self) -> Option<&Receipt> {
        self.build(self.published.as_ref()?)
    }

    /// The builds that a rollback could go to, the best first.
    pub fn earlier(&self) -> Vec<&Receipt> {
        let Some(published) = self.published() else { return Vec::new() };
        let mut earlier: Vec<_> = match &self.succession {
            Some(ids) => ids.iter().filter_map(|id| self.build(id)).collect(),
            None => self.once_published(),
        };
        earlier.retain(|receipt| receipt.build != published.build && !receipt.rejected);
        earlier
    }

    /// Where no list is stored. boat's times are serial numbers.
    fn once_published(&self) -> Vec<&Receipt> {
        let mut builds: Vec<_> =
            self.builds.iter().filter(|receipt| receipt.published_at.is_some()).collect();
        builds.sort_by_key(|receipt| Reverse(receipt.published_at));
        builds
    }

    /// The builds that will have had the name before `next`, once that has it.
    pub fn succession_for(&self, next: &BuildId) -> Vec<BuildId> {
        // A published build that was lost leaves no list, and those before it are still worth going back to.
        let builds = match self.published() {
            Some(published) => [published].into_iter().chain(self.earlier()).collect(),
            None => self.once_published(),
        };
        let kept = builds.into_iter().filter(|receipt| !receipt.rejected && receipt.build != *next);
        kept.take(MAX_EARLIER).map(|receipt| receipt.build.clone()).collect()
    }

    /// Whether a build has the name or is about to get it. Its receipt says so before the name moves.
    pub fn is_named(&self, receipt: &Receipt) -> bool {
        let named_at = self.published().and_then(|published| published.published_at);
        self.published.as_ref() == Some(&receipt.build)
            || (!receipt.rejected && self.published.is_some() && receipt.published_at > named_at)
    }

    pub fn next_serial(&self) -> u64 {
        self.builds.iter().filter_map(|receipt| receipt.serial).max().unwrap_or(0).saturating_add(1)
    }
}
