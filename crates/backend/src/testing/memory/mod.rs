//! A backend in memory, for testing the engine in milliseconds. It is stricter than the real ones: what they would
//! tolerate, but no correct engine does, is a violation, and a test that leaves one fails.

mod catalog;
mod machine;
mod registry;
mod runtime;
mod snapshots;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::BackendKind;
use tmpl_model::receipt::{BuildId, LayerNotes, Receipt, SnapshotId};

use crate::{Backend, Capabilities, Command, Exit, ForkInfo, Purpose};
pub use registry::MemoryRegistry;

/// Each path with a file's bytes, or `None` for a folder.
pub type Disk = BTreeMap<String, Option<Vec<u8>>>;

/// Stands for the guest's programs: runs a command on a disk, and returns how it ended and what it printed.
pub type Guest = fn(&Command, &mut Disk) -> (Exit, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call fails, and does nothing.
    Refused,
    /// The call has its effect, and fails all the same. Only a catalog's calls can.
    AnswerLost,
}

/// Counts calls, and is asked of each by its name whether it fails. Backends and registries may share one.
#[derive(Clone, Default)]
pub struct Calls(Rc<RefCell<CallLog>>);

type Faults = Box<dyn FnMut(&str) -> Option<Fault>>;

#[derive(Default)]
struct CallLog {
    names: Vec<&'static str>,
    faults: Option<Faults>,
    violations: Vec<String>,
}

impl Calls {
    pub fn names(&self) -> Vec<&'static str> {
        self.0.borrow().names.clone()
    }

    pub fn count(&self) -> usize {
        self.0.borrow().names.len()
    }

    pub fn inject(&self, faults: impl FnMut(&str) -> Option<Fault> + 'static) {
        self.0.borrow_mut().faults = Some(Box::new(faults));
    }

    pub fn violations(&self) -> Vec<String> {
        self.0.borrow().violations.clone()
    }

    fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.0.borrow_mut().violations.extend((!holds).then(violation));
    }

    /// Each call first lets other runners in, so a test can interleave them, or kill one, at any call.
    async fn make<T>(&self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.borrow_mut().names.push(name);
        tokio::task::yield_now().await;
        let fault = self.0.borrow_mut().faults.as_mut().and_then(|faults| faults(name));
        let error = || Error::failed(format!("{name} failed, as the test asked"));
        match fault {
            Some(Fault::AnswerLost) if ["store", "publish", "forget"].iter().any(|it| name.ends_with(it)) => {
                work().and(Err(error()))
            }
            Some(_) => Err(error()),
            None => work(),
        }
    }
}

/// What outlives a run, as a daemon's or a home's store does.
#[derive(Clone)]
pub struct Memory {
    state: Rc<RefCell<State>>,
    calls: Calls,
    guest: Guest,
    pub capabilities: Capabilities,
    /// How long it keeps a build that is not renewed, by this clock.
    pub retention: Option<(SignedDuration, Rc<dyn Fn() -> Timestamp>)>,
}

#[derive(Default)]
struct State {
    next_id: u64,
    snapshots: BTreeMap<String, Snapshot>,
    templates: BTreeMap<String, Builds>,
    machines: BTreeMap<String, Running>,
    /// Those that have not ended.
    runs: BTreeSet<u64>,
}

struct Snapshot {
    parent: Option<SnapshotId>,
    key: Option<Digest>,
    notes: LayerNotes,
    disk: Disk,
    /// The runs that have made it or found it, and so may yet build on it.
    held_by: BTreeSet<u64>,
    /// A fork of it has been started for checks, here or where it came from.
    was_forked: bool,
    expires: Option<Timestamp>,
}

#[derive(Default)]
struct Builds {
    receipts: BTreeMap<BuildId, Receipt>,
    published: Option<BuildId>,
}

struct Running {
    run: u64,
    origin: Option<SnapshotId>,
    purpose: Purpose,
    disk: Disk,
    fork_info: Option<ForkInfo>,
    is_detached: bool,
}

/// One process's use of the backend. Dropping it is that process's end, which lets go of what it held.
struct Run {
    memory: Memory,
    id: u64,
}

#[derive(Clone)]
struct Handle(Rc<Run>);

impl Memory {
    pub fn new(guest: Guest, calls: Calls) -> Self {
        Self { state: Rc::default(), calls, guest, capabilities: Capabilities::default(), retention: None }
    }

    /// For one run. `kind` only names it.
    pub fn open(&self, kind: BackendKind) -> Backend {
        self.handle().into_backend(kind)
    }

    fn handle(&self) -> Handle {
        let mut state = self.state.borrow_mut();
        let id = state.new_id();
        state.runs.insert(id);
        Handle(Rc::new(Run { memory: self.clone(), id }))
    }

    /// The receipt and the disk of the build that has a template's name.
    pub fn published(&self, template: &str) -> Option<(Receipt, Disk)> {
        let state = self.state.borrow();
        let builds = state.templates.get(template)?;
        let receipt = &builds.receipts[builds.published.as_ref()?];
        Some((receipt.clone(), state.snapshots[&receipt.snapshot.0].disk.clone()))
    }

    /// Those that are neither detached nor ended.
    pub fn machines(&self) -> usize {
        self.state.borrow().machines.values().filter(|machine| !machine.is_detached).count()
    }

    /// Those on which no build stands.
    pub fn loose_snapshots(&self) -> usize {
        let state = self.state.borrow();
        let tops = state.receipts().map(|receipt| Some(&receipt.snapshot));
        let chains =
            tops.flat_map(|top| std::iter::successors(top, |id| state.snapshots[&id.0].parent.as_ref()));
        state.snapshots.len() - chains.map(|id| &id.0).collect::<BTreeSet<_>>().len()
    }
}

impl State {
    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.templates.values().flat_map(|builds| builds.receipts.values())
    }

    fn snapshot(&mut self, id: &SnapshotId) -> Result<&mut Snapshot> {
        self.snapshots.get_mut(&id.0).ok_or_else(|| Error::absent(format!("the snapshot {id} is gone")))
    }
}

impl Handle {
    fn into_backend(self, kind: BackendKind) -> Backend {
        let (memory, handle) = (&self.0.memory, Rc::new(self.clone()));
        Backend {
            capabilities: memory.capabilities,
            expiry: memory.retention.as_ref().map(|_| handle.clone() as _),
            ..Backend::new(kind, handle.clone(), handle)
        }
    }

    async fn call<T>(&self, name: &'static str, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.calls().make(name, || work(&mut self.0.memory.state.borrow_mut())).await
    }

    fn calls(&self) -> &Calls {
        &self.0.memory.calls
    }

    fn add_snapshot(
        &self,
        state: &mut State,
        parent: Option<SnapshotId>,
        key: Option<Digest>,
        notes: LayerNotes,
        disk: Disk,
    ) -> SnapshotId {
        let id = format!("snapshot-{:06}", state.new_id());
        let (held_by, expires) = ([self.0.id].into(), self.next_expiry());
        state
            .snapshots
            .insert(id.clone(), Snapshot { parent, key, notes, disk, held_by, was_forked: false, expires });
        SnapshotId(id)
    }

    fn next_expiry(&self) -> Option<Timestamp> {
        self.0.memory.retention.as_ref().map(|(span, clock)| clock() + *span)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.memory.state.borrow_mut().runs.remove(&self.id);
    }
}
