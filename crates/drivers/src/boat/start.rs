//! Gets a machine from boat: waits for room, spends one start, and waits until the disk is whole.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tmpl_backend::{Purpose, Spec};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_base::random::random_id;
use tmpl_base::ui::seconds;
use tmpl_model::receipt::SnapshotId;

use super::api::PollBackoff;
use super::errors::{Answer, Refusal};
use super::quota::Kind;
use super::sandbox::{self, Hydration, Sandbox, State, is_id};
use super::{Account, hold_start_hook, saved_snapshots};

const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// boat's `rate_limited` for a full minute is always waited out.
const MINUTE: Duration = Duration::from_secs(61);
/// Lets a `Retry-After` that is as long as `capacity_wait` still get its second try.
const SLACK: Duration = Duration::from_secs(5);

/// The seconds from now until then, as boat's auto-stop takes them.
pub fn ttl_until(end: Timestamp, now: Timestamp) -> i64 {
    (end.duration_since(now).as_secs() + 1).max(1)
}

impl Account {
    /// Returns a sandbox that has a machine, which may still be restoring. After an error nothing is left.
    pub async fn create(&self, from: Option<&SnapshotId>, spec: &Spec, kind: Kind) -> Result<Sandbox> {
        let mut body = json!({
            "type": kind.name,
            "noEnv": true,
            "ttlSeconds": self.settings.lease().as_secs().max(1),
            "labels": {
                sandbox::PROJECT: self.context.project,
                sandbox::TEMPLATE: spec.template,
                sandbox::PURPOSE: format!("{:?}", spec.purpose).to_lowercase(),
                sandbox::RUN: self.runs.this()?,
            },
        });
        // boat would keep a user's commands and their output for 90 days. The forks of a build would inherit
        // this, and a check needs the history after a lost answer.
        if spec.purpose == Purpose::Fork {
            body["monitoring"] = false.into();
        }
        if let Some(fork_info) = &spec.fork_info {
            let left = fork_info.expires.duration_since(Timestamp::now());
            let expires = self.api()?.now().checked_add(left).unwrap_or(fork_info.expires);
            body["ttlSeconds"] = ttl_until(fork_info.expires, Timestamp::now()).into();
            body["labels"][sandbox::EXPIRES] = expires.to_string().into();
            if !spec.sandbox.network {
                body["labels"][sandbox::NETWORK] = "none".into();
            }
        }
        let path = match from {
            Some(SnapshotId(id)) if is_id(id) => format!("/sandboxes/{id}/fork"),
            Some(SnapshotId(name)) => {
                body["from"] = name.as_str().into();
                // Only here can the hold be in place before the sandbox is ready.
                if hold_start_hook::is_needed(spec) {
                    body["files"] = json!([hold_start_hook::file()]);
                }
                "/sandboxes".to_owned()
            }
            None => "/sandboxes".to_owned(),
        };

        // An account that has them off is refused now, and does not lose the disk when the last step is done.
        if spec.purpose == Purpose::Build && path == "/sandboxes" {
            body["snapshots"] = true.into();
        }

        let mut waiting = Instant::now();
        loop {
            // A key for each attempt: boat remembers one that it refused for two minutes.
            let call = self.api()?.post(&path, &body).header("idempotency-key", &random_id(32)?);
            let answer = match call.json::<Value>().await {
                Err(refusal) if refusal.no_room() => {
                    self.wait_for_room(&refusal.to_string(), Some(&refusal), &mut waiting).await?;
                    continue;
                }
                answer => answer.map_err(|refusal| explain(refusal, from, kind))?,
            };
            // A fork's id is at the top, and a new sandbox's is not.
            let id = answer["id"].as_str().or(answer["sandbox"]["id"].as_str()).filter(|id| is_id(id));
            let id = id.ok_or_else(|| Refusal::garbled(&format!("POST {path}")))?;
            match self.context.interrupt.guard(self.booted(id)).await {
                Ok(Some(sandbox)) if self.owns(&sandbox) => return Ok(sandbox),
                Ok(Some(_)) => {
                    let error = Error::failed(format!("boat did not keep the labels of sandbox {id}"))
                        .hint("tmpl finds its builds by them; check BOAT_API_BASE");
                    return with_cleanup(Err(error), self.remove(id).await);
                }
                Ok(None) => {
                    self.wait_for_room("boat found no machine for the sandbox", None, &mut waiting).await?
                }
                Err(error) => return with_cleanup(Err(error), self.remove(id).await),
            }
        }
    }

    /// Starts a stopped sandbox again. The inner error is boat's refusal, after which it is still stopped.
    pub async fn resume(&self, id: &str, body: &Value) -> Result<Answer<Sandbox>> {
        let mut waiting = Instant::now();
        loop {
            match self.api()?.post(&format!("/sandboxes/{id}/resume"), body).once().done().await {
                Err(refusal) if refusal.no_room() => {
                    self.wait_for_room(&refusal.to_string(), Some(&refusal), &mut waiting).await?;
                    continue;
                }
                // A resume has no idempotency key, but the sandbox shows whether it arrived.
                Err(refusal) if !refusal.may_pass() || self.sandbox(id).await?.stopped() => {
                    return Ok(Err(refusal));
                }
                _ => {}
            }
            let booted = self.context.interrupt.guard(self.booted(id)).await?;
            let no_machine =
                || Error::capacity(format!("boat found no machine for sandbox {id}")).hint("try again later");
            return booted.map(Ok).ok_or_else(no_machine);
        }
    }

    async fn wait_for_room(&self, why: &str, refusal: Option<&Refusal>, since: &mut Instant) -> Result<()> {
        // With `-j`, the room may be taken by this very run, which will give it back.
        if refusal.is_some_and(|it| it.is("limit_reached")) && self.machines.get() > 0 {
            *since = Instant::now();
        }
        let mut longest_wait = self.settings.capacity_wait();
        if refusal.is_some_and(|it| it.text("window") == Some("minute")) {
            longest_wait = longest_wait.max(MINUTE);
        }
        let left = longest_wait.saturating_sub(since.elapsed());
        let advised = refusal.and_then(Refusal::advised_wait).unwrap_or(Duration::from_secs(5));
        let demanded = refusal.and_then(|it| it.retry_after).unwrap_or_default();
        if left.is_zero() || demanded > left + SLACK {
            return Err(Error::capacity(why)
                .hint(format!("try again in {}, or raise `capacity_wait` under [boat]", seconds(advised))));
        }
        let pause = advised.max(Duration::from_secs(1)).min(left).max(demanded);
        self.context.ui.note(format!("{why}; trying again in {}", seconds(pause)));
        self.context.interrupt.guard(tokio::time::sleep(pause).map(Ok)).await
    }

    /// `None` if boat cancelled it because no machine was free.
    async fn booted(&self, id: &str) -> Result<Option<Sandbox>> {
        // A start has been spent, and the sandbox outlasts an outage for as long as its lease.
        self.api()?.retry_policy().hold_work(self.settings.lease());
        let pace = PollBackoff::new();
        while pace.waited() < BOOT_TIMEOUT {
            let Some(sandbox) = self.find(id).await? else { return Ok(None) };
            match sandbox.state {
                State::Ready => return Ok(Some(sandbox)),
                State::Cancelled => return Ok(None),
                State::Starting => pace.pause().await,
                _ => return Err(did_not_start(&sandbox)),
            }
        }
        Err(Error::capacity(format!("boat had not started sandbox {id} after {}", seconds(BOOT_TIMEOUT)))
            .hint("try again later"))
    }

    /// `ready` does not mean restored, and what is written before that may be lost.
    pub async fn restored(&self, mut sandbox: Sandbox) -> Result<()> {
        if sandbox.hydrated == Some(true) {
            return Ok(());
        }
        let (id, timeout, ui) = (sandbox.id.clone(), self.settings.restore_timeout(), &self.context.ui);
        let (pace, task) = (PollBackoff::new(), ui.task(format!("boat restores {id}")));
        // The most entries that each phase has had. A phase that is tried again has made no progress by that.
        let mut reached = BTreeMap::new();
        let (mut standing, mut moved) = ("waiting".to_owned(), Duration::ZERO);
        while sandbox.hydrated != Some(true) {
            // It is absent whenever the sandbox is slow to answer.
            if let Some(Hydration { phase, entries_done, percent }) = sandbox.hydration.take() {
                let (phase, done) = (phase.unwrap_or_else(|| "copying".into()), entries_done.unwrap_or(0));
                standing = format!("{phase}, {:.0}%, {done} files", percent.unwrap_or(0.0));
                if reached.get(&phase).is_none_or(|&most| done > most) {
                    reached.insert(phase, done);
                    moved = pace.waited();
                }
            }
            if sandbox.stopped() {
                return Err(did_not_start(&sandbox));
            } else if pace.waited() - moved > timeout {
                let stall = seconds(timeout);
                let message =
                    format!("boat had not restored sandbox {id}, with no progress for {stall} ({standing})");
                return Err(
                    Error::capacity(message).hint("try again later, or raise `restore_timeout` under [boat]")
                );
            } else if let Some(elapsed) = pace.notice() {
                ui.note(format!("boat is still restoring sandbox {id}: {standing} ({})", seconds(elapsed)));
            }
            task.status(&standing);
            pace.pause().await;
            sandbox = self.sandbox(&id).await?;
        }
        task.finish(true);
        Ok(())
    }
}

fn did_not_start(sandbox: &Sandbox) -> Error {
    Error::capacity(format!("boat stopped sandbox {} while it was starting: {}", sandbox.id, sandbox.why()))
        .hint("try again later")
}

fn explain(refusal: Refusal, from: Option<&SnapshotId>, kind: Kind) -> Error {
    let source = from.map(saved_snapshots::sandbox_of).unwrap_or_default();
    let error = if refusal.is("type_too_small") {
        Error::usage(format!("the template's disk does not fit boat's `{}`", kind.name))
            .hint("give the `--size` that it was built at, or build it again at this one with `--force`")
    } else if refusal.is("snapshot_data_expired") {
        Error::failed(format!("boat has erased the disk of {source}, 14 days after its stop"))
            .hint("run `tmpl build`")
    } else if refusal.not_found() && from.is_some() {
        Error::capacity(format!("the build in {source} was removed in the meantime")).hint("try again")
    } else {
        return refusal.into();
    };
    error.detail(refusal.to_string())
}
