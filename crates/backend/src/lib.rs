//! What the engine asks of the place where builds live and forks run.
//!
//! Every backend is a [`Runtime`], keeps [`Snapshots`] and has a [`Catalog`]. What only some can do is a trait
//! of its own in [`optional`], which the engine asks for.

pub mod agent_client;
pub mod cache_policy;
mod catalog;
mod command;
pub mod interrupt;
mod layer_transfer;
mod links_to_inputs;
mod machine;
pub mod machine_abilities;
pub mod optional;
pub mod outbound_dialer;
mod runtime;
pub mod secret;
mod snapshots;
mod spec;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod timeout;

use std::rc::Rc;

use tmpl_base::home::Home;
use tmpl_base::target::{Arch, BackendKind};
use tmpl_base::ui::Ui;

use interrupt::Interrupt;
use optional::{Deduplicate, Disks, Expiry, Layers, Quota, ReadSets, Rehearse, Resize, Scrub};

pub use catalog::{Body, Catalog, Change, Query, Remote};
pub use command::{Command, Control, Exit, Input, Io, Stream, Window, capture};
pub use layer_transfer::{IncomingLayer, OutgoingLayer};
pub use links_to_inputs::InputFolders;
pub use machine::{Machine, SaveOptions, UploadTarget};
pub use runtime::{Finding, Obstacle, Requirements, Runtime, Sweep};
pub use snapshots::{CachedLayer, Freed, Snapshots};
pub use spec::{
    ALLOWLIST_NETWORK, DiskSource, ForkInfo, GATEWAY_NETWORK, Mount, Origin, Purpose, SandboxOptions,
    Services, Spec, WatchMethod,
};

/// What every backend is opened with. It serves one project and one architecture.
#[derive(Clone)]
pub struct BackendContext {
    pub project: String,
    pub arch: Arch,
    pub home: Home,
    pub ui: Ui,
    /// The pipeline never drops `start` or `save_disk` half way, so a slow one must watch this itself.
    pub interrupt: Interrupt,
}

/// One backend, as the engine has it. Making one is cheap and changes nothing.
#[derive(Clone)]
pub struct Backend {
    /// For receipts, paths and messages. What it can do is in the other fields.
    pub kind: BackendKind,
    pub capabilities: Capabilities,
    pub runtime: Rc<dyn Runtime>,
    pub snapshots: Rc<dyn Snapshots>,
    pub catalog: Rc<dyn Catalog>,
    pub layers: Option<Rc<dyn Layers>>,
    pub read_sets: Option<Rc<dyn ReadSets>>,
    pub disks: Option<Rc<dyn Disks>>,
    pub scrub: Option<Rc<dyn Scrub>>,
    pub quota: Option<Rc<dyn Quota>>,
    pub expiry: Option<Rc<dyn Expiry>>,
    pub resize: Option<Rc<dyn Resize>>,
    pub deduplicate: Option<Rc<dyn Deduplicate>>,
    pub rehearse: Option<Rc<dyn Rehearse>>,
}

impl Backend {
    /// With nothing optional.
    pub fn new(
        kind: BackendKind,
        runtime: Rc<dyn Runtime>,
        store: Rc<impl Snapshots + Catalog + 'static>,
    ) -> Self {
        Self {
            kind,
            capabilities: Capabilities::default(),
            runtime,
            snapshots: store.clone(),
            catalog: store,
            layers: None,
            read_sets: None,
            disks: None,
            scrub: None,
            quota: None,
            expiry: None,
            resize: None,
            deduplicate: None,
            rehearse: None,
        }
    }
}

/// What the engine must know of a backend before it has a machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities {
    pub checkpoints: Checkpoints,
    /// Runs from other homes see its builds, names and forks.
    pub is_shared: bool,
    /// Its machines are at the far end of a slow line, and have `Downloads`.
    pub is_remote: bool,
    /// It can run a Compose file's services beside a fork.
    pub has_compose: bool,
    /// It keeps its builds in the daemon that builds Dockerfiles, so that daemon's images may be bases.
    pub has_daemon_images: bool,
    /// The project has let its machines run with no limit on memory.
    pub may_be_unlimited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checkpoints {
    /// Each step gets a machine of its own and leaves a layer.
    #[default]
    EveryStep,
    /// A start costs money, so one machine runs all of a template's steps.
    EndOnly,
}
