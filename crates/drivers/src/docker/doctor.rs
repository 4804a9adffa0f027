//! For `doctor`: tries what this backend needs of a daemon.

use std::rc::Rc;

use bollard::models::NetworkCreateRequest;
use tmpl_backend::{Finding, Purpose, Spec};
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_base::target::Size;

use super::engine::DaemonInfo;
use super::{Daemon, compose, labels, sweep};

pub async fn diagnose(daemon: Result<&Rc<Daemon>>) -> Vec<Finding> {
    let finding = |subject: &str, optional, outcome| Finding { subject: subject.into(), outcome, optional };
    let reached = async { daemon.clone()?.engine.facts().await }.await;
    let (daemon, facts) = match daemon.and_then(|daemon| Ok((daemon, reached?))) {
        Ok(both) => both,
        Err(error) => return vec![finding("Docker", false, Err(error))],
    };
    vec![
        finding("Docker", false, Ok(format!("{} at {}", facts.product, daemon.engine.endpoint))),
        finding(
            "Docker's guest agent",
            false,
            daemon.agent_volume_name().await.map(|name| format!("its volume is {name}")),
        ),
        finding("Docker's networking", false, networking(daemon, facts).await),
        finding("Docker's storage", true, storage(facts)),
        finding("Docker's limits", false, limits(daemon, facts)),
        finding("runsc", daemon.settings.runtime.is_none(), runtime(daemon, facts)),
        finding("Compose", true, compose::program().await.map(|_| "installed".into())),
    ]
}

/// Making a bridge needs the same firewall rules as a step's network does.
async fn networking(daemon: &Daemon, facts: &DaemonInfo) -> Result<String> {
    if facts.info.ipv4_forwarding == Some(false) {
        return Err(Error::failed("IPv4 forwarding is off, so steps have no network")
            .hint("run `sysctl net.ipv4.ip_forward=1` where the daemon is"));
    }
    if let Some(name) = &daemon.settings.network {
        let found = daemon.engine.api.inspect_network(name, None).await;
        found.map_err(daemon.engine.cannot(format!("find the network `{name}` of [docker]")))?;
    }
    let claim = daemon.claim()?;
    let labels = Some(daemon.names.labels([(labels::MACHINE, claim.id.clone())]));
    let request = NetworkCreateRequest { name: labels::machine(&claim.id), labels, ..Default::default() };
    let made =
        daemon.engine.api.create_network(request).await.map_err(daemon.engine.cannot("create a network"));
    let removed = daemon.remove_machine(&claim.id).await.and_then(|()| sweep::release(claim));
    with_cleanup(made, removed).map(|_| "a bridge can be made".into())
}

fn storage(facts: &DaemonInfo) -> Result<String> {
    match facts.info.driver.as_deref().unwrap_or("unknown") {
        "fuse-overlayfs" => Err(Error::failed(
            "with fuse-overlayfs, a guest may still see the old files of a folder that it removed and made again",
        )
        .hint("set `\"storage-driver\": \"overlay2\"` in the daemon's daemon.json")),
        driver => Ok(format!("the driver is {driver}")),
    }
}

fn limits(daemon: &Daemon, facts: &DaemonInfo) -> Result<String> {
    daemon.require_limits(facts)?;
    Ok(if daemon.settings.unlimited { "not required" } else { "memory and processes" }.into())
}

fn runtime(daemon: &Daemon, facts: &DaemonInfo) -> Result<String> {
    let runtime = daemon.runtime(&Spec::new("", Purpose::Fork, Size::SMALL), facts)?;
    if daemon.settings.runtime.is_none() && !super::container_config::is_sandbox(&runtime) {
        return Err(Error::failed(format!(
            "it is not registered, so forks share the host's kernel under {runtime}"
        ))
        .hint("install gVisor, run `runsc install`, and restart Docker"));
    }
    Ok(format!("forks run on {runtime}"))
}
