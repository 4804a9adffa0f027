//! What a sandbox can do beyond any machine.

use std::time::Duration;

use async_trait::async_trait;
use tmpl_agent::Reply;
use tmpl_agent::gateway_protocol::{self, Trust};
use tmpl_agent::protocol::Request;
use tmpl_backend::agent_client::{self, AgentLink};
use tmpl_backend::machine_abilities::{Downloads, ManySteps, Provider, Relay};
use tmpl_backend::outbound_dialer::Duplex;
use tmpl_backend::timeout::within;
use tmpl_backend::{Machine, SaveOptions};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_model::guest::{INTERNAL_TIMEOUT, boat};
use tmpl_model::project::Cache;

use super::{BOOT, BoatMachine};
use crate::boat::exec::ANY_MARK;
use crate::boat::network::NAMESPACE;

/// They are removed before the disk is saved.
const LOGS: &str = "/home/user/.ascii";
const BASE_VERSION: &str = "cat /home/user/.base-image-version 2>/dev/null || echo unknown";

#[async_trait(?Send)]
impl ManySteps for BoatMachine {
    async fn set_network(&self, wanted: bool) -> Result<()> {
        if self.shell.offline.get() == wanted { self.shell.set_network(wanted).await } else { Ok(()) }
    }

    async fn set_caches(&self, caches: &[Cache]) -> Result<()> {
        if !self.has_caches.get() && caches.is_empty() {
            return Ok(());
        }
        let name = |cache: &Cache| {
            format!("{}{}", if cache.sees_secrets() { "private-" } else { "" }, cache.id(&cache.key))
        };
        let mut pairs: Vec<_> = caches.iter().map(|cache| [cache.path.clone(), name(cache)]).collect();
        // One may lie in another.
        pairs.sort();
        let done = self.shell.run_internal(boat::CACHES.argv(pairs.concat())).await;
        self.has_caches.set(done.is_err() || !caches.is_empty());
        done.map(drop)
    }

    async fn settle(&self) -> Result<()> {
        let both = format!("(\n{})\n{}", boat::REAP.text, boat::SETTLE.text);
        let printed = self
            .shell
            .run_internal(["/bin/sh", "-c", &both, "settle", ANY_MARK].map(String::from).into())
            .await?;
        if printed.ends_with("resolver\n") { Err(SaveOptions::changed_resolver()) } else { Ok(()) }
    }
}

#[async_trait(?Send)]
impl Relay for BoatMachine {
    async fn start_relay(&self, mut trust: Trust, program: &str) -> Result<(String, Box<dyn Duplex>)> {
        if self.is_trusting.replace(true) {
            let message =
                "the step cannot be tried again, since its last try may have left the gateway's certificate";
            return Err(Error::failed(message).hint("build again"));
        }
        trust.transient.push(LOGS.into());
        let relay = gateway_protocol::Relay { trust, namespace: NAMESPACE.into(), program: program.into() };
        let mut stream = self.open(Request::Relay(relay)).await?;
        let answer = async { agent_client::explained(self, agent_client::receive(&mut stream).await).await };
        let bundle = within(INTERNAL_TIMEOUT, answer, agent_client::silent).await?;
        self.was_relayed.set(true);
        Ok((bundle, Box::new(stream)))
    }

    async fn explained(&self, ended: Reply<()>) -> Result<()> {
        agent_client::explained(self, ended).await.map(|()| self.is_trusting.set(false))
    }
}

#[async_trait(?Send)]
impl Downloads for BoatMachine {
    async fn fetch(&self, file: &str, timeout: Duration) -> Result<Digest> {
        self.shell.fetch(file, timeout).await
    }

    async fn extract(&self, archive: &str, strip: usize, folder: &str, timeout: Duration) -> Result<()> {
        self.shell.extract(archive, strip, folder, timeout).await
    }
}

#[async_trait(?Send)]
impl Provider for BoatMachine {
    fn time_lost(&self) -> Duration {
        self.shell.account.api().map_or(Duration::ZERO, |api| api.retry_policy().time_lost())
    }

    fn boot_command(&self) -> Vec<String> {
        boat::TRIM_LOG.argv(BOOT)
    }

    async fn pin_apt(&self, suite: &str, sources: &str) -> Result<()> {
        <dyn Machine>::run_internal(self, boat::BASE.argv([suite, sources])).await.map(drop)
    }

    async fn base_version(&self) -> Result<String> {
        Ok(<dyn Machine>::run_internal(self, ["/bin/sh", "-c", BASE_VERSION].map(String::from).into())
            .await?
            .trim()
            .into())
    }
}
