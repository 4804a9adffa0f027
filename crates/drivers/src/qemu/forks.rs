//! What is kept of a fork that outlives tmpl. Its supervisor holds its lock.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tmpl_backend::ForkInfo;
use tmpl_base::error::Result;
use tmpl_linux::store::forks;
use tmpl_model::receipt::Isolation;

use super::Store;
use super::machine::Guest;
use super::process::Process;

#[derive(Serialize, Deserialize)]
struct Detached {
    #[serde(rename = "tenancy")]
    fork_info: ForkInfo,
    isolation: Isolation,
    has_caches: bool,
    /// Whether its guest speaks the agent's protocol.
    #[serde(default)]
    has_agent: bool,
}

impl forks::Description for Detached {
    const FORMAT: u32 = 1;
}

impl Guest {
    pub(super) fn write_fork(&self, fork_info: ForkInfo) -> Result<()> {
        let fork = Detached {
            fork_info,
            isolation: self.isolation.clone(),
            has_caches: self.has_caches,
            has_agent: self.has_agent,
        };
        forks::write(&self.process.work_folder.path, &self.store.context.project, fork)
    }
}

impl Store {
    pub(super) fn forks(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, ForkInfo)>> {
        let running = forks::running(&self.state.machines, &self.context.project, wanted)?;
        Ok(running.into_iter().map(|(id, Detached { fork_info, .. })| (id, fork_info)).collect())
    }

    pub(super) fn fork(self: &Rc<Self>, id: &str) -> Result<Option<Guest>> {
        let running = forks::find(&self.state.machines, &self.context.project, id)?;
        let attach = |(work_folder, Detached { fork_info, isolation, has_caches, has_agent })| {
            let guest = Guest::new(self.clone(), Process::new(work_folder, false));
            Guest { fork_info: Some(fork_info), isolation, has_caches, has_agent, ..guest }
        };
        Ok(running.map(attach))
    }
}
