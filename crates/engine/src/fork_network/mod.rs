//! What a fork has of its host's network: the hosts that `--allow` names, the pinned apt archive, and certificates.

mod guest_files;
mod refusal_log;
mod server;

use std::convert::Infallible;
use std::fs::File;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tmpl_backend::{Machine, Spec};
use tmpl_base::error::{Error, Result};
use tmpl_fetch::allowlist::{Allowlist, PinnedApt, Rule};
use tmpl_model::pin::{AptPin, Lock};

use crate::Workspace;
use crate::certificates::Certificates;

pub use refusal_log::RefusalLog;
pub(super) use server::Server;
pub use server::{NETWORK_SERVER, ServerOrder, serve_network};

/// After the agent has failed to hand over a connection, as when the guest is out of threads.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The flags of `run` and `fork`.
#[derive(Default)]
pub struct NetworkRequest {
    pub allow: Vec<Rule>,
    pub apt_mirror: bool,
    pub host_certificates: bool,
}

#[derive(Default)]
pub(super) struct ForkNetwork {
    /// Present if the fork's connections are carried by tmpl.
    pub reach: Option<Reach>,
    pub certificates: Certificates,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Reach {
    pub rules: Vec<Rule>,
    apt: Option<AptPin>,
}

impl ForkNetwork {
    /// Before `--build` spends money.
    pub fn refuse_remote(workspace: &Workspace, request: &NetworkRequest) -> Result<()> {
        let NetworkRequest { allow, apt_mirror, host_certificates } = request;
        let flags = [
            ("--allow", !allow.is_empty()),
            ("--apt-mirror", *apt_mirror),
            ("--host-certificates", *host_certificates),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, given)| *given)
            && workspace.backend.capabilities.is_remote
        {
            return Err(Error::usage(format!(
                "{} has no `{flag}`: its forks are not on this host's network, and their root could pass any filter",
                workspace.backend.kind
            ))
            .hint("use `--backend local`, `docker` or `qemu`"));
        }
        Ok(())
    }

    pub fn new(workspace: &Workspace, template: &str, request: NetworkRequest) -> Result<Self> {
        let NetworkRequest { allow, apt_mirror, host_certificates } = request;
        let unpinned = || {
            Error::usage(format!("the image of `{template}` pins no apt archive for `--apt-mirror` to serve"))
                .hint("run `tmpl lock`; or leave that flag out, and `--allow` the hosts of its apt sources")
        };
        let apt = apt_mirror.then(|| workspace.apt_pin_of(template)?.ok_or_else(unpinned)).transpose()?;
        Ok(Self {
            reach: (!allow.is_empty() || apt.is_some()).then_some(Reach { rules: allow, apt }),
            certificates: if host_certificates { Certificates::of_host()? } else { Certificates::default() },
        })
    }

    pub fn shape(&self, spec: &mut Spec) -> Result<()> {
        spec.holds_start = self.reach.is_some() || self.certificates.text().is_some();
        if self.reach.is_none() {
            return Ok(());
        }
        if spec.compose.is_some() {
            return Err(Error::usage(format!(
                "`--allow` and `--apt-mirror` cannot hold a fork of `{}`, whose services have a network of their own",
                spec.template
            ))
            .hint("use `--network`, or a template with no `compose` under [fork]"));
        }
        // A failed state would otherwise have all of its step's.
        (spec.sandbox.network, spec.is_intercepted) = (false, true);
        Ok(())
    }
}

impl Reach {
    pub fn open(&self, workspace: &Workspace, log: File) -> Allowlist {
        let apt = self.apt.clone().map(|pin| PinnedApt {
            archives: workspace.archives().clone(),
            pin,
            arch: workspace.context.arch,
        });
        Allowlist::new(self.rules.clone(), apt, log)
    }
}

/// Carries a machine's connections. After each failure it asks `has_ended`, and returns only if that holds.
async fn carry(allowlist: &Allowlist, machine: &dyn Machine, has_ended: impl AsyncFn() -> bool) -> Error {
    let Some(guest) = machine.abilities().intercept else {
        return Error::usage("this backend cannot limit a fork's network").hint("leave out `--allow`");
    };
    loop {
        let error = allowlist.serve(guest).await;
        if has_ended().await {
            return error;
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// For a machine that this process owns. If that ends, its command says better why.
pub(super) async fn carry_for_ever(
    allowlist: Option<Allowlist>,
    machine: &dyn Machine,
) -> Result<Infallible> {
    match allowlist {
        Some(allowlist) => Err(carry(&allowlist, machine, async || false).await),
        None => std::future::pending().await,
    }
}

impl Workspace {
    /// As the checkout has it.
    pub(super) fn apt_pin_of(&self, template: &str) -> Result<Option<AptPin>> {
        let file = self.project.lineage(template, self.backend.kind)?.0.lock_file();
        Ok(Lock::read(&self.project.folder.join(&file), &file)?.and_then(|lock| lock.apt().cloned()))
    }
}
