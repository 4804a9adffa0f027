//! `doctor` for this backend.

use std::io::Seek;
use std::rc::Rc;

use tmpl_backend::{Finding, Machine, Origin, Purpose, Spec, WatchMethod};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::target::Size;
use tmpl_model::project::Network;
use tmpl_model::receipt::Isolation;

use super::helper::Helper;
use super::machine::Sandbox;
use super::start::MEMORY_MONITOR;
use super::{Store, pasta, watch};

impl Store {
    /// Stops at the first need that fails, since each later one stands on it.
    pub(super) async fn diagnose(self: &Rc<Self>) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut add = |subject: &str, optional, outcome: Result<String>| {
            let passed = outcome.is_ok();
            findings.push(Finding { subject: subject.into(), outcome, optional });
            passed
        };
        let identity = self.identity();
        let who = identity.clone().map(|identity| match identity.map {
            Some(_) => "an ordinary user with subordinate ids".to_owned(),
            None => "root".to_owned(),
        });
        if let (true, Ok(identity)) = (add("user", false, who), identity)
            && add(
                "namespaces",
                false,
                Helper::start(libc::CLONE_NEWNS, identity.map.as_ref()).map(|_| "can be made".into()),
            )
        {
            let trial = self.trial(Network::None).await;
            add(
                "overlay and seccomp",
                false,
                trial.clone().map(|had| format!("a machine starts on Linux {}", had.kernel)),
            );
            if let Ok(had) = trial {
                let pinned = self.trial(Network::Pinned).await;
                add("gateway", false, pinned.map(|_| "what a pinned step sends out comes to tmpl".into()));
                add("watch", true, watching());
                add("cgroups", true, limits(&had));
                add("pasta", true, self.trial(Network::Open).await.and_then(|_| network()));
            }
        }
        findings
    }

    /// Starts a machine with an empty root.
    async fn trial(self: &Rc<Self>, network: Network) -> Result<Isolation> {
        let mut tar =
            tar::Builder::new(self.context.home.spool()?).into_inner().context(|| "cannot write a file")?;
        tar.rewind().context(|| "cannot write a file")?;
        let spec = Spec::new("doctor", Purpose::Check, Size::new(1, 1)).with_network(network);
        let machine = Box::new(Sandbox::start(self.clone(), Origin::Rootfs(tar), &spec).await?);
        let had = machine.isolation();
        machine.discard().await.map(|()| had)
    }
}

fn watching() -> Result<String> {
    match watch::obstacle() {
        None if watch::method(WatchMethod::Mount) == WatchMethod::Calls => Err(Error::failed(
            "steps are watched in the slower way, since /dev/fuse cannot be opened",
        )
        .hint("run `sudo modprobe fuse` and `sudo chmod 666 /dev/fuse`, as most distributions have it")),
        None => Ok("steps and checks learn the files that the tracer misses".into()),
        Some(why) => Err(Error::failed(format!("steps cannot be watched, since {why}"))
            .hint("tmpl widens their inputs instead, as on other backends; see docs/watching.md")),
    }
}

fn limits(had: &Isolation) -> Result<String> {
    let monitored = had.protections.iter().any(|name| name == MEMORY_MONITOR);
    let limits = [
        ("memory", !monitored),
        ("swap", had.swap_limited && !monitored),
        ("cores", had.cores.is_some()),
        ("processes", had.processes.is_some()),
    ];
    let missing: Vec<_> = limits.iter().filter(|(_, had)| !had).map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Ok("memory, swap, cores and processes are limited".into());
    }
    let instead = if monitored { "; tmpl limits memory by measuring it, which is less exact" } else { "" };
    Err(Error::failed(format!("no cgroup limits {}{instead}", missing.join(", "))).hint(
        "run tmpl in a unit with `Delegate=yes`, as by `systemd-run --scope -p Delegate=yes`, with `--user` unless \
         you are root; for a container, see Limits in docs/local.md",
    ))
}

/// After a trial, which has found out whether pasta works.
fn network() -> Result<String> {
    pasta::find().map(|_| "guests get a network of their own".into()).map_err(|error| {
        let instead = format!("guests get only HTTP and HTTPS, through tmpl's proxy: {error}");
        error.report().hints.iter().fold(Error::failed(instead), Error::hint)
    })
}
