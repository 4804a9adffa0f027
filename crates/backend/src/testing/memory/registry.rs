//! A registry in memory. Like a real one it lists only the builds that it is asked for.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::BackendKind;
use tmpl_model::receipt::{BuildHistory, BuildId, LayerNotes, Receipt, SnapshotId};

use super::catalog::has_passed;
use super::{Disk, Handle, Memory};
use crate::{Backend, Catalog, Change, Query, Remote};

#[derive(Clone, Default)]
pub struct MemoryRegistry(Rc<RefCell<BTreeMap<String, Repository>>>);

#[derive(Default)]
struct Repository {
    /// In the order of their arrival.
    builds: Vec<(Receipt, Disk)>,
    published: Option<BuildId>,
    earlier: Vec<BuildId>,
}

/// A registry as one run on one backend has it.
struct Connection {
    registry: MemoryRegistry,
    backend: Handle,
}

impl MemoryRegistry {
    /// For one run.
    pub fn open(&self, memory: &Memory, kind: BackendKind) -> (Backend, Rc<dyn Remote>) {
        let backend = memory.handle();
        (backend.clone().into_backend(kind), Rc::new(Connection { registry: self.clone(), backend }))
    }

    /// The receipt and the disk of the build that has a template's name.
    pub fn published(&self, template: &str) -> Option<(Receipt, Disk)> {
        let mut repositories = self.0.borrow_mut();
        let repository = repositories.get_mut(template)?;
        Some(repository.find(&repository.published.clone()?).expect("the name points at a build").clone())
    }
}

impl Repository {
    fn find(&mut self, build: &BuildId) -> Option<&mut (Receipt, Disk)> {
        self.builds.iter_mut().find(|(receipt, _)| receipt.build == *build)
    }
}

impl Connection {
    async fn call<T>(
        &self,
        name: &'static str,
        template: &str,
        work: impl FnOnce(&mut Repository) -> Result<T>,
    ) -> Result<T> {
        self.backend
            .calls()
            .make(name, || work(self.registry.0.borrow_mut().entry(template.into()).or_default()))
            .await
    }

    fn add(&self, repository: &mut Repository, receipt: &Receipt) -> Result<()> {
        if repository.find(&receipt.build).is_none() {
            let violation = || format!("build {} was pushed unproved", receipt.build);
            self.backend.calls().require(has_passed(receipt), violation);
            let disk = self.backend.0.memory.state.borrow_mut().snapshot(&receipt.snapshot)?.disk.clone();
            repository
                .builds
                .push((Receipt { snapshot: SnapshotId::default(), earlier: None, ..receipt.clone() }, disk));
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Catalog for Connection {
    async fn read(&self, template: &str, query: Query<'_>) -> Result<BuildHistory> {
        self.call("registry read", template, |repository| {
            let receipts = || repository.builds.iter().map(|(receipt, _)| receipt);
            let last_pushed = receipts().rfind(|receipt| query.fingerprint == Some(receipt.fingerprint));
            let ids = repository.published.iter().chain(repository.earlier.first()).chain(query.known);
            let ids: Vec<_> = ids.chain(last_pushed.map(|receipt| &receipt.build)).collect();
            let is_asked =
                |id: &BuildId| ids.contains(&id) || query.build.is_some_and(|it| id.as_str().starts_with(it));
            let builds = receipts().filter(|receipt| is_asked(&receipt.build)).cloned().collect();
            let succession = repository.published.as_ref().map(|_| repository.earlier.clone());
            Ok(BuildHistory { succession, ..BuildHistory::new(builds, repository.published.clone()) })
        })
        .await
    }

    async fn store(&self, receipt: &Receipt, change: Change) -> Result<()> {
        self.call("registry store", &receipt.template, |repository| {
            if change == Change::Added {
                self.add(repository, receipt)?;
            }
            match (repository.find(&receipt.build), change) {
                (Some((stored, _)), Change::RolledBack) => {
                    stored.merge(&Receipt { earlier: None, ..receipt.clone() })
                }
                (Some((stored, _)), _) => stored.merge_proofs(&receipt.proofs),
                (None, _) => {}
            }
            Ok(())
        })
        .await
    }

    async fn publish(&self, receipt: &Receipt) -> Result<()> {
        self.backend
            .calls()
            .require(has_passed(receipt), || format!("build {} got the name unproved", receipt.build));
        self.call("registry publish", &receipt.template, |repository| {
            self.add(repository, receipt)?;
            repository
                .find(&receipt.build)
                .expect("it was added")
                .0
                .merge(&Receipt { earlier: None, ..receipt.clone() });
            let before = repository.published.replace(receipt.build.clone());
            let before = before.filter(|build| repository.find(build).is_some_and(|(it, _)| !it.rejected));
            repository.earlier.splice(..0, before);
            repository.earlier.retain(|build| *build != receipt.build);
            Ok(())
        })
        .await
    }

    async fn forget(&self, receipt: &Receipt) -> Result<()> {
        self.backend.calls().require(false, || format!("the registry was asked to forget {}", receipt.build));
        Ok(())
    }
}

#[async_trait(?Send)]
impl Remote for Connection {
    async fn admit(&self, _: &[&str]) -> Result<()> {
        Ok(())
    }

    async fn refuse_foreign(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn pull(&self, receipt: &Receipt) -> Result<SnapshotId> {
        self.call("registry pull", &receipt.template, |repository| {
            let (_, disk) = repository
                .find(&receipt.build)
                .ok_or_else(|| Error::failed("the registry lacks that build"))?;
            let mut state = self.backend.0.memory.state.borrow_mut();
            let id = self.backend.add_snapshot(&mut state, None, None, LayerNotes::default(), disk.clone());
            state.snapshot(&id)?.was_forked = true;
            Ok(id)
        })
        .await
    }

    /// Its machines fetch nothing, so it has no bodies.
    async fn store_bodies(&self, _: &str, bodies: &[crate::Body]) -> Result<Vec<Digest>> {
        Ok(bodies.iter().map(|body| body.sha256).collect())
    }

    async fn fetch_body(&self, _: &str, _: Digest, _: Option<u64>) -> Result<Option<std::fs::File>> {
        Ok(None)
    }

    fn reference(&self, build: &BuildId) -> Option<String> {
        let has_it =
            self.registry.0.borrow_mut().values_mut().any(|repository| repository.find(build).is_some());
        has_it.then(|| format!("memory@{build}"))
    }

    fn set_hurry(&self, _: bool) {}

    fn denial(&self, _: &str) -> Option<Error> {
        None
    }
}
