//! All that a run has learnt of the project's files, so that a later one can tell whether it would learn the same.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Entry, ProjectPath, Tree};
use crate::digest::Digest;

/// Every way in which a `Tree` looks at the disk has a list here. What was absent counts too.
#[derive(Serialize, Deserialize)]
pub struct Sightings {
    stats: Vec<(ProjectPath, Option<(Entry, u64)>)>,
    listings: Vec<(ProjectPath, Digest)>,
    tracked: Vec<(ProjectPath, bool)>,
    bytes: Vec<(ProjectPath, Digest)>,
    heads: Vec<((ProjectPath, u64), Digest)>,
}

impl Tree {
    /// `None` if a look has failed, since that may go otherwise next time.
    pub fn sightings(&self) -> Option<Sightings> {
        Some(Sightings {
            stats: self.stats.all(Clone::clone)?,
            listings: self.listings.all(digest_of_names)?,
            tracked: self.git.tracked.all(Clone::clone)?,
            bytes: self.bytes.all(|bytes| Digest::of(bytes))?,
            heads: self.heads.all(Clone::clone)?,
        })
    }

    /// Looks at it all again. Bytes are read and compared, so no file's time is trusted.
    pub fn shows(&self, Sightings { stats, listings, tracked, bytes, heads }: &Sightings) -> bool {
        stats.iter().all(|(path, then)| self.stat(path).is_ok_and(|now| now == *then))
            && listings
                .iter()
                .all(|(path, then)| self.list(path).is_ok_and(|now| digest_of_names(&now) == *then))
            && tracked.iter().all(|(path, then)| self.tracked(path).is_ok_and(|now| now == *then))
            && bytes.iter().all(|(path, then)| self.read(path).is_ok_and(|now| Digest::of(now) == *then))
            && heads.iter().all(|((path, limit), then)| {
                self.head(path, *limit).is_ok_and(|now| Digest::of(now) == *then)
            })
    }
}

fn digest_of_names(names: &Arc<[String]>) -> Digest {
    Digest::of_fields(names.iter())
}
