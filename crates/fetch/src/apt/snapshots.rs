//! Finds one's way in time in a snapshot archive.
//!
//! Such an archive answers for any moment with the last state that it took in before it, and so for a moment
//! that it has not reached with a state that will change. Only a hash tells that it has what was pinned.

use jiff::Timestamp;
use tmpl_base::error::Result;
use tmpl_model::pin::{IndexPin, Source};

use super::release::Release;
use super::shared_state::{Archives, Attempts};
use crate::net::FetchError;

const DAY: i64 = 86_400;
/// How often Debian's takes in a state.
const IMPORT_INTERVAL: i64 = DAY / 4;
/// No release was in an archive for less.
const SHORTEST_LIFE: i64 = 180 * DAY;
/// How many of those are searched for a release that has left the archive.
const LIVES: i64 = 20;

/// What the archive says of a suite at one moment.
pub(super) enum Probe {
    Found(Box<Release>),
    Absent,
    Failed(FetchError),
}

/// Where to ask for the files of a pinned suite.
pub(super) struct Moment {
    pub server: String,
    /// The date of the archive's newest index, if the pinned one is newer still.
    pub behind: Option<Timestamp>,
}

impl Archives {
    pub(super) async fn probe(&self, source: &Source, date: Timestamp) -> Result<Probe> {
        let (server, mut attempts) = (source.snapshot.at(date), Attempts::default());
        let request = Self::read_release(&self.snapshots, &server, &source.suite);
        let found = self.ask(&server, &mut attempts, request).await?;
        Ok(match (found, attempts.into_last()) {
            (Some(release), _) => Probe::Found(release.into()),
            (_, Some(fault)) if !fault.is_absent() => Probe::Failed(fault),
            _ => Probe::Absent,
        })
    }

    /// The snapshot that holds the pinned index, or else the one of the lock's `date`.
    ///
    /// They differ if the lock was made from a mirror that was behind or ahead of the snapshot archive. Then the
    /// indexes' own dates guide a search, in growing strides and then by halves.
    pub(super) async fn moment_of(
        &self,
        source: &Source,
        index: IndexPin,
        date: Timestamp,
    ) -> Result<Moment> {
        let now = Timestamp::now().as_second();
        let start = date.as_second().min(now);
        let moment = |second, behind| Moment { server: source.snapshot.at(at(second)), behind };
        if !source.snapshot.is_dated() {
            return Ok(moment(start, None));
        }
        let (mut early, mut late, mut next) = (index.released.as_second(), None, start);
        while late.is_none_or(|late| late - early > 60) {
            match self.probe(source, at(next)).await? {
                Probe::Found(found) if found.sha256() == index.sha256 => {
                    self.keep_release(&found).await?;
                    return Ok(moment(next, None));
                }
                Probe::Found(found) if found.date > index.released => late = Some(next),
                Probe::Found(found) if next == now => return Ok(moment(start, Some(found.date))),
                Probe::Found(_) => early = next,
                // The archive had not begun.
                Probe::Absent if next < start => early = next,
                // The suite had left it.
                Probe::Absent if next > start => late = Some(next),
                Probe::Absent | Probe::Failed(_) => break,
            }
            let stride = (next - start).max(IMPORT_INTERVAL);
            next = late.map_or((next + stride).min(now), |late| early.midpoint(late));
        }
        Ok(moment(start, None))
    }

    /// The last midnight at which the archive had a suite that it no longer has.
    pub(super) async fn last_day_of(&self, source: &Source, now: Timestamp) -> Result<Option<Timestamp>> {
        if !matches!(self.probe(source, now).await?, Probe::Absent) {
            return Ok(None);
        }
        let today = now.as_second() - now.as_second().rem_euclid(DAY);
        let (mut present, mut absent) = (None, today);
        loop {
            let next = match present {
                Some(present) if absent - present <= DAY => return Ok(Some(at(present))),
                Some(present) => present + (absent - present) / DAY / 2 * DAY,
                None if today - absent < SHORTEST_LIFE * LIVES => absent - SHORTEST_LIFE,
                None => return Ok(None),
            };
            match self.probe(source, at(next)).await? {
                Probe::Found(_) => present = Some(next),
                Probe::Absent => absent = next,
                Probe::Failed(_) => return Ok(None),
            }
        }
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}
