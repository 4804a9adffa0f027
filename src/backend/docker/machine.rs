//! One machine: a container whose first process only waits, and in which every command is an exec.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::rc::Rc;

use async_trait::async_trait;
use bollard::container::AttachContainerResults;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::config::is_sandbox;
use super::confine::guard;
use super::engine::if_found;
use super::exec::{START_PATIENCE, stuck_shell};
use super::mounts::{Writer, probe_name};
use super::{Site, names};
use crate::backend::{Command, Duplex, Exit, Freeze, Io, Machine, Origin, Proxied, Purpose, Spec};
use crate::error::{Context, Error, Result, with_cleanup};
use crate::interrupt::wait::within;
use crate::net::egress::Egress;
use crate::receipt::{Isolation, SnapshotId};
use crate::store::Scratch;

const MEMORY_KILLS: &str = r#"for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ ! -f $file ] || while read -r name count; do [ "$name" != oom_kill ] || echo "$count"; done <$file
done"#;

pub struct Container {
    pub(super) site: Rc<Site>,
    pub(super) id: String,
    pub(super) name: String,
    /// What it was started from, if by this run.
    pub(super) image: String,
    /// The variables that Docker adds to every command's.
    pub(super) inherited: Vec<String>,
    /// Whether files must be moved by the guest itself.
    pub(super) opaque: bool,
    /// Present if it has a writable mount.
    pub(super) writer: Option<Writer>,
    pub(super) tunnel: RefCell<JoinSet<io::Result<()>>>,
    pub(super) can_dial: OnceCell<()>,
    pub(super) isolation: Isolation,
    purpose: Purpose,
    parent: Option<SnapshotId>,
    memory_kills: Cell<u64>,
    /// Shows other runs that this one lives. A detached machine has none.
    claim: Option<Scratch>,
    /// The init's streams. It ends when they close.
    lifeline: Option<AttachContainerResults>,
}

impl Container {
    fn new(site: Rc<Site>, id: &str, isolation: Isolation, purpose: Purpose) -> Self {
        Self {
            site,
            id: id.to_owned(),
            name: names::machine(id),
            image: String::new(),
            inherited: Vec::new(),
            opaque: false,
            writer: None,
            tunnel: RefCell::default(),
            can_dial: OnceCell::new(),
            isolation,
            purpose,
            parent: None,
            memory_kills: Cell::new(0),
            claim: None,
            lifeline: None,
        }
    }

    pub async fn start(site: Rc<Site>, origin: Origin<'_>, spec: &Spec) -> Result<Self> {
        let isolation = site.isolation_for(
            spec,
            site.setting.interrupt.guard(site.while_alive(site.engine.facts())).await?,
        )?;
        let claim = site.claim()?;
        let mut machine = Self::new(site.clone(), &claim.id, isolation, spec.purpose);
        machine.claim = Some(claim);
        match site.while_alive(machine.boot(origin, spec)).await {
            Ok(()) => Ok(machine),
            Err(error) => with_cleanup(Err(error), machine.remove().await),
        }
    }

    pub async fn attach(site: Rc<Site>, id: &str) -> Result<Self> {
        site.engine.facts().await?;
        let mut machine = Self::new(site, id, Isolation::default(), Purpose::Fork);
        let labels = machine.examine().await?;
        machine.isolation =
            labels.get(names::ISOLATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        machine.opaque |= is_sandbox(&machine.isolation.runtime);
        machine.writer = Writer::from_labels(&labels)?;
        Ok(machine)
    }

    async fn boot(&mut self, origin: Origin<'_>, spec: &Spec) -> Result<()> {
        let site = self.site.clone();
        self.image = match origin {
            Origin::Disk(..) => return Err(Error::usage("Docker cannot boot a disk")),
            Origin::Provider => return Err(Error::usage("Docker has no machine of a provider")),
            Origin::Rootfs(tar) => site.import(tar, &self.id).await?,
            Origin::Snapshot(snapshot) => {
                self.parent = Some(snapshot.clone());
                snapshot.0.clone()
            }
        };
        let mut labels =
            site.names.labels([(names::MACHINE, self.id.clone()), (names::HOME, site.home_id())]);
        if let Some(tenancy) = &spec.tenancy {
            let doing = || "cannot encode JSON";
            labels.insert(names::TENANCY.into(), serde_json::to_string(tenancy).context(doing)?);
            labels.insert(names::ISOLATION.into(), serde_json::to_string(&self.isolation).context(doing)?);
        }
        let (mut body, mut host) = site.container_for(spec, &self.isolation);
        (body.image, body.labels) = (Some(self.image.clone()), Some(labels));
        let extra_hosts = if spec.read_only { self.extra_hosts().await? } else { Vec::new() };
        let handover = self.add_mounts(spec, &mut body, &mut host).await?;
        let (caches, new_caches) = site.caches_for(&spec.caches).await?;
        host.mounts.get_or_insert_default().extend(caches.into_iter().chain([self.scratch_volume("/tmp")]));
        if spec.read_only {
            host.mounts.get_or_insert_default().push(self.writable_copy("/run"));
            host.extra_hosts = Some(extra_hosts);
        }
        if let Some(services) = &spec.compose {
            site.setting
                .interrupt
                .guard(self.start_services(services, spec.network, &mut body, &mut host))
                .await?;
        }
        self.create(&self.name, ContainerCreateBody { host_config: Some(host), ..body }).await?;
        if spec.compose.is_some() && spec.network {
            self.join_named_network().await?;
        }
        self.run_init().await?;
        // Only a container that has started holds on to the volume that it has from the probe.
        if self.writer.is_some() {
            site.remove_container(&probe_name(&self.id)).await?;
        }
        self.examine().await?;
        self.opaque |= is_sandbox(&self.isolation.runtime);
        self.finish_mounts(spec, handover).await?;
        self.fill_caches(&new_caches).await
    }

    pub(super) async fn create(&self, name: &str, body: ContainerCreateBody) -> Result<()> {
        let engine = &self.site.engine;
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        engine
            .api
            .create_container(Some(options), body)
            .await
            .map(drop)
            .map_err(engine.cannot("create a container"))
    }

    async fn run_init(&mut self) -> Result<()> {
        let engine = &self.site.engine;
        let cannot = engine.cannot("start a container");
        let needs = "a base needs /bin/sh and the usual tools; BusyBox will do";
        let streams = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stderr: true,
            stream: true,
            ..Default::default()
        };
        let mut init = engine.api.attach_container(&self.name, Some(streams)).await.map_err(&cannot)?;
        engine.api.start_container(&self.name, None).await.map_err(|fault| match cannot(fault) {
            error if error.to_string().contains("/bin/sh") => error.hint(needs),
            error => error,
        })?;
        let mut said = String::new();
        let ready = async {
            while let Some(frame) = init.output.next().await {
                said += &frame.map_err(&cannot)?.to_string();
                let mut lines = said.split_inclusive('\n');
                if let Some(kernel) = lines.find_map(|line| line.strip_prefix("ready ")?.strip_suffix('\n')) {
                    return Ok(Some(kernel.to_owned()));
                }
            }
            Ok(None)
        };
        if let Some(kernel) =
            self.site.setting.interrupt.guard(within(START_PATIENCE, ready, stuck_shell)).await?
        {
            (self.isolation.kernel, self.lifeline) = (kernel, Some(init));
            return Ok(());
        }
        let error = Error::failed("the container ended as soon as it began").detail(said.trim());
        Err(match said.contains("exec format error") {
            true => error.hint("its programs are for another architecture than the daemon's"),
            false => error.hint(needs),
        })
    }

    /// Learns what the container got from its image, and returns its labels.
    async fn examine(&mut self) -> Result<names::Labels> {
        let engine = &self.site.engine;
        let found = if_found(engine.api.inspect_container(&self.name, None).await);
        let found = found.map_err(engine.cannot("inspect a container"))?.ok_or_else(|| {
            Error::failed(format!("the fork {} has ended", self.id)).hint("`tmpl ps` lists those that run")
        })?;
        let config = found.config.unwrap_or_default();
        let names = config.env.iter().flatten().filter_map(|pair| pair.split('=').next());
        // A shell drops any other by itself, and fails if it is asked to.
        let plain = |name: &&str| {
            !name.starts_with(|c: char| c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        self.inherited = names.filter(plain).map(String::from).collect();
        self.opaque = found.host_config.is_some_and(|host| host.readonly_rootfs == Some(true));
        Ok(config.labels.unwrap_or_default())
    }

    /// Whether the kernel has killed for want of memory since this was last asked.
    async fn starved(&self) -> bool {
        // A guest that cannot say has failed in some other way.
        let printed = self.shell(MEMORY_KILLS, &[]).await.unwrap_or_default();
        let kills = String::from_utf8_lossy(&printed).trim().parse().unwrap_or(0);
        kills > self.memory_kills.replace(kills)
    }

    async fn remove(mut self) -> Result<()> {
        self.site.while_alive(self.site.remove_machine(&self.id)).await?;
        self.claim.take().map_or(Ok(()), super::sweep::release)
    }
}

#[async_trait(?Send)]
impl Machine for Container {
    fn isolation(&self) -> Isolation {
        self.isolation.clone()
    }

    fn owner_for(&self, user: Option<&str>) -> Option<String> {
        let writer = self.writer.as_ref().filter(|writer| writer.stands_in(user, true).is_some());
        writer.map(Writer::ids).or(user.map(String::from))
    }

    async fn exec(&self, command: &Command, io: Io<'_>) -> Result<Exit> {
        match self.site.while_alive(self.run(command, io)).await? {
            // Asking costs as much as a command, which a user's quick failure should not pay.
            Exit::Code(code @ 1..)
                if (code == 137 || self.purpose != Purpose::Fork) && self.starved().await =>
            {
                Ok(Exit::OutOfMemory)
            }
            exit => Ok(exit),
        }
    }

    async fn put(&self, folder: &str, tar: File) -> Result<()> {
        self.site.while_alive(self.upload(folder, tar)).await
    }

    async fn get(&self, path: &str, tar: File, limit: u64) -> Result<()> {
        self.site.while_alive(self.download(path, tar, limit)).await
    }

    async fn listen(&self) -> Result<Option<Proxied>> {
        self.site.while_alive(self.open_tunnel()).await
    }

    async fn egress(&self) -> Result<Egress> {
        self.own_egress().await
    }

    async fn connect(&self, port: u16) -> Result<Box<dyn Duplex>> {
        self.dial(port).await
    }

    async fn detach(mut self: Box<Self>) -> Result<String> {
        if let Some(init) = &mut self.lifeline {
            let told = init.input.write_all(b"stay\n").await.and(init.input.shutdown().await);
            if let Err(error) = told.context(|| "cannot detach the fork") {
                return with_cleanup(Err(error), self.remove().await);
            }
            // Docker hangs up once it has passed the line on.
            _ = tokio::time::timeout(std::time::Duration::from_millis(100), init.output.next()).await;
        }
        self.claim.take().map_or(Ok(()), super::sweep::release).map(|()| self.id)
    }

    async fn freeze(self: Box<Self>, how: Freeze<'_>) -> Result<SnapshotId> {
        let keep = async {
            let review = tokio::time::timeout(how.timeout, self.review(&how));
            let review = async { review.await.unwrap_or_else(|_| Err(how.timed_out())) };
            let amendments = self.site.setting.interrupt.guard(review).await?;
            self.site.commit(&self.name, self.parent.as_ref(), &how, amendments).await
        };
        let kept = self.site.while_alive(keep).await;
        with_cleanup(kept, self.remove().await)
    }

    async fn discard(self: Box<Self>) -> Result<()> {
        let returned = match self.writer.as_ref().is_some_and(|writer| writer.hands_back) {
            true => self.shell(r#". "$1""#, &[guard::HAND_BACK]).await.map(drop),
            false => Ok(()),
        };
        with_cleanup(returned, self.remove().await)
    }
}
