//! Creates a machine's container, and starts its agent.

use std::rc::Rc;

use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use tmpl_agent::container_protocol::{Request, Setup};
use tmpl_backend::agent_client::silent;
use tmpl_backend::timeout::within;
use tmpl_backend::{Origin, Purpose, Spec};
use tmpl_base::error::{Context, Error, Kind, Result, with_cleanup};

use super::agent::{DETACH_KEYS, Handover, InitConnection, is_missing};
use super::exec::START_TIMEOUT;
use super::machine::Container;
use super::mounts::probe_name;
use super::{Daemon, labels};

const MAX_REFILLS: u32 = 4;

impl Container {
    pub async fn start(daemon: Rc<Daemon>, origin: Origin<'_>, spec: &Spec) -> Result<Self> {
        let facts = daemon.context.interrupt.guard(daemon.while_alive(daemon.engine.facts())).await?;
        let isolation = daemon.isolation_for(spec, facts)?;
        let claim = daemon.claim()?;
        let mut machine = Self::new(daemon.clone(), &claim.id, isolation, spec.fork_info.clone());
        machine.claim = Some(claim);
        match daemon.while_alive(machine.boot(origin, spec)).await {
            Ok(()) => Ok(machine),
            Err(error) => with_cleanup(Err(error), machine.remove().await),
        }
    }

    async fn boot(&mut self, origin: Origin<'_>, spec: &Spec) -> Result<()> {
        let daemon = self.daemon.clone();
        self.image = match origin {
            Origin::Disk(..) => return Err(Error::usage("Docker cannot boot a disk")),
            Origin::Provider => return Err(Error::usage("Docker has no machine of a provider")),
            Origin::Rootfs(tar) => daemon.import(tar, &self.id).await?,
            Origin::Snapshot(snapshot) => {
                self.parent = Some(snapshot.clone());
                snapshot.0.clone()
            }
        };
        let mut labels =
            daemon.names.labels([(labels::MACHINE, self.id.clone()), (labels::HOME, daemon.home_id())]);
        if let Some(fork_info) = &spec.fork_info {
            let doing = || "cannot encode JSON";
            labels.insert(labels::FORK_INFO.into(), serde_json::to_string(fork_info).context(doing)?);
            labels.insert(labels::ISOLATION.into(), serde_json::to_string(&self.isolation).context(doing)?);
        }
        let (mut body, mut host) = daemon.container_for(spec, &self.isolation);
        (body.image, body.labels) = (Some(self.image.clone()), Some(labels));
        let agent = self.agent_volume(false).await?;
        let extra_hosts = if spec.sandbox.read_only { self.extra_hosts().await? } else { Vec::new() };
        let accounts = self.add_mounts(spec, &mut body, &mut host).await?;
        let (caches, new_caches) = daemon.caches_for(&spec.sandbox.caches).await?;
        host.mounts
            .get_or_insert_default()
            .extend(caches.into_iter().chain([self.scratch_volume("/tmp"), agent]));
        if spec.sandbox.read_only {
            host.mounts.get_or_insert_default().push(self.writable_copy("/run"));
            host.extra_hosts = Some(extra_hosts);
        }
        if let Some(services) = &spec.compose {
            let started = self.start_services(services, spec.sandbox.network, &mut body, &mut host);
            daemon.context.interrupt.guard(started).await?;
        }
        self.groups = super::machine::groups_of(&host);
        self.run_with_retries(spec, &body, &host).await?;
        // Only a container that has started holds on to the volume that it has from the probe.
        if self.writer.is_some() {
            daemon.remove_container(&probe_name(&self.id)).await?;
        }
        self.finish_mounts(spec, accounts).await?;
        self.fill_caches(&new_caches).await
    }

    pub(super) async fn create(&self, name: &str, body: ContainerCreateBody) -> Result<()> {
        let engine = &self.daemon.engine;
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        engine
            .api
            .create_container(Some(options), body)
            .await
            .map(drop)
            .map_err(engine.cannot("create a container"))
    }

    async fn run_with_retries(
        &mut self,
        spec: &Spec,
        body: &ContainerCreateBody,
        host: &HostConfig,
    ) -> Result<()> {
        let (daemon, mut wants_socket, mut refills) = (self.daemon.clone(), spec.fork_info.is_some(), 0);
        loop {
            let handover =
                if wants_socket { daemon.handover(&self.id, &self.isolation.runtime).await? } else { None };
            let has_socket = handover.is_some();
            let Err(error) = self.run(spec, body, host.clone(), handover).await else { return Ok(()) };
            // Another run may still be filling the agent's volume, or `gc` may have just removed it.
            let refill = is_missing(&error) && refills < MAX_REFILLS;
            if error.kind() != Kind::Failed || !(refill || has_socket) {
                return Err(error);
            }
            daemon.remove_container(&self.name).await?;
            daemon.remove_socket(&self.id)?;
            if refill {
                refills += 1;
                self.agent_volume(true).await?;
            } else {
                // The daemon may not see the home.
                wants_socket = false;
            }
        }
    }

    async fn run(
        &mut self,
        spec: &Spec,
        body: &ContainerCreateBody,
        mut host: HostConfig,
        handover: Option<Handover>,
    ) -> Result<()> {
        let (daemon, engine) = (self.daemon.clone(), &self.daemon.clone().engine);
        host.mounts.get_or_insert_default().extend(handover.as_ref().map(Handover::mount));
        self.create(&self.name, ContainerCreateBody { host_config: Some(host), ..body.clone() }).await?;
        if spec.compose.is_some() && spec.sandbox.network {
            self.join_named_network().await?;
        }
        let cannot = engine.cannot("start a container");
        let streams = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stderr: true,
            stream: true,
            detach_keys: Some(DETACH_KEYS.into()),
            ..Default::default()
        };
        let init = engine.api.attach_container(&self.name, Some(streams)).await.map_err(&cannot)?;
        engine.api.start_container(&self.name, None).await.map_err(&cannot)?;
        self.agent_errors = Default::default();
        self.init_connection = Some(InitConnection::new(init, self.agent_errors.clone())?);

        let left =
            spec.fork_info.as_ref().map(|fork_info| fork_info.expires.duration_since(jiff::Timestamp::now()));
        let request = Request::Prepare(Setup {
            is_step: spec.purpose == Purpose::Build,
            read_only: spec.sandbox.read_only,
            has_network: self.isolation.network != "none",
            lease_seconds: left.map_or(0, |left| left.as_secs().max(0).unsigned_abs() + 1),
            handover: handover.as_ref().map(|_| Handover::path_in_guest()),
            last_command: self.hand_back(),
        });
        let prepared = daemon.context.interrupt.guard(within(START_TIMEOUT, self.ask(&request), silent));
        self.isolation.kernel = match handover {
            Some(handover) => handover.during(prepared).await?,
            None => prepared.await?,
        };
        Ok(())
    }
}
