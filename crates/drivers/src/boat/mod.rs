//! The `boat` backend: templates on boat.dev, which has no custom images. A build is a sandbox that ran
//! every step and was stopped, with a saved snapshot of it where the plan allows one.

mod agent;
mod agent_transport;
mod api;
mod concurrent_builds;
mod detached_command;
mod downloads;
mod errors;
mod exec;
mod files;
mod forks;
mod gc_and_renew;
mod hold_start_hook;
mod home_cleanup;
mod lease;
mod machine;
mod network;
mod quota;
mod receipts;
mod rehearsal;
mod retry;
mod run_locks;
mod sandbox;
mod sandbox_name;
mod saved_snapshots;
mod start;
mod stop;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tmpl_backend::optional::{Deduplicate, Expiry, PlannedWork, Quota, Rehearsal, Rehearse, Resize};
use tmpl_backend::{
    Backend, BackendContext, CachedLayer, Capabilities, Catalog, Change, Checkpoints, Finding, ForkInfo,
    Freed, Machine, Obstacle, Origin, Purpose, Query, Requirements, Runtime, Snapshots, Spec, Sweep,
};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::{Arch, BackendKind, Size};
use tmpl_model::project::BoatSettings;
use tmpl_model::receipt::{BuildHistory, BuildId, Receipt, SnapshotId};

use api::Api;
use machine::BoatMachine;

const LONGEST_LEASE: Duration = Duration::from_secs(30 * 86_400);

struct Boat(Rc<Account>);

/// The project's part of a boat account, shared by the backend and its machines.
struct Account {
    context: BackendContext,
    settings: BoatSettings,
    /// Made on first use, so that what needs no account needs no key.
    api: OnceCell<Api>,
    limits: tokio::sync::OnceCell<quota::Limits>,
    runs: run_locks::Runs,
    /// Of the builds that `record` has returned.
    expiries: RefCell<BTreeMap<BuildId, Option<Timestamp>>>,
    /// How many this run has.
    machines: Cell<usize>,
}

pub fn backend(context: BackendContext, settings: BoatSettings) -> Backend {
    // A sandbox that is left behind is paid for until its lease ends.
    context.interrupt.allow_cleanup(Duration::from_secs(600));
    let account = Rc::new(Account {
        settings,
        api: OnceCell::new(),
        limits: tokio::sync::OnceCell::new(),
        runs: run_locks::Runs::new(context.home.clone()),
        expiries: RefCell::default(),
        machines: Cell::new(0),
        context,
    });
    let boat = Rc::new(Boat(account));
    Backend {
        capabilities: Capabilities {
            checkpoints: Checkpoints::EndOnly,
            is_shared: true,
            is_remote: true,
            ..Capabilities::default()
        },
        quota: Some(boat.clone()),
        expiry: Some(boat.clone()),
        resize: Some(boat.clone()),
        deduplicate: Some(boat.clone()),
        rehearse: Some(boat.clone()),
        ..Backend::new(BackendKind::Boat, boat.clone(), boat)
    }
}

impl Boat {
    fn refuse_or_warn(&self, spec: &Spec) -> Result<()> {
        let fork = spec.purpose == Purpose::Fork;
        let lacking = [
            (!spec.sandbox.mounts.is_empty(), "mount a folder of this machine", "copy it in with `tmpl cp`"),
            (spec.sandbox.read_only, "make a disk read-only", "leave out `--read-only`"),
            (spec.sandbox.runtime.is_some(), "use another runtime", "leave out `--runtime`"),
            (fork && !spec.sandbox.caches.is_empty(), "keep a cache between forks", "leave out `--cache`"),
            (
                spec.fork_info.as_ref().is_some_and(|it| {
                    start::ttl_until(it.expires, Timestamp::now()).unsigned_abs() > LONGEST_LEASE.as_secs()
                }),
                "lease a sandbox for more than 30 days",
                "give a shorter `--lease`",
            ),
        ];
        if let Some((_, what, remedy)) = lacking.into_iter().find(|(asked, ..)| *asked) {
            return Err(Error::usage(format!("boat cannot {what}")).hint(remedy));
        }
        if !spec.sandbox.caches.is_empty() {
            self.0.context.ui.warn("boat keeps no `cache` between builds, so each starts empty");
        }
        Ok(())
    }
}

impl Account {
    fn api(&self) -> Result<&Api> {
        if let Some(api) = self.api.get() {
            return Ok(api);
        }
        let api = Api::from_env(&self.context.ui, &self.context.interrupt)?;
        Ok(self.api.get_or_init(|| api))
    }
}

#[async_trait(?Send)]
impl Runtime for Boat {
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        let arch = (self.0.context.arch != Arch::Amd64).then(|| Obstacle {
            problem: "boat has only amd64 machines".into(),
            remedy: "give `--arch amd64`".into(),
        });
        Ok(arch.into_iter().chain(self.0.limits().await?.fit(need.size).err()).collect())
    }

    async fn diagnose(&self) -> Vec<Finding> {
        let finding =
            |subject: &str, outcome, optional| Finding { subject: subject.into(), outcome, optional };
        let limits = match self.0.limits().await {
            Ok(limits) => limits,
            Err(error) => return vec![finding("boat account", Err(error), false)],
        };
        let (plan, largest) = (limits.sandbox_plan_key.as_deref().unwrap_or("unknown"), limits.largest());
        let kept = if limits.trial() || !self.0.settings.saved_snapshots() {
            "stopped sandboxes"
        } else {
            "saved snapshots"
        };
        vec![
            finding(
                "boat account",
                Ok(format!("plan {plan}, sizes up to {} ({})", largest.name, largest.size)),
                false,
            ),
            finding("templates", self.0.check_retention().await.map(|()| format!("kept as {kept}")), false),
            finding("starts", limits.afford(1).map(|_| "a sandbox can start now".into()), true),
        ]
    }

    async fn sweep(&self, _: Sweep) -> Result<()> {
        self.0.context.interrupt.guard(self.0.sweep()).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        self.refuse_or_warn(spec)?;
        let from = match origin {
            Origin::Snapshot(snapshot) => Some(snapshot),
            Origin::Provider => None,
            _ => {
                return Err(
                    Error::usage("boat has no custom images").hint("use an image with `provider = \"boat\"`")
                );
            }
        };
        Ok(Box::new(BoatMachine::start(self.0.clone(), from, spec).await?))
    }

    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        self.0.forks(wanted).await
    }

    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        self.0.fork_info(id).await
    }

    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>> {
        Ok(Box::new(self.0.attach(id).await?))
    }
}

#[async_trait(?Send)]
impl Snapshots for Boat {
    async fn lookup(&self, _parent: Option<&SnapshotId>, _key: &Digest) -> Result<Option<CachedLayer>> {
        Ok(None)
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.0.delete(&saved_snapshots::sandbox_of(snapshot)).await
    }

    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.0.collect(dry_run).await
    }

    /// A cache ends with its machine.
    async fn drop_caches(&self, _dry_run: bool) -> Result<Vec<Freed>> {
        Ok(Vec::new())
    }

    async fn usage(&self) -> Result<u64> {
        Ok(0)
    }
}

#[async_trait(?Send)]
impl Catalog for Boat {
    async fn read(&self, template: &str, _: Query<'_>) -> Result<BuildHistory> {
        self.0.record(template).await
    }

    async fn store(&self, receipt: &Receipt, _: Change) -> Result<()> {
        self.0.keep(receipt).await
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.0.keep(receipt).await?;
        self.0.publish(receipt).await
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.0.forget(receipt).await
    }
}

#[async_trait(?Send)]
impl Quota for Boat {
    async fn admit(&self, work: &[PlannedWork]) -> Result<Vec<String>> {
        self.0.admit(work).await
    }
}

#[async_trait(?Send)]
impl Expiry for Boat {
    fn expires(&self, receipt: &Receipt) -> Option<Timestamp> {
        self.0.expiries.borrow().get(&receipt.build).copied().flatten()
    }

    async fn renew(&self, receipt: &Receipt, timeout: Duration) -> Result<()> {
        self.0.renew(receipt, timeout).await
    }
}

#[async_trait(?Send)]
impl Resize for Boat {
    async fn resize(&self, id: &str, size: Size) -> Result<Size> {
        self.0.resize(id, size).await
    }
}

#[async_trait(?Send)]
impl Deduplicate for Boat {
    async fn deduplicate(&self, ours: &Receipt, before: &BuildHistory) -> Result<Option<Receipt>> {
        self.0.deduplicate(ours, before).await
    }
}

#[async_trait(?Send)]
impl Rehearse for Boat {
    async fn rehearsal(&self, size: Option<Size>) -> Result<Rehearsal<'_>> {
        self.0.rehearsal(size).await
    }
}
