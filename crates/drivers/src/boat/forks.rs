//! Forks that outlive a command. Labels are too short for all that is known of one, so that is a file in it.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tmpl_backend::{ForkInfo, Purpose, Spec};
use tmpl_base::error::{self, Error, Result};
use tmpl_base::target::Size;
use tmpl_model::guest::boat;

use super::Account;
use super::errors::Answer;
use super::exec::Shell;
use super::machine::{BOOT, BoatMachine};
use super::quota::{KINDS, Kind};
use super::sandbox::{self, Sandbox, is_id};
use super::sandbox_name::Stage;
use super::start::ttl_until;

/// Relative to /home/user.
pub const FORK_INFO: &str = ".tmpl/tenancy.json";
const SAVE_TIMEOUT: Duration = Duration::from_secs(3600);
/// Each call takes a connection, and so an open file.
const CALLS_AT_ONCE: usize = 8;
/// boat tells its time in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

impl Account {
    pub async fn forks(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        let listed = self.list(None).await?.into_iter();
        let mut ids: Vec<_> =
            listed.filter(|it| it.expires().is_some() && wanted(&it.id)).map(|it| it.id).collect();
        ids.sort();
        let tenancies: Vec<_> =
            stream::iter(&ids).map(|id| self.fork_info(id)).buffered(CALLS_AT_ONCE).try_collect().await?;
        Ok(ids.into_iter().zip(tenancies).filter_map(|(id, fork_info)| Some((id, fork_info?))).collect())
    }

    async fn fork(&self, id: &str) -> Result<Option<Sandbox>> {
        let found = if is_id(id) { self.find(id).await? } else { None };
        let now = self.api()?.now();
        let leased = |sandbox: &Sandbox| sandbox.expires().is_some_and(|end| end > now);
        Ok(found.filter(|it| self.owns(it) && it.name().stage == Stage::Fork && leased(it)))
    }

    async fn known_fork(&self, id: &str) -> Result<(Sandbox, Kind)> {
        let none = || Error::missing(format!("this project has no fork `{id}`")).hint("`tmpl ps` lists them");
        let sandbox = self.fork(id).await?.ok_or_else(none)?;
        let kind = Kind::named(sandbox.kind.as_deref()).unwrap_or(KINDS[0]);
        Ok((sandbox, kind))
    }

    /// Only a fork that was detached has one.
    pub async fn read_fork_info(&self, id: &str) -> Result<Answer<Option<String>>> {
        let call = self.api()?.get(&format!("/sandboxes/{id}/files")).query("path", FORK_INFO);
        Ok(match call.json::<Value>().await {
            // That is how boat says that there is no such file.
            Err(refusal) if refusal.status == 400 => Ok(None),
            answer => answer.map(|file| file["content"].as_str().map(String::from)),
        })
    }

    pub async fn fork_info(&self, id: &str) -> Result<Option<ForkInfo>> {
        let Some(sandbox) = self.fork(id).await?.filter(|it| !it.stopped()) else { return Ok(None) };
        let file = match self.read_fork_info(id).await? {
            Err(refusal) if refusal.not_running() || refusal.status == 404 => return Ok(None),
            answer => answer?,
        };
        let size = Kind::named(sandbox.kind.as_deref()).map(|kind| kind.size);
        Ok(match serde_json::from_str::<ForkInfo>(&file.unwrap_or_default()) {
            Ok(fork_info) => Some(ForkInfo { size: size.unwrap_or(fork_info.size), ..fork_info }),
            Err(_) => {
                self.context
                    .ui
                    .warn(format!("fork {id} has lost /home/user/{FORK_INFO}; it ends with its lease"));
                None
            }
        })
    }

    pub async fn attach(self: &Rc<Self>, id: &str) -> Result<BoatMachine> {
        let (sandbox, kind) = self.known_fork(id).await?;
        let spec = Spec::new(sandbox.label(sandbox::TEMPLATE).unwrap_or_default(), Purpose::Fork, kind.size);
        Ok(BoatMachine::of(self.clone(), &sandbox, spec, kind))
    }

    /// Names the cause of an `error` in a fork whose lease ends when it `expires`.
    pub async fn why_lost(&self, id: &str, expires: Option<Timestamp>, error: Error) -> Error {
        if !matches!(error.kind(), error::Kind::Capacity | error::Kind::Failed) {
            return error;
        }
        let has_ended = |end: Option<Timestamp>| {
            end.zip(self.api().ok()).is_some_and(|(end, api)| end <= api.now() + CLOCK_SLACK)
        };
        let lease = || Error::failed("the fork's lease ended").hint("give `tmpl fork` a longer `--lease`");
        match self.find(id).await {
            Ok(None) if has_ended(expires) => lease(),
            Ok(None) => Error::failed("the fork was removed"),
            Ok(Some(it)) if it.stopped() && has_ended(it.expires()) => lease(),
            Ok(Some(it)) if it.stopped() => {
                Error::failed(format!("the fork was stopped: {}", it.why())).hint("start a new one")
            }
            _ => {
                let report = error.report();
                let failed = report.details.iter().fold(Error::failed(&report.message), Error::detail);
                report.hints.iter().fold(failed, Error::hint)
            }
        }
    }

    /// boat changes a size only while it resumes a sandbox, so the disk is kept and the processes are not.
    pub async fn resize(self: &Rc<Self>, id: &str, size: Size) -> Result<Size> {
        let (sandbox, old) = self.known_fork(id).await?;
        let new = self.kind_for(size).await?;
        if new == old && !sandbox.stopped() {
            return Ok(new.size);
        }
        self.afford_one().await?;
        let task = self.context.ui.task(format!("stop {id}"));
        self.context.interrupt.guard(self.stop(id, SAVE_TIMEOUT, &task)).await?;
        task.finish(true);

        let api = self.api()?;
        let ttl = || ttl_until(sandbox.expires().unwrap_or_default(), api.now());
        let left_stopped = |error: Error| {
            error.detail(format!("{id} is stopped, with its disk; `tmpl resize` starts it again"))
        };
        let resumed = self.resume(id, &json!({ "type": new.name, "ttlSeconds": ttl() })).await;
        let (resumed, refused) = match resumed.map_err(left_stopped)? {
            Ok(resumed) => (resumed, None),
            Err(refusal) => {
                let back = self.resume(id, &json!({ "ttlSeconds": ttl() })).await;
                (back.and_then(|answer| Ok(answer?)).map_err(left_stopped)?, Some(refusal))
            }
        };
        let start = async {
            self.restored(resumed).await?;
            let shell = Shell::new(self.clone(), id);
            if sandbox.offline() {
                shell.set_network(false).await?;
            }
            // A failed state has no `start`.
            let boot = ["/bin/sh", "-c", r#"[ ! -e "$0" ] || exec "$0" "$@""#].iter().chain(&BOOT);
            shell.run_internal(boat::TRIM_LOG.argv(shell.network_prefix().iter().chain(boot).copied())).await
        };
        self.context.interrupt.guard(start).await?;
        let Some(refusal) = refused else { return Ok(new.size) };
        let error = match refusal.is("type_too_small") {
            true => Error::usage(format!(
                "the disk of {id} is too large for boat's `{}` (type_too_small)",
                new.name
            ))
            .detail(&refusal.message)
            .hint("free some of its disk, or make a new fork with `tmpl fork --size`"),
            false => refusal.into(),
        };
        Err(error.detail(format!("{id} is running again as `{}` ({})", old.name, old.size)))
    }
}
