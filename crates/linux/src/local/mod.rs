//! The `local` backend: Linux namespaces over an overlay layer per step, with no daemon.
//!
//! A machine is one helper process, this same binary, which is the init of its namespaces (`init`).
//! It ends when its socket to tmpl closes, and the kernel then ends all that ran in it.

mod apparmor;
mod caches;
mod cgroup;
mod channel;
mod emulator;
mod forks;
mod forks_without_agent;
mod guest_files;
mod helper;
pub mod host;
mod id_mapping;
mod init;
mod layer_checksum;
mod layer_transfer;
mod machine;
mod maintenance;
mod network;
mod pack_layer;
mod pasta;
mod protocol;
mod start;
mod unpack_layer;
mod watch;

/// What the `qemu` backend does in the same way, on the host and in its guests.
pub mod shared {
    pub use super::channel::Channel;
    pub use super::helper::reply;
    pub use super::init::mounts::{has_changed_resolver, names};
    pub use super::init::run_folders::{RunFolders, start_log_on_disk};
    pub use super::init::tmpfs::Tmpfs;
    pub use super::layer_checksum::{ChecksummedLayers, Depth, LayerChecksum, take_of};
    pub use super::network::netlink;
}

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::{
    Backend, BackendContext, CachedLayer, Capabilities, Checkpoints, Finding, ForkInfo, Freed, IncomingLayer,
    Machine, Obstacle, Origin, OutgoingLayer, Requirements, Spec,
};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result, with_cleanup};
use tmpl_model::receipt::{BuildId, Receipt, Record, SnapshotId};

use crate::store::{Layers, Records, WorkFolder, sweep_interval};
use helper::Helper;
use id_mapping::Identity;
use layer_checksum::{ChecksummedLayers, Depth};
use machine::Sandbox;

pub use helper::become_helper_if_asked;

const MACHINES: &str = "local/machines";

pub struct Local(Rc<Store>);

/// What the backend shares with its machines.
struct Store {
    context: BackendContext,
    layers: Layers,
    records: Records,
    identity: OnceCell<Identity>,
    /// The layers that this run has made or found whole.
    examined: RefCell<BTreeSet<String>>,
    /// An init with a network of its own, started ahead of its machine.
    spare: RefCell<Option<Helper>>,
    host_network: OnceCell<Option<network::HostNetwork>>,
}

impl Local {
    pub fn new(context: BackendContext) -> Self {
        let builds = format!("local/builds/{}/{}", context.project, context.arch);
        Self(Rc::new(Store {
            layers: Layers::new(context.home.path("local/layers")),
            records: Records { folder: context.home.path(builds), ui: context.ui.clone() },
            identity: OnceCell::new(),
            examined: RefCell::default(),
            spare: RefCell::default(),
            host_network: OnceCell::new(),
            context,
        }))
    }
}

impl Store {
    /// Who this user is in a guest. The first call checks that the store was made for the same.
    fn identity(&self) -> Result<&Identity> {
        if let Some(identity) = self.identity.get() {
            return Ok(identity);
        }
        let identity = Identity::of_this_user()?;
        identity.claim(&self.folder("local")?.join("store.json"))?;
        Ok(self.identity.get_or_init(|| identity))
    }

    fn folder(&self, relative: &str) -> Result<PathBuf> {
        self.context.home.folder(relative)
    }

    fn work_folder(&self) -> Result<WorkFolder> {
        self.identity()?;
        WorkFolder::new(&self.folder(MACHINES)?)
    }

    /// Removes a working folder, and the cgroups that it lists. Nothing may be running in it.
    async fn clear(&self, work_folder: WorkFolder) -> Result<()> {
        cgroup::remove_listed(&work_folder.path).await?;
        self.restore_mounts(&work_folder.path)?;
        guest_files::remove_tree(self.identity()?, &work_folder.path).await?;
        work_folder.release()
    }

    async fn release(&self, top: &SnapshotId, build: Option<&BuildId>) -> Result<()> {
        for folder in self.layers.release(top, build)? {
            guest_files::remove_tree(self.identity()?, &folder).await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Backend for Local {
    fn capabilities(&self) -> Capabilities {
        Capabilities { checkpoints: Checkpoints::EveryStep, is_remote: false }
    }

    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        let mut found = host::obstacles(need);
        found.extend(emulator::obstacle(need, self.0.context.arch));
        Ok(found)
    }

    async fn sweep(&self) -> Result<()> {
        let mut outcome = Ok(());
        for work_folder in WorkFolder::abandoned(&self.0.context.home.path(MACHINES))? {
            outcome = with_cleanup(outcome, async { self.0.clear(work_folder?).await }.await);
        }
        outcome
    }

    async fn sweep_if_due(&self) -> Result<()> {
        let home = &self.0.context.home;
        let sweep =
            async { self.sweep().await.and_then(|()| Ok(WorkFolder::ids(&home.path(MACHINES))?.len())) };
        sweep_interval::if_due(&home.path("local/swept"), sweep).await
    }

    async fn cached(&self, parent: Option<&SnapshotId>, key: &Digest) -> Result<Option<CachedLayer>> {
        self.0.find_whole(parent, key, &self.0.context.ui).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        self.0.refuse_damaged_origin(&origin, spec.purpose).await?;
        Ok(Box::new(Sandbox::start(self.0.clone(), origin, spec).await?))
    }

    fn anticipate(&self) -> Result<()> {
        // Without a store there is nothing to fork yet, and a mistaken call must not make one.
        if self.0.context.home.path(MACHINES).exists() {
            self.0.spare.replace(Some(self.0.start_init()?));
        }
        Ok(())
    }

    async fn scrub(&self, receipt: &Receipt) -> Result<()> {
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await
    }

    async fn record(&self, template: &str) -> Result<Record> {
        self.0.layers.whole_builds(self.0.records.read(template)?)
    }

    async fn keep(&self, receipt: &Receipt) -> Result<()> {
        self.0.layers.hold(&receipt.snapshot, &receipt.build)?;
        self.0.records.write(receipt)
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.0.records.publish(receipt)
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.0.records.remove(receipt)?;
        self.0.release(&receipt.snapshot, Some(&receipt.build)).await
    }

    async fn delete(&self, snapshot: &SnapshotId) -> Result<()> {
        self.0.release(snapshot, None).await
    }

    async fn export_layers(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        let layers = self.0.outgoing(&receipt.snapshot)?;
        self.scrub(receipt).await.map(|()| layers)
    }

    async fn import_layers(&self, _: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        self.0.take_in(layers).await
    }

    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        Ok(self.0.forks(wanted)?.into_iter().map(|(id, fork)| (id, fork.fork_info)).collect())
    }

    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        Ok(self.0.fork(id)?.map(|(_, fork)| fork.fork_info))
    }

    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>> {
        let (work_folder, fork) =
            self.0.fork(id)?.ok_or_else(|| Error::failed(format!("the fork {id} has ended")))?;
        Ok(Box::new(Sandbox::attached(self.0.clone(), work_folder, fork)))
    }

    async fn collect(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.0.collect(dry_run).await
    }

    async fn disk_usage(&self) -> Result<u64> {
        guest_files::measure(self.0.identity()?, &self.0.context.home.path("local")).await
    }

    async fn drop_caches(&self, dry_run: bool) -> Result<Vec<Freed>> {
        self.0.drop_caches(true, dry_run).await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.0.diagnose().await
    }
}
