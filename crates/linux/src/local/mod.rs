//! The `local` backend: Linux namespaces over an overlay layer per step, with no daemon.
//!
//! A machine is one helper process, this same binary, which is the init of its namespaces (`init`).
//! It ends when its socket to tmpl closes, and the kernel then ends all that ran in it.

mod apparmor;
mod caches;
mod cgroup;
mod channel;
mod doctor;
mod emulator;
mod forks;
mod forks_without_agent;
mod helper;
pub mod host;
mod id_mapping;
mod init;
mod layer_transfer;
mod machine;
mod network;
mod pack_layer;
mod pasta;
mod protocol;
mod read_sets;
mod start;
mod unpack_layer;
mod userns_file_ops;
mod watch;

/// What the `qemu` backend does in the same way, on the host and in its guests.
pub mod shared {
    pub use super::channel::Channel;
    pub use super::helper::reply;
    pub use super::init::mounts::{has_changed_resolver, names};
    pub use super::init::persist_run_folders::{RunFolders, start_log_on_disk};
    pub use super::init::tmpfs_sizes::Tmpfs;
}

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_backend::optional::Layers;
use tmpl_backend::{
    Backend, BackendContext, Finding, ForkInfo, IncomingLayer, Machine, Obstacle, Origin, OutgoingLayer,
    Requirements, Runtime, Spec, Sweep,
};
use tmpl_base::error::{Context, Error, Result};
use tmpl_base::fs::if_present;
use tmpl_base::target::BackendKind;
use tmpl_model::receipt::{Receipt, SnapshotId};

use crate::store::{Depth, Garbage, LayerChecksum, LayerStore, StoreCatalog, StoreState, WorkFolder, damage};
use id_mapping::Identity;
use machine::Sandbox;

pub use helper::become_helper_if_asked;

struct Local(Rc<Store>);

/// What the backend shares with its machines.
struct Store {
    context: BackendContext,
    state: StoreState,
    identity: OnceCell<Identity>,
    host_network: OnceCell<Option<network::HostNetwork>>,
}

pub fn backend(context: BackendContext) -> Backend {
    let (identity, host_network) = Default::default();
    let store = Rc::new(Store { state: StoreState::new("local", &context), context, identity, host_network });
    let (local, catalog) = (Rc::new(Local(store.clone())), Rc::new(StoreCatalog(store)));
    Backend {
        layers: Some(local.clone()),
        read_sets: Some(local.clone()),
        scrub: Some(catalog.clone()),
        ..Backend::new(BackendKind::Local, local, catalog)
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

    fn folder(&self, relative: impl AsRef<Path>) -> Result<PathBuf> {
        self.context.home.folder(relative)
    }

    fn work_folder(&self) -> Result<WorkFolder> {
        self.identity()?;
        WorkFolder::new(&self.folder(&self.state.machines)?)
    }
}

#[async_trait(?Send)]
impl LayerStore for Store {
    fn state(&self) -> &StoreState {
        &self.state
    }

    async fn checksum(&self, layer: &Path, read: bool) -> Result<LayerChecksum> {
        let root = layer.join("fs");
        match if_present(root.metadata()).context(|| format!("cannot examine {}", layer.display()))? {
            Some(found) if found.is_dir() => userns_file_ops::checksum(self.identity()?, &root, read).await,
            _ => Err(Error::absent(damage(layer))),
        }
    }

    async fn measure(&self, folder: &Path) -> Result<u64> {
        userns_file_ops::measure(self.identity()?, folder).await
    }

    async fn remove_tree(&self, folder: &Path) -> Result<()> {
        userns_file_ops::remove_tree(self.identity()?, folder).await
    }

    async fn clear(&self, work_folder: WorkFolder) -> Result<()> {
        cgroup::remove_listed(&work_folder.path).await?;
        self.restore_mounts(&work_folder.path)?;
        self.remove_tree(&work_folder.path).await?;
        work_folder.release()
    }

    fn spare_caches(&self, all: bool) -> Result<Box<dyn Iterator<Item = Result<Garbage>> + '_>> {
        Ok(Box::new(self.unused_caches(all)?))
    }
}

#[async_trait(?Send)]
impl Runtime for Local {
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        let mut found = host::obstacles(need);
        found.extend(emulator::obstacle(need, self.0.context.arch));
        Ok(found)
    }

    async fn diagnose(&self) -> Vec<Finding> {
        self.0.diagnose().await
    }

    async fn sweep(&self, when: Sweep) -> Result<()> {
        self.0.sweep(when).await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        self.0.refuse_damaged_origin(&origin, spec.purpose).await?;
        Ok(Box::new(Sandbox::start(self.0.clone(), origin, spec).await?))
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
}

#[async_trait(?Send)]
impl Layers for Local {
    fn are_an_image(&self) -> bool {
        true
    }

    async fn export(&self, receipt: &Receipt) -> Result<Vec<Box<dyn OutgoingLayer>>> {
        let layers = self.0.outgoing(&receipt.snapshot)?;
        self.0.refuse_damaged(&receipt.snapshot, Depth::Thorough).await.map(|()| layers)
    }

    async fn import(&self, _: &Receipt, layers: &[Box<dyn IncomingLayer + '_>]) -> Result<SnapshotId> {
        self.0.take_in(layers).await
    }
}
