//! Ends a sandbox: with its disk saved, without that, or altogether.

use std::time::Duration;

use serde_json::{Value, json};
use tmpl_base::error::{Error, Result};
use tmpl_base::ui::{Task, seconds};

use super::Account;
use super::api::PollBackoff;
use super::errors::{Answer, Refusal};
use super::sandbox::State;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);

impl Account {
    /// Stops a sandbox and waits until its whole disk is saved.
    pub async fn stop(&self, id: &str, timeout: Duration, task: &Task) -> Result<()> {
        let _phase = self.api()?.retry_policy().phase(timeout);
        let mut refused = self.ask_to_stop(id, json!({})).await??;
        let pace = PollBackoff::new();
        loop {
            let sandbox = self.sandbox(id).await?;
            refused = refused.filter(|_| !sandbox.stopped());
            let stop = sandbox.stop.clone().unwrap_or_default();
            let fault = match sandbox.state {
                State::Archived if stop.forced == Some(true) => "its stop was forced",
                State::Archived => return Ok(()),
                State::Error | State::Cancelled => sandbox.why(),
                State::Ready if refused.is_none() && stop.status.as_deref() == Some("superseded") => {
                    "somebody resumed it"
                }
                _ => "",
            };
            if !fault.is_empty() {
                return Err(
                    Error::failed(format!("boat did not save sandbox {id}: {fault}")).hint("try again")
                );
            }
            let (standing, hint) = match (sandbox.failing(), &refused) {
                (Some(why), _) => (
                    format!("boat is failing to save sandbox {id}: {why}"),
                    "a step that blocks the traffic of boat's ascii-agent makes every save fail",
                ),
                (None, Some(refusal)) => (refusal.to_string(), "try again later"),
                (None, None) => {
                    (format!("boat is still saving sandbox {id}"), "raise the template's `save_timeout`")
                }
            };
            if pace.waited() > timeout {
                return Err(
                    Error::failed(format!("gave up after {}: {standing}", seconds(timeout))).hint(hint)
                );
            }
            task.status(&standing);
            if sandbox.failing().is_some() {
                self.context.ui.warn(format!("{standing}; it keeps trying"));
            } else if let Some(elapsed) = pace.notice() {
                self.context.ui.note(format!("{standing} ({})", seconds(elapsed)));
            }
            pace.pause().await;
            if refused.is_some() {
                refused = self.ask_to_stop(id, json!({})).await??;
            }
        }
    }

    /// Stops a sandbox, and drops what was written since its last snapshot.
    pub async fn stop_unsaved(&self, id: &str) -> Result<()> {
        let (mut refused, pace) = (self.force_stop(id).await?, PollBackoff::new());
        while self.sandbox(id).await?.state != State::Archived {
            if pace.waited() > REMOVAL_TIMEOUT {
                let error = Error::capacity(format!("boat has not stopped sandbox {id}"));
                return Err(with_words(error, refused).hint("try again later"));
            }
            pace.pause().await;
            if refused.is_some() {
                refused = self.force_stop(id).await?;
            }
        }
        Ok(())
    }

    async fn force_stop(&self, id: &str) -> Result<Option<Refusal>> {
        match self.ask_to_stop(id, json!({ "force": true })).await? {
            Err(refusal) if refusal.status == 404 => Ok(Some(refusal)),
            answer => Ok(answer?),
        }
    }

    /// Returns a `stop_failed`, which is boat's answer while a sandbox is updating or its saves fail, and was
    /// once its answer for one that has stopped already.
    async fn ask_to_stop(&self, id: &str, body: Value) -> Result<Answer<Option<Refusal>>> {
        Ok(match self.api()?.post(&format!("/sandboxes/{id}/stop"), &body).done().await {
            Err(refusal) if refusal.is("stop_failed") => Ok(Some(refusal)),
            answer => answer.map(|()| None),
        })
    }

    /// Deletes a sandbox in any state, and returns once it is gone. Idempotent.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let (api, path, pace) = (self.api()?, format!("/sandboxes/{id}"), PollBackoff::new());
        let (mut accepted, mut forced, mut refused) = (false, false, None);
        while pace.waited() < REMOVAL_TIMEOUT {
            if !accepted {
                match api.delete(&path).header("x-ascii-confirm-delete", id).done().await {
                    Ok(()) => accepted = true,
                    // It is starting, updating or stopping, or gone.
                    Err(it) if [404, 409].contains(&it.status) || it.is("stop_failed") => refused = Some(it),
                    Err(refusal) => return Err(refusal.into()),
                }
            }
            // The operation itself can stay `blocked` for hours.
            let Some(sandbox) = self.find(id).await? else { return Ok(()) };
            if !accepted && !forced && sandbox.state == State::Archiving {
                forced = self.force_stop(id).await?.is_none();
            }
            pace.pause().await;
        }
        let error = Error::failed(format!("boat has not deleted sandbox {id}"));
        Err(with_words(error, refused).hint("the next `tmpl build` tries again"))
    }
}

fn with_words(error: Error, refusal: Option<Refusal>) -> Error {
    refusal.iter().map(Refusal::to_string).fold(error, Error::detail)
}
