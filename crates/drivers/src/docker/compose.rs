//! `[fork] compose`: Compose itself starts the services, and tmpl joins them to a network that only they
//! and the fork are on. They are removed by their labels, so that needs neither Compose nor the file.

use std::net::IpAddr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, EndpointSettings, HealthStatusEnum as Health, HostConfig,
    NetworkConnectRequest, NetworkCreateRequest, NetworkingConfig,
};
use tmpl_backend::Services;
use tmpl_backend::timeout::within;
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::ui::seconds;
use tokio::process::Command;

use super::labels;
use super::machine::Container;
use super::sweep::COMPOSE_PROJECT;

const SERVICE: &str = "com.docker.compose.service";
const NO_HOST_ADDRESS: &str = "com.docker.network.bridge.inhibit_ipv4";
/// What the services call the fork.
const FORK_HOST: &str = "fork";
const HEALTH_PAUSE: Duration = Duration::from_millis(100);
/// For Compose to pull or build the images, as long as a step may take by default.
const IMAGES_TIMEOUT: Duration = Duration::from_secs(3600);

impl Container {
    /// Returns once the services are healthy, having put the container to be on their network.
    pub(super) async fn start_services(
        &self,
        services: &Services,
        outside: bool,
        body: &mut ContainerCreateBody,
        host: &mut HostConfig,
    ) -> Result<()> {
        tokio::select! {
            started = self.bring_up(&services.file, outside, body, host) => started,
            late = self.overdue(services) => late,
        }
    }

    /// Ends in an error once the services have had their time. Compose makes no container before it has every image.
    async fn overdue(&self, Services { file, timeout }: &Services) -> Result<()> {
        let (file, listing) =
            (file.display(), || self.daemon.containers(format!("{COMPOSE_PROJECT}={}", self.name)));
        let created = async {
            while listing().await?.is_empty() {
                tokio::time::sleep(HEALTH_PAUSE * 5).await;
            }
            Ok(())
        };
        let late = |limit| {
            Error::failed(format!("Compose has made no service of {file} after {limit}"))
                .hint("fetch their images first, with `docker compose pull`")
        };
        within(IMAGES_TIMEOUT, created, late).await?;
        tokio::time::sleep(*timeout).await;
        let error =
            Error::failed(format!("the services of {file} are not healthy after {}", seconds(*timeout)));
        let states = listing().await?.into_iter().map(|it| {
            let service = it.labels.unwrap_or_default().remove(SERVICE).unwrap_or_default();
            format!("{service}: {}", it.status.unwrap_or_default())
        });
        Err(states
            .fold(error, Error::detail)
            .hint("raise `timeout` under [fork], or try the file with `docker compose up`"))
    }

    async fn bring_up(
        &self,
        file: &Path,
        outside: bool,
        body: &mut ContainerCreateBody,
        host: &mut HostConfig,
    ) -> Result<()> {
        let (daemon, engine) = (&self.daemon, &self.daemon.engine);
        let mut compose = program().await?;
        let labels = daemon.names.labels([
            (labels::MACHINE, self.id.clone()),
            (labels::HOME, daemon.home_id()),
            (labels::CREATED, jiff::Timestamp::now().to_string()),
        ]);
        // A network that the project names is the fork's only way out.
        let internal = !outside || daemon.settings.network.is_some();
        let docker = !engine.facts().await?.podman;
        let network = NetworkCreateRequest {
            name: self.name.clone(),
            internal: Some(internal),
            // An internal network still reaches the host, unless the host has no address on it.
            options: (internal && docker).then(|| [(NO_HOST_ADDRESS.into(), "true".into())].into()),
            labels: Some(labels),
            ..Default::default()
        };
        engine.api.create_network(network).await.map_err(engine.cannot("create the fork's network"))?;
        if !outside && !docker {
            self.refuse_gateway().await?;
        }

        compose.arg("--file").arg(file).args(["--project-name", &self.name, "up", "--detach"]);
        // The older Compose knows nothing of contexts.
        compose.env("DOCKER_HOST", &engine.endpoint.host).env_remove("DOCKER_CONTEXT");
        if let Some(folder) = engine.tls.as_ref().and(engine.endpoint.certificates.as_ref()) {
            compose.env("DOCKER_TLS_VERIFY", "1").env("DOCKER_CERT_PATH", folder);
        }
        let ran = compose
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await
            .context(|| "cannot run Compose")?;
        if !ran.status.success() {
            let said = String::from_utf8_lossy(&ran.stderr);
            let lines: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).collect();
            let error = Error::failed(format!("Compose cannot start the services of {}", file.display()));
            return Err(lines[lines.len().saturating_sub(15)..].iter().copied().fold(error, Error::detail));
        }

        let mut hosts = Vec::new();
        for summary in daemon.containers(format!("{COMPOSE_PROJECT}={}", self.name)).await? {
            let id = summary.id.unwrap_or_default();
            let service = summary.labels.unwrap_or_default().remove(SERVICE).unwrap_or_default();
            let found = self.settled(&id, &service).await?;
            let mode = found.host_config.and_then(|host| host.network_mode).unwrap_or_default();
            let own_network = !matches!(mode.split(':').next(), Some("host" | "none" | "container"));
            if !own_network || found.state.is_none_or(|state| state.running != Some(true)) {
                continue;
            }
            let request =
                NetworkConnectRequest { container: id.clone(), endpoint_config: Some(known_as(&service)) };
            let joined = engine.api.connect_network(&self.name, request).await;
            joined.map_err(engine.cannot(format!("join `{service}` to the fork's network")))?;
            // gVisor cannot reach Docker's own name server.
            let networks =
                self.settled(&id, &service).await?.network_settings.and_then(|settings| settings.networks);
            let address = networks.and_then(|mut networks| networks.remove(&self.name)?.ip_address);
            hosts.extend(
                address.filter(|address| !address.is_empty()).map(|address| format!("{service}:{address}")),
            );
        }
        // Docker would pass other names on to the host's resolver, even from an internal network.
        host.dns = (!outside && docker).then(|| vec!["127.0.0.1".into()]);
        host.extra_hosts = Some(hosts);
        host.network_mode = Some(self.name.clone());
        let endpoints_config = Some([(self.name.clone(), known_as(FORK_HOST))].into());
        body.networking_config = Some(NetworkingConfig { endpoints_config });
        Ok(())
    }

    /// Podman gives the host an address on an internal network when it serves names there.
    async fn refuse_gateway(&self) -> Result<()> {
        let engine = &self.daemon.engine;
        let found = engine.api.inspect_network(&self.name, None).await;
        let ranges = found.map_err(engine.cannot("inspect a network"))?.ipam.and_then(|ipam| ipam.config);
        let mut gateways = ranges.into_iter().flatten().filter_map(|range| range.gateway);
        if gateways.any(|gateway| gateway.parse::<IpAddr>().is_ok()) {
            return Err(Error::usage("this Podman cannot keep a fork with services from reaching the host")
                .hint("give the fork or the check the network, or use Docker Engine"));
        }
        Ok(())
    }

    /// A container is created on one network, and that of a fork with services is theirs.
    pub(super) async fn join_named_network(&self) -> Result<()> {
        let (Some(name), engine) = (&self.daemon.settings.network, &self.daemon.engine) else {
            return Ok(());
        };
        let request = NetworkConnectRequest { container: self.name.clone(), endpoint_config: None };
        let joined = engine.api.connect_network(name, request).await;
        joined.map_err(engine.cannot(format!("join the fork to the network `{name}` of [docker]")))
    }

    /// Waits for a service's own health check.
    async fn settled(&self, id: &str, service: &str) -> Result<ContainerInspectResponse> {
        let engine = &self.daemon.engine;
        loop {
            let found = engine.api.inspect_container(id, None).await;
            let found = found.map_err(engine.cannot(format!("inspect the service `{service}`")))?;
            let state = found.state.clone().unwrap_or_default();
            let health = state.health.unwrap_or_default();
            let failed = |how: String| {
                Error::failed(format!("the service `{service}` {how}"))
                    .hint("try the file with `docker compose up`")
            };
            match (state.running, state.exit_code, health.status) {
                (Some(false), Some(code @ 1..), _) => return Err(failed(format!("exited with {code}"))),
                (Some(true), _, Some(Health::UNHEALTHY)) => {
                    let said = health.log.and_then(|mut log| log.pop()?.output).unwrap_or_default();
                    return Err(said.lines().take(15).fold(failed("is unhealthy".into()), Error::detail));
                }
                (Some(true), _, Some(Health::STARTING)) => tokio::time::sleep(HEALTH_PAUSE).await,
                _ => return Ok(found),
            }
        }
    }
}

fn known_as(name: &str) -> EndpointSettings {
    EndpointSettings { aliases: Some(vec![name.to_owned()]), ..Default::default() }
}

/// Docker's plug-in, or else the program of its own.
pub async fn program() -> Result<Command> {
    let plug_in = || {
        let mut docker = Command::new("docker");
        docker.arg("compose");
        docker
    };
    if plug_in().arg("version").output().await.is_ok_and(|ran| ran.status.success()) {
        return Ok(plug_in());
    }
    which::which("docker-compose").map(Command::new).map_err(|_| {
        Error::usage("`compose` under [fork] needs Docker Compose, which is not installed")
            .hint("install the `docker compose` plug-in, or `docker-compose`")
    })
}
