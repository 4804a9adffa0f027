//! Removes machines with all that goes with them, and finds those that killed runs left.

use std::collections::BTreeSet;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::models::{
    ContainerInspectResponse, ContainerStateStatusEnum as Status, ContainerSummary,
    ContainerSummaryStateEnum as State,
};
use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions,
    RemoveVolumeOptions,
};
use tmpl_backend::ForkInfo;
use tmpl_base::error::{Context, Result, with_cleanup};
use tmpl_base::fs::if_present;
use tmpl_linux::store::WorkFolder;

use super::engine::labelled;
use super::errors::{if_found, settled, status};
use super::{Daemon, labels};

pub const COMPOSE_PROJECT: &str = "com.docker.compose.project";
/// How long another home's run may take from making a machine's first part to starting it.
const LEASE_SECONDS: i64 = 3600;
/// While another client removes the same container.
const REMOVAL_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(6000);

impl Daemon {
    /// A new machine's id, with a lock that is held for as long as this run lives.
    pub(super) fn claim(&self) -> Result<WorkFolder> {
        WorkFolder::new(&self.folder("machines")?)
    }

    pub(super) fn is_claimed(&self, id: &str) -> bool {
        // One that cannot be looked at may be there.
        self.context.home.path(self.relative("machines")).join(id).try_exists().unwrap_or(true)
    }

    /// Whether a run from this home made it, and so would have its claim here.
    fn is_ours(&self, labels: &labels::Labels) -> bool {
        labels.get(labels::HOME) == Some(&self.home_id())
    }

    /// Returns how many machines there were.
    pub(super) async fn sweep(&self) -> Result<usize> {
        let mut outcome = Ok(());
        for claim in WorkFolder::abandoned(&self.context.home.path(self.relative("machines")))? {
            outcome = with_cleanup(outcome, async { self.clear(claim?).await }.await);
        }
        let filters = labelled([self.names.filter(), labels::MACHINE.into()]);
        let networks = async {
            let listing = self.engine.api.list_networks(Some(ListNetworksOptions { filters })).await;
            listing.map_err(self.engine.cannot("list its networks"))
        };
        let (machines, networks) = tokio::try_join!(self.machines(), networks)?;
        let known: BTreeSet<_> = machines.iter().map(|(id, _)| id.as_str()).collect();
        outcome = with_cleanup(outcome, self.remove_stale_sockets(|id| known.contains(id)));
        let mut ended = BTreeSet::new();
        for (id, container) in &machines {
            let over = match container.state {
                Some(State::EXITED | State::DEAD) => true,
                // The daemon may finish making it after its killed run has been swept.
                Some(State::CREATED) if container.labels.as_ref().is_some_and(|it| self.is_ours(it)) => {
                    // The listing may be older than its start.
                    !self.is_claimed(id)
                        && self.inspect(id).await?.is_some_and(|now| is_in(&now, Status::CREATED))
                }
                Some(State::CREATED) => self.has_passed(container.created, LEASE_SECONDS).await?,
                _ => match container.labels.as_ref().and_then(fork_info) {
                    Some(ForkInfo { created, expires, .. }) => {
                        self.has_passed(container.created, expires.duration_since(created).as_secs()).await?
                    }
                    None => false,
                },
            };
            ended.extend(over.then(|| id.clone()));
        }
        let listed: BTreeSet<_> = machines.iter().map(|(id, _)| id).collect();
        // A fork that ends by itself leaves its services, which its network leads to.
        for labels in networks.iter().filter_map(|network| network.labels.as_ref()) {
            let Some(id) = labels.get(labels::MACHINE).filter(|_| self.names.owns(labels)) else { continue };
            let made = labels.get(labels::CREATED).and_then(|time| time.parse::<jiff::Timestamp>().ok());
            let abandoned = match self.is_ours(labels) {
                true => !self.is_claimed(id),
                false => self.has_passed(made.map(|made| made.as_second()), LEASE_SECONDS).await?,
            };
            // The listing above may be older than the fork.
            if abandoned && !listed.contains(id) && self.inspect(id).await?.is_none() {
                ended.insert(id.clone());
            }
        }
        for id in ended {
            outcome = with_cleanup(outcome, self.remove_machine(&id).await);
        }
        outcome.map(|()| machines.len())
    }

    /// Whether `seconds` have gone by since the second `start`. This runner's clock may be ahead, so the
    /// daemon's must agree; it is slow to ask, and so is asked last.
    async fn has_passed(&self, start: Option<i64>, seconds: i64) -> Result<bool> {
        let is_late = |now: jiff::Timestamp| start.is_some_and(|start| now.as_second() - start > seconds);
        if !is_late(jiff::Timestamp::now()) {
            return Ok(false);
        }
        let told = self.engine.facts().await?.info.system_time.as_ref();
        Ok(told.and_then(|time| time.parse().ok()).is_some_and(is_late))
    }

    /// Removes all that was made under a claim, a Dockerfile's images included.
    pub(super) async fn clear(&self, claim: WorkFolder) -> Result<()> {
        self.remove_machine(&claim.id).await?;
        let prefix = self.scaffolding(&claim.id);
        let images = self.images_matching(vec![format!("{prefix}*")]).await?;
        let tags = images.into_iter().flat_map(|image| image.repo_tags);
        // In reverse, so that a result goes before the images that it stands on.
        for tag in tags.filter(|tag| tag.starts_with(&prefix)).collect::<BTreeSet<_>>().iter().rev() {
            self.untag(tag).await?;
        }
        release(claim)
    }

    /// How the names begin of the images that exist only while a Dockerfile is built.
    pub(super) fn scaffolding(&self, id: &str) -> String {
        format!("{}:{}-", self.names.store(), labels::machine(id))
    }

    pub(super) async fn forks(&self) -> Result<Vec<(String, ForkInfo)>> {
        let running = self.machines().await?.into_iter().filter(|(_, it)| it.state == Some(State::RUNNING));
        Ok(running
            .filter_map(|(id, it)| self.lease(&id, &it.labels?).map(|fork_info| (id, fork_info)))
            .collect())
    }

    /// It takes one call, which is the same in every version of the API.
    pub(super) async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        let found = if WorkFolder::is_id(id) { self.inspect(id).await? } else { None };
        let labels =
            found.filter(|found| is_in(found, Status::RUNNING)).and_then(|found| found.config?.labels);
        Ok(labels.and_then(|labels| self.lease(id, &labels)))
    }

    /// Of a running machine, if that is a fork which has been detached and whose lease is not over.
    fn lease(&self, id: &str, labels: &labels::Labels) -> Option<ForkInfo> {
        fork_info(labels)
            .filter(|fork_info| fork_info.expires > jiff::Timestamp::now() && !self.is_claimed(id))
    }

    /// The one of `machines` that has this id.
    async fn inspect(&self, id: &str) -> Result<Option<ContainerInspectResponse>> {
        let is_it = |labels: &labels::Labels| {
            self.names.owns(labels) && labels.get(labels::MACHINE).is_some_and(|machine| machine == id)
        };
        let found = self.engine.container(&labels::machine(id)).await?;
        Ok(found.filter(|found| found.config.as_ref().and_then(|it| it.labels.as_ref()).is_some_and(is_it)))
    }

    async fn machines(&self) -> Result<Vec<(String, ContainerSummary)>> {
        let ours = |container: ContainerSummary| {
            let id = container.labels.as_ref()?.get(labels::MACHINE)?.clone();
            let named = container.names.as_ref()?.contains(&format!("/{}", labels::machine(&id)));
            named.then_some((id, container))
        };
        Ok(self.containers(self.names.filter()).await?.into_iter().filter_map(ours).collect())
    }

    pub(super) async fn containers(&self, label: String) -> Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions { all: true, filters: labelled([label]), ..Default::default() };
        let listed = settled(|| self.engine.api.list_containers(Some(options.clone()))).await;
        listed.map_err(self.engine.cannot("list its containers"))
    }

    /// Idempotent.
    pub(super) async fn remove_machine(&self, id: &str) -> Result<()> {
        let (api, name) = (&self.engine.api, labels::machine(id));
        self.remove_container(&name).await?;
        self.remove_container(&super::mounts::probe_name(id)).await?;
        self.remove_socket(id)?;
        self.untag(&format!("{}:{name}", self.names.store())).await?;
        let private = if_found(api.inspect_network(&name, None).await);
        if private.map_err(self.engine.cannot("inspect a network"))?.is_none() {
            return Ok(());
        }

        let label = format!("{COMPOSE_PROJECT}={name}");
        for service in self.containers(label.clone()).await? {
            self.remove_container(&service.id.unwrap_or_default()).await?;
            if let Some(built) = service.image.filter(|image| image.starts_with(&name)) {
                self.untag(&built).await?;
            }
        }
        let volumes = api.list_volumes(Some(ListVolumesOptions { filters: labelled([label.clone()]) })).await;
        for volume in volumes.map_err(self.engine.cannot("list its volumes"))?.volumes.into_iter().flatten() {
            let removed = if_found(api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await);
            removed.map_err(self.engine.cannot(format!("remove the volume {}", volume.name)))?;
        }
        let networks = api.list_networks(Some(ListNetworksOptions { filters: labelled([label]) })).await;
        let networks = networks.map_err(self.engine.cannot("list its networks"))?;
        // The private one goes last, since it is what marks the rest.
        for network in networks.into_iter().filter_map(|network| network.name).chain([name]) {
            let removed = if_found(api.remove_network(&network).await);
            removed.map_err(self.engine.cannot(format!("remove the network {network}")))?;
        }
        Ok(())
    }

    /// Returns once it and its nameless volumes are gone, whoever removes them.
    pub(super) async fn remove_container(&self, name: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let remove = || self.engine.api.remove_container(name, Some(options.clone()));
        let gone = remove.retry(REMOVAL_BACKOFF).when(|fault| status(fault) == Some(409)).await;
        if_found(gone).map(drop).map_err(self.engine.cannot(format!("remove the container {name}")))
    }
}

pub fn release(claim: WorkFolder) -> Result<()> {
    let removed = if_present(std::fs::remove_dir_all(&claim.path));
    removed.context(|| format!("cannot remove {}", claim.path.display()))?;
    claim.release()
}

fn is_in(container: &ContainerInspectResponse, status: Status) -> bool {
    container.state.as_ref().is_some_and(|state| state.status == Some(status))
}

fn fork_info(labels: &labels::Labels) -> Option<ForkInfo> {
    serde_json::from_str(labels.get(labels::FORK_INFO)?).ok()
}
