//! How long a call is repeated while boat fails or says "not yet". That depends on what giving up would lose.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use tmpl_backend::interrupt::Interrupt;
use tmpl_base::ui::{Ui, seconds};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::errors::{Answer, Refusal};

/// While boat has not been seen to answer, and for the clean-up after an outage that was given up on.
const UNANSWERED: Duration = Duration::from_secs(2);
/// For a run that has nothing to lose.
const OUTAGE: Duration = Duration::from_secs(45);
/// boat counts requests by the minute.
const THROTTLED: Duration = Duration::from_secs(90);
const NOT_YET: Duration = Duration::from_secs(180);
/// No sandbox lives longer.
const LONGEST_PHASE: Duration = Duration::from_secs(30 * 86_400);
const FIRST_NOTICE: Duration = Duration::from_secs(2);
const NEXT_NOTICE: Duration = Duration::from_secs(60);

pub struct RetryPolicy {
    ui: Ui,
    interrupt: Interrupt,
    /// When each phase that is under way times out. All calls share them, since the run waits for the last anyway.
    phases: watch::Sender<Vec<Instant>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_answering: bool,
    /// Takes the place of `OUTAGE` once the run has started a sandbox.
    with_work: Option<Duration>,
    /// The outage that the user has been told of: its start, and the last notice.
    outage: Option<(Instant, Instant)>,
    earlier_outages: Duration,
}

/// Until this is dropped or times out, no call gives up.
pub struct Phase<'a>(&'a RetryPolicy, Instant);

/// The tries of one call.
pub struct Retry<'a> {
    retry_policy: &'a RetryPolicy,
    started: Instant,
    was_answering: bool,
    pause: Option<Duration>,
}

impl RetryPolicy {
    pub fn new(ui: &Ui, interrupt: &Interrupt) -> Self {
        let (phases, state) = Default::default();
        Self { ui: ui.clone(), interrupt: interrupt.clone(), phases, state }
    }

    /// From now on, every call waits at least this long.
    pub fn hold_work(&self, least: Duration) {
        self.state().with_work = Some(least);
    }

    pub fn phase(&self, timeout: Duration) -> Phase<'_> {
        let end = Instant::now() + timeout.min(LONGEST_PHASE);
        self.phases.send_modify(|ends| ends.push(end));
        Phase(self, end)
    }

    pub fn last_phase_end(&self) -> Option<Instant> {
        self.phases.borrow().iter().max().copied()
    }

    /// Returns once a phase may last beyond `moment`.
    pub async fn phase_beyond(&self, moment: Instant) {
        // It fails only without a sender, and `self` has that.
        _ = self.phases.subscribe().wait_for(|ends| ends.iter().any(|&end| end > moment)).await;
    }

    /// All the time that this run has waited for boat to be back.
    pub fn time_lost(&self) -> Duration {
        let state = self.state();
        state.earlier_outages + state.outage.map_or(Duration::ZERO, |(since, _)| since.elapsed())
    }

    pub fn retry(&self) -> Retry<'_> {
        Retry {
            retry_policy: self,
            started: Instant::now(),
            was_answering: self.state().is_answering,
            pause: None,
        }
    }

    /// Whether a call that is safe to repeat is worth repeating.
    pub fn may_pass(&self, refusal: &Refusal) -> bool {
        // Before any work, a gateway's 404 is more likely a wrong address than a deployment.
        refusal.did_nothing_yet()
            || refusal.may_pass()
            || (refusal.is_gateways_404() && self.state().with_work.is_some())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end_outage(&self, is_answering: bool) -> Option<Duration> {
        let mut state = self.state();
        state.is_answering = is_answering;
        let lasted = state.outage.take()?.0.elapsed();
        state.earlier_outages += lasted;
        Some(lasted)
    }
}

impl Drop for Phase<'_> {
    fn drop(&mut self) {
        self.0.phases.send_modify(|ends| {
            if let Some(index) = ends.iter().position(|&end| end == self.1) {
                ends.swap_remove(index);
            }
        });
    }
}

impl Retry<'_> {
    /// Pauses before the next try, or gives up and returns the refusal.
    pub async fn after(&mut self, mut refusal: Refusal) -> Answer<()> {
        let RetryPolicy { ui, interrupt, .. } = self.retry_policy;
        // What a starting sandbox refuses may be the hold on its `start`, which is in a race.
        let longest = Duration::from_secs(if refusal.is_not_yet() { 1 } else { 5 });
        let pause = self.pause.map_or(Duration::from_millis(200), |last| (last * 2).min(longest));
        self.pause = Some(pause);
        // Asking about a start that is in progress can itself cost a start.
        let least = Duration::from_secs(if refusal.is("idempotency_in_progress") { 2 } else { 0 });
        let (now, end) = (Instant::now(), self.end(&refusal));
        let mut next = now + refusal.retry_after.unwrap_or(pause).max(pause).max(least).min(LONGEST_PHASE);
        // Work is worth a last try, even if boat has asked for longer.
        if self.retry_policy.state().with_work.is_some() && now < end {
            next = next.min(end);
        }
        if next <= end {
            ui.detail(format!("  {refusal}; asking again"));
            self.tell(&refusal, next, end);
            // Ctrl-C brings the end nearer, but a clean-up must still get through.
            if interrupt.guard(sleep_until(next).map(Ok)).await.is_ok() || next <= self.end(&refusal) {
                sleep_until(next).await;
                return Ok(());
            }
        }
        refusal.waited = self.retry_policy.end_outage(false);
        Err(refusal)
    }

    pub fn succeeded(self) {
        if self.pause.is_none() {
            self.retry_policy.state().is_answering = true;
        } else if let Some(lasted) = self.retry_policy.end_outage(true) {
            self.retry_policy.ui.note(format!("boat answers again, after {}", seconds(lasted)));
        }
    }

    fn end(&self, refusal: &Refusal) -> Instant {
        let goes_on = self.retry_policy.interrupt.check().is_ok();
        let outage = match self.was_answering {
            true => self.retry_policy.state().with_work.filter(|_| goes_on).unwrap_or(OUTAGE),
            false => UNANSWERED,
        };
        let span = match refusal.retry_after {
            _ if refusal.is_not_yet() => outage.max(NOT_YET),
            Some(_) => outage.max(THROTTLED),
            None => outage,
        };
        (self.started + span)
            .max(self.retry_policy.last_phase_end().filter(|_| goes_on).unwrap_or(self.started))
    }

    fn tell(&self, refusal: &Refusal, next: Instant, end: Instant) {
        let (mut state, now) = (self.retry_policy.state(), Instant::now());
        let since = match state.outage {
            Some((since, told)) if now > told + NEXT_NOTICE => since,
            None if next > self.started + FIRST_NOTICE && self.was_answering => self.started,
            _ => return,
        };
        state.outage = Some((since, now));
        self.retry_policy
            .ui
            .note(format!("waiting for boat for up to {} more: {refusal}", seconds(end - now)));
    }
}
