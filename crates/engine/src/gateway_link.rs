//! What ties a machine to the gateway during one step: its connections are handed over, or a relay in it serves them.

use std::convert::Infallible;
use std::time::Duration;

use tmpl_agent::gateway_protocol::Trust;
use tmpl_backend::Machine;
use tmpl_backend::machine_abilities::{Intercept, Relay, Trusted};
use tmpl_backend::timeout::within;
use tmpl_base::error::{Error, Kind, Result};
use tmpl_base::ui::seconds;
use tmpl_base::wait::LONGEST_WORK;
use tmpl_fetch::gateway::{Gateway, RELAY_PROGRAM, RelaySettings, Relaying};

use crate::Run;
use crate::job::{public, time_lost};

/// A program that waits this long for an answer may give up.
const HARMFUL_OUTAGE: Duration = Duration::from_secs(10);

pub enum Link<'a> {
    Connections(&'a dyn Intercept, Trusted),
    Relay(Relayed<'a>),
}

pub struct Relayed<'a> {
    machine: &'a dyn Machine,
    relay: &'a dyn Relay,
    bundle: String,
    relaying: Relaying,
    has_ended: bool,
    lost_before: Duration,
}

impl Run<'_> {
    pub(super) async fn link<'a>(
        &self,
        machine: &'a dyn Machine,
        gateway: &Gateway,
        trust: Trust,
    ) -> Result<Link<'a>> {
        if let Some(intercept) = machine.abilities().intercept {
            return Ok(Link::Connections(intercept, intercept.trust(trust).await?));
        }
        let relay = machine.abilities().relay.ok_or_else(|| {
            Error::usage(format!("{} cannot pin what a step fetches", self.workspace.backend.kind))
                .hint("give the step `network = true` or `network = false`")
        })?;
        let pin = self.plan.base.lock.as_ref().and_then(|lock| lock.apt());
        let dated =
            pin.iter().flat_map(|pin| pin.archive.sources().into_iter().map(|it| it.snapshot.at(pin.date)));
        let settings = RelaySettings {
            archives: dated.map(|address| format!("{}/", address.trim_end_matches('/'))).collect(),
            why_private: |url| public(url).err(),
            ui: self.workspace.ui().clone(),
        };
        let (bundle, stream) = relay.start_relay(trust, RELAY_PROGRAM).await?;
        let relaying = gateway.serve_relay(stream, settings);
        Ok(Link::Relay(Relayed {
            machine,
            relay,
            bundle,
            relaying,
            has_ended: false,
            lost_before: time_lost(machine),
        }))
    }
}

impl Link<'_> {
    /// The guest's file of all the authorities that it trusts.
    pub fn bundle(&self) -> &str {
        match self {
            Self::Connections(_, trusted) => &trusted.bundle,
            Self::Relay(relayed) => &relayed.bundle,
        }
    }

    /// While the step runs.
    pub async fn carry(&mut self, gateway: &Gateway) -> Result<Infallible> {
        match self {
            Self::Connections(intercept, _) => hand_over(*intercept, gateway).await,
            Self::Relay(relayed) => {
                let ended = relayed.relaying.ended().await;
                relayed.has_ended = true;
                relayed.relay.explained(ended).await?;
                Err(Error::failed("the gateway's relay in the sandbox ended too soon"))
            }
        }
    }

    /// After the step, and before the gateway is asked about it: a relay's news comes late.
    pub async fn catch_up<T>(&mut self, ended: Result<T>) -> Result<T> {
        let Self::Relay(relayed) = self else { return ended };
        if ended.as_ref().is_err_and(|error| error.kind() != Kind::Failed) {
            return ended;
        }
        let lost = time_lost(relayed.machine).saturating_sub(relayed.lost_before);
        match (ended, relayed.end().await) {
            // That may be why the step failed.
            (Err(error), Err(broken)) => Err(broken.detail(error.to_string())),
            (Err(error), Ok(())) if lost >= HARMFUL_OUTAGE && relayed.relaying.was_used() => {
                let why =
                    format!("the sandbox was out of reach for {}, and so was the gateway", seconds(lost));
                Err(Error::capacity(why).detail(error.to_string()).hint("try again"))
            }
            (ended, closed) => closed.and(ended),
        }
    }

    /// The guest then has no trace of the gateway.
    pub async fn close(self) -> Result<()> {
        match self {
            Self::Connections(intercept, trusted) => intercept.distrust(trusted).await,
            Self::Relay(mut relayed) => relayed.end().await,
        }
    }
}

impl Relayed<'_> {
    async fn end(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_ended, true) {
            return Ok(());
        }
        let late = |waited| Error::failed(format!("the gateway's relay has not ended within {waited}"));
        // It may have to visit every file.
        within(LONGEST_WORK, async { self.relay.explained(self.relaying.end().await).await }, late).await
    }
}

async fn hand_over(intercept: &dyn Intercept, gateway: &Gateway) -> Result<Infallible> {
    loop {
        match intercept.next_outbound().await {
            Ok((outbound, stream)) => gateway.serve(outbound, stream),
            Err(error) => {
                // If the machine has ended, the job's own end says better why.
                tokio::time::sleep(Duration::from_secs(5)).await;
                return Err(error);
            }
        }
    }
}
