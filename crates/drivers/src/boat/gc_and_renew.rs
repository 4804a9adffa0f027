//! Removes what the project no longer needs, and renews the disks that it does. Only a sandbox with the
//! project's label is ever touched, and only on what a direct look at it and boat's own clock show.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tmpl_backend::Freed;
use tmpl_base::error::{Error, Kind, Result, with_cleanup};
use tmpl_model::receipt::Receipt;

use super::Account;
use super::exec::Shell;
use super::sandbox::{self, Sandbox, State};
use super::sandbox_name::Stage;
use super::saved_snapshots::sandbox_of;

/// How long another runner may be taken to be still saving or checking a build that has no proof.
const IN_FLIGHT: Duration = Duration::from_secs(2 * 3600);

fn template_of(sandbox: &Sandbox) -> &str {
    sandbox.label(sandbox::TEMPLATE).unwrap_or_default()
}

impl Account {
    pub async fn sweep(&self) -> Result<()> {
        let listed = self.list(None).await?;
        let (mut outcome, now) = (Ok(()), self.api()?.now());
        for suspect in listed.iter().filter(|sandbox| self.is_over(sandbox, now)) {
            outcome = with_cleanup(outcome, self.sweep_one(&suspect.id, now).await);
        }
        // The next run tries again, and this one has its own work to do.
        match outcome {
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => self.context.ui.warn(format!("cannot remove what an earlier run left: {error}")),
            Ok(()) => {}
        }
        Ok(())
    }

    fn is_over(&self, sandbox: &Sandbox, now: Timestamp) -> bool {
        let run = sandbox.label(sandbox::RUN);
        match sandbox.name().stage {
            // The auto-stop is the lease.
            Stage::Unnamed | Stage::Working => sandbox.stopped() || self.runs.is_dead(run),
            Stage::Saving => {
                sandbox.state == State::Error || sandbox.stopped_for(IN_FLIGHT, now) || self.runs.is_dead(run)
            }
            // One that has stopped sooner can be started again by `resize`.
            Stage::Fork => sandbox.stopped() && sandbox.expires().is_none_or(|end| end <= now),
            Stage::Built | Stage::Failed => sandbox.data_expired_at.is_some(),
            Stage::Newer => false,
        }
    }

    async fn sweep_one(&self, id: &str, now: Timestamp) -> Result<()> {
        let Some(sandbox) = self.find(id).await?.filter(|it| self.owns(it) && self.is_over(it, now)) else {
            return Ok(());
        };
        let template = template_of(&sandbox);
        let saved = self.saved(template, id).await?.filter(|saved| !saved.failed());
        let leased = sandbox.expires().is_some_and(|end| end > now);
        match sandbox.name().stage {
            Stage::Built if saved.is_some() => return Ok(()),
            // A fork that its user has renamed.
            Stage::Unnamed if leased && (sandbox.stopped() || self.read_fork_info(id).await??.is_some()) => {
                return Ok(());
            }
            Stage::Unnamed if self.stored(id, saved.as_ref()).await?.is_some() => {
                self.context.ui.warn(format!(
                    "leaving {id}, a build of `{template}` that somebody has renamed; its name held its proofs"
                ));
                return Ok(());
            }
            _ => {}
        }
        self.context.ui.note(format!("removing sandbox {id}, which an earlier run of `{template}` left"));
        self.erase(template, id).await
    }

    pub async fn forget(&self, receipt: &Receipt) -> Result<()> {
        let id = sandbox_of(&receipt.snapshot);
        if let Some(sandbox) = self.find(&id).await? {
            // Another runner may have given it the name since the receipt was read.
            if sandbox.name().published != super::receipts::number_of(receipt) {
                return Ok(());
            }
            let run = sandbox.label(sandbox::RUN);
            let foreign = !self.runs.is_this(run) && !self.runs.is_dead(run);
            let in_flight =
                foreign && receipt.proofs.is_empty() && !sandbox.stopped_for(IN_FLIGHT, self.api()?.now());
            if in_flight || !self.owns(&sandbox) {
                self.context.ui.note(format!("leaving {id}, which another runner may still be checking"));
                return Ok(());
            }
        }
        self.erase(&receipt.template, &id).await
    }

    /// Removes a sandbox that is no build.
    pub async fn delete(&self, id: &str) -> Result<()> {
        match self.find(id).await? {
            Some(sandbox) if self.owns(&sandbox) && sandbox.name().stage != Stage::Built => {
                self.erase(template_of(&sandbox), id).await
            }
            _ => Ok(()),
        }
    }

    pub async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        let mut freed = Vec::new();
        for sandbox in self.list(None).await?.iter().filter(|it| it.name().stage == Stage::Failed) {
            if !dry_run {
                self.delete(&sandbox.id).await?;
            }
            freed.push(Freed {
                what: format!("sandbox {}, a failed state of {}", sandbox.id, template_of(sandbox)),
                bytes: 0,
            });
        }
        Ok(freed)
    }

    /// Only a resume and a new stop are documented to restart a disk's 14 days.
    pub async fn renew(self: &Rc<Self>, receipt: &Receipt, timeout: Duration) -> Result<()> {
        let (id, template) = (sandbox_of(&receipt.snapshot), &receipt.template);
        // The plan may allow by now what it did not then.
        if self.save(template, &id, timeout).await?.is_some() {
            return Ok(());
        }
        let task = self.context.ui.task(format!("{template}: renew {id}"));
        let body = json!({ "ttlSeconds": self.settings.lease().as_secs().max(1) });
        let before = self.latest_snapshot(&id).await?;
        let sandbox = self.resume(&id, &body).await?.map_err(Error::from)?;
        let held = async {
            let shell = Shell::new(self.clone(), &id);
            let _lease = self.lease(&id)?;
            shell.hold().await?;
            self.restored(sandbox).await?;
            shell.was_held().await
        };
        // Unless `start` is known not to have run, nothing of this machine is saved.
        let stopped = match self.context.interrupt.guard(held).await {
            Ok(true) => self.stop(&id, timeout, &task).await,
            Ok(false) => self.undo_start(receipt, &id, before).await,
            Err(error) => with_cleanup(Err(error), self.stop_unsaved(&id).await),
        };
        task.finish(stopped.is_ok());
        stopped
    }

    /// boat also takes a snapshot every minute, and forks the newest.
    async fn undo_start(&self, receipt: &Receipt, id: &str, snapshot: Value) -> Result<()> {
        self.stop_unsaved(id).await?;
        if self.latest_snapshot(id).await? == snapshot {
            return Ok(());
        }
        self.amend(receipt, |name| name.stage = Stage::Failed).await?;
        let Receipt { template, build, .. } = receipt;
        Err(Error::capacity(format!(
            "boat ran `start` while {template}@{build} was renewed, and saved what it wrote"
        ))
        .detail("its forks would all share that, so it is no longer a build")
        .hint(format!("run `tmpl build {template}` again")))
    }

    async fn latest_snapshot(&self, id: &str) -> Result<Value> {
        let latest: Value = self.api()?.get(&format!("/sandboxes/{id}/snapshots/latest")).json().await?;
        Ok(latest["snapshot"]["id"].clone())
    }
}
