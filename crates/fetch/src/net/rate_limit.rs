//! Sits out a server that limits its clients, where no other server has the file.
//!
//! The first request to be refused waits and asks again, and all others wait behind it: a server that counts
//! requests counts the refused ones too.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reqwest::Response;
use tmpl_base::ui::Ui;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::FetchError;

/// How long a server may refuse without a break.
const TIMEOUT: Duration = Duration::from_secs(600);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Throttle {
    /// Held while waiting. Says why, once the server has been given up on.
    turn: Mutex<Option<String>>,
    has_answered: AtomicBool,
}

impl Throttle {
    pub async fn send<F: Future<Output = Result<Response, FetchError>>>(
        &self,
        ui: &Ui,
        server: &str,
        attempt: impl Fn() -> F,
    ) -> Result<Response, FetchError> {
        let (mut turn, mut pause, mut deadline) = (None, FIRST_PAUSE, None);
        if let Some(why) = &*self.turn.lock().await {
            return Err(FetchError::Busy(why.clone()));
        }
        loop {
            let outcome = attempt().await;
            let Some((why, asked)) = self.refusal(&outcome) else { return outcome };
            drop(outcome);
            let until = Instant::now() + asked.max(pause);
            let given_up = match &mut turn {
                Some(held) => held,
                none => none.insert(self.turn.lock().await),
            };
            if until > *deadline.get_or_insert(Instant::now() + TIMEOUT) {
                let span = |wait: Duration| humantime::format_duration(Duration::from_secs(wait.as_secs()));
                given_up.get_or_insert(match asked > TIMEOUT {
                    true => format!("{why}, and asks to be left alone for {}", span(asked)),
                    false => format!("{why}, and {} of waiting would not get past that", span(TIMEOUT)),
                });
            }
            if let Some(why) = &**given_up {
                return Err(FetchError::Busy(why.clone()));
            }
            ui.note_once(&format!("waiting for {server}: {why}"));
            sleep_until(until).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// What the server said, and how long it asked for, if that means "not now".
    fn refusal(&self, outcome: &Result<Response, FetchError>) -> Option<(String, Duration)> {
        match outcome {
            Ok(response) => {
                self.has_answered.store(true, Relaxed);
                let asked = super::retry_after(response.headers()).unwrap_or_default();
                let is_busy = [429, 502, 503, 504].contains(&response.status().as_u16());
                is_busy.then(|| (FetchError::of_status(response).to_string(), asked))
            }
            // A limit in its firewall. One that never answered is rather out of this machine's reach.
            Err(fault @ FetchError::Unreachable(_)) if self.has_answered.load(Relaxed) => {
                Some((fault.to_string(), Duration::ZERO))
            }
            Err(_) => None,
        }
    }
}
