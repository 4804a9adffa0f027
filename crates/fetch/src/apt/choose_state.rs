//! Chooses the state to lock: the mirrors' present one, as far as the snapshot archive has it too.
//!
//! Mirrors drop a state within hours, so a lock of one that the snapshot archive never takes in soon builds nowhere.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use tmpl_base::error::{Error, Result};
use tmpl_model::pin::{Bootstrap, Source};

use super::release::Release;
use super::shared_state::{Archives, Attempts};
use super::snapshots::Probe;
use crate::net::{FetchError, origin, shown};

/// The most updates that are left out for the sake of a state that is known to last.
const LONGEST_LAG: SignedDuration = SignedDuration::from_hours(24);
/// A lock that the mirrors can serve does not wait longer for the snapshot archive.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A suite's index, not yet trusted.
pub(super) struct Offer {
    pub suite: String,
    pub server: String,
    pub release: Release,
}

impl Archives {
    /// The lock's date, and an offer for each of the archive's suites.
    pub(super) async fn offers(&self, archive: &Bootstrap) -> Result<(Timestamp, Vec<Offer>)> {
        let now = Timestamp::now();
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let sources = archive.sources();
        let present = join_all(sources.iter().map(|source| self.present(archive, source, now))).await;

        let (mut offers, mut date) = (Vec::new(), now);
        for (source, offer) in sources.iter().zip(present) {
            match offer {
                Ok(offer) => offers.push(offer),
                // Backports end years before their release, which must not go back with them.
                Err(_) if archive.is_extra(&source.suite) && date < now => {}
                Err(error) if archive.is_extra(&source.suite) || !self.has_history(source) => {
                    return Err(error);
                }
                Err(error) => date = date.min(self.last_day_of(source, now).await?.ok_or(error)?),
            }
        }
        if date == now {
            let lasting = sources.iter().zip(offers).map(|(source, offer)| self.lasting(source, offer, now));
            return Ok((now, try_join_all(lasting).await?));
        }
        let offers = try_join_all(sources.iter().map(|source| self.past(source, date))).await?;
        self.ui.warn(format!(
            "{} {} has left its archive and gets no updates; the pin is its last state, of {}",
            archive.distribution,
            archive.suite,
            date.strftime("%F")
        ));
        Ok((date, offers))
    }

    fn has_history(&self, source: &Source) -> bool {
        self.mirrors.allow_snapshots() && source.snapshot.is_dated()
    }

    async fn present(&self, archive: &Bootstrap, source: &Source, now: Timestamp) -> Result<Offer> {
        let suite = &source.suite;
        let mirrors = self.mirrors.of(archive, source).into_iter().map(|mirror| (mirror, &self.downloads));
        let snapshot = self.mirrors.allow_snapshots().then(|| (source.snapshot.at(now), &self.snapshots));
        let mut attempts = Attempts::default();
        let mut hint = "check the suite's name, or set TMPL_APT_MIRROR to a mirror that has it";
        for (server, downloads) in mirrors.chain(snapshot) {
            let unexpired = async {
                let release = Self::read_release(downloads, &server, suite).await?;
                let Some(end) = release.valid_until().filter(|end| *end < now) else { return Ok(release) };
                hint = "set TMPL_APT_MIRROR to a mirror that is up to date, or correct this machine's clock";
                Err(FetchError::Refused(format!("its index expired on {end}, and may lack security updates")))
            };
            if let Some(release) = self.ask(&server, &mut attempts, unexpired).await? {
                self.warn_of(&attempts, &format!("the index of {suite}"));
                return self.offer(source, &server, release).await;
            }
        }
        let error = Error::failed(format!("cannot fetch the index of {} {suite}", archive.distribution));
        Err(self.explain(error, &attempts).hint(hint))
    }

    /// A mirror's `offer`, or the state just before it if the snapshot archive has only that so far.
    async fn lasting(&self, source: &Source, offer: Offer, now: Timestamp) -> Result<Offer> {
        let (server, Offer { suite, release, .. }) = (source.snapshot.at(now), &offer);
        if !self.has_history(source) || offer.server == shown(&server) {
            return Ok(offer);
        }
        let probe = tokio::time::timeout(TIMEOUT, self.probe(source, now)).await;
        let doubt = match probe.unwrap_or(Ok(Probe::Failed(FetchError::Stalled(TIMEOUT))))? {
            Probe::Found(kept) if kept.sha256() == release.sha256() || kept.date > release.date => {
                return Ok(offer);
            }
            Probe::Found(kept) if release.date.duration_since(kept.date) <= LONGEST_LAG => {
                self.ui.note(format!(
                    "the snapshot archive does not have {suite} of {} yet, so the pin is that of {}",
                    release.date, kept.date
                ));
                return self.offer(source, &server, *kept).await;
            }
            Probe::Found(kept) => format!("has {suite} only up to {}", kept.date),
            Probe::Absent => format!("has no {suite}"),
            Probe::Failed(fault) => format!("could not be asked ({fault})"),
        };
        self.ui.warn(format!(
            "the snapshot archive {} {doubt}, so this lock may build only while a mirror has its state",
            origin(&server)
        ));
        Ok(offer)
    }

    async fn past(&self, source: &Source, date: Timestamp) -> Result<Offer> {
        let (server, suite) = (source.snapshot.at(date), &source.suite);
        let (why, hint) = match self.probe(source, date).await? {
            Probe::Found(release) => return self.offer(source, &server, *release).await,
            Probe::Absent => ("it has no such suite".into(), "check the image's `suite` and `extra_suites`"),
            Probe::Failed(fault) => (fault.to_string(), fault.hint()),
        };
        let error =
            Error::failed(format!("cannot fetch the index of {suite} as it was when its release ended"));
        Err(error.detail(format!("{}: {why}", shown(&server))).hint(hint))
    }

    async fn offer(&self, source: &Source, server: &str, release: Release) -> Result<Offer> {
        self.keep_release(&release).await?;
        Ok(Offer { suite: source.suite.clone(), server: shown(server), release })
    }
}
