//! All that a run has learnt of the project's files, so that a later one can tell whether it would learn the same.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tmpl_base::digest::Digest;

use super::git::Answers;
use super::line_endings::Conversion;
use super::stat::Stat;
use super::{ProjectPath, Tree};

/// Every way in which a `Tree` looks at the disk has a list here. What was absent counts too.
#[derive(Serialize, Deserialize)]
pub struct ObservedReads {
    git: Answers,
    conversions: Vec<(ProjectPath, (Digest, Conversion))>,
    stats: Vec<(ProjectPath, Option<Stat>)>,
    listings: Vec<(ProjectPath, Digest)>,
    bytes: Vec<(ProjectPath, Digest)>,
    heads: Vec<((ProjectPath, u64), Digest)>,
}

impl Tree {
    /// `None` if a look has failed, since that may go otherwise next time.
    pub fn observed_reads(&self) -> Option<ObservedReads> {
        Some(ObservedReads {
            git: self.git.answers()?,
            conversions: self.conversions.all(Clone::clone)?,
            stats: self.stats.all(Clone::clone)?,
            listings: self.listings.all(digest_of_names)?,
            bytes: self.bytes.all(|bytes| Digest::of(bytes))?,
            heads: self.heads.all(Clone::clone)?,
        })
    }

    /// Whether git has given an answer that no earlier sightings had.
    pub fn has_asked_git(&self) -> bool {
        self.git.has_learnt()
    }

    /// Looks at it all again. Bytes are read and compared, so no file's time is trusted.
    pub fn shows(
        &self,
        ObservedReads { git, conversions, stats, listings, bytes, heads }: &ObservedReads,
    ) -> bool {
        let adopted = self.git.adopt(git);
        if adopted {
            self.conversions.extend(conversions);
        }
        stats.iter().all(|(path, then)| self.stat(path).is_ok_and(|now| now == *then))
            && listings
                .iter()
                .all(|(path, then)| self.list(path).is_ok_and(|now| digest_of_names(&now) == *then))
            && (adopted || self.git.confirms(git))
            && bytes.iter().all(|(path, then)| self.read(path).is_ok_and(|now| Digest::of(now) == *then))
            && heads.iter().all(|((path, limit), then)| {
                self.head(path, *limit).is_ok_and(|now| Digest::of(now) == *then)
            })
    }
}

fn digest_of_names(names: &Arc<[String]>) -> Digest {
    Digest::of_fields(names.iter())
}
