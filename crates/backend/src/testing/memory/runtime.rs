//! Starts machines in memory.

use async_trait::async_trait;
use tmpl_base::error::{Context, Error, Result};

use super::machine::{MemoryMachine, unpack};
use super::{Handle, Running};
use crate::{Finding, ForkInfo, Machine, Obstacle, Origin, Purpose, Requirements, Runtime, Spec, Sweep};

#[async_trait(?Send)]
impl Runtime for Handle {
    async fn obstacles(&self, need: &Requirements) -> Result<Vec<Obstacle>> {
        let kvm = || Obstacle {
            problem: "it needs KVM, and memory has none".into(),
            remedy: "use a real backend".into(),
        };
        self.call("obstacles", |_| Ok(Vec::from_iter(need.kvm.then(kvm)))).await
    }

    async fn diagnose(&self) -> Vec<Finding> {
        Vec::new()
    }

    async fn sweep(&self, _: Sweep) -> Result<()> {
        self.call("sweep", |state| {
            state.machines.retain(|_, machine| machine.is_detached || state.runs.contains(&machine.run));
            Ok(())
        })
        .await
    }

    async fn start(&self, origin: Origin<'_>, spec: &Spec) -> Result<Box<dyn Machine>> {
        let is_sealed = spec.purpose != Purpose::Check || spec.sandbox.caches.is_empty();
        self.calls().require(is_sealed, || "a check was given a cache".into());
        let id = self.call("start", |state| {
            let (origin, disk) = match origin {
                Origin::Snapshot(id) => {
                    let snapshot = state.snapshot(id)?;
                    snapshot.was_forked |= spec.purpose == Purpose::Check;
                    (Some(id.clone()), snapshot.disk.clone())
                }
                Origin::Rootfs(tar) => (None, unpack(tar).context(|| "cannot read the base")?),
                Origin::Provider | Origin::Disk(..) => {
                    return Err(Error::usage("memory has no such machine"));
                }
            };
            let (id, fork_info) = (format!("machine-{:06}", state.new_id()), spec.fork_info.clone());
            let machine = Running {
                run: self.0.id,
                origin,
                purpose: spec.purpose,
                disk,
                fork_info,
                is_detached: false,
            };
            state.machines.insert(id.clone(), machine);
            Ok(id)
        });
        Ok(Box::new(MemoryMachine { handle: self.clone(), id: id.await?, size: spec.size }))
    }

    async fn forks(&self, wanted: &dyn for<'a> Fn(&'a str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        self.call("forks", |state| {
            let forks = state.machines.iter().filter(|(id, machine)| machine.is_detached && wanted(id));
            Ok(forks.filter_map(|(id, machine)| Some((id.clone(), machine.fork_info.clone()?))).collect())
        })
        .await
    }

    async fn fork(&self, id: &str) -> Result<Option<ForkInfo>> {
        Ok(self.forks(&|other| other == id).await?.pop().map(|(_, fork)| fork))
    }

    async fn attach(&self, id: &str) -> Result<Box<dyn Machine>> {
        let fork = self.fork(id).await?.ok_or_else(|| Error::failed(format!("the fork {id} has ended")))?;
        Ok(Box::new(MemoryMachine { handle: self.clone(), id: id.to_owned(), size: fork.size }))
    }
}
