//! What is kept of a fork that outlives tmpl. Its init holds its lock.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tmpl_backend::ForkInfo;
use tmpl_base::error::Result;
use tmpl_model::receipt::Isolation;

use super::Store;
use super::network::proxy::Proxy;
use crate::store::{WorkFolder, forks};

#[derive(Serialize, Deserialize)]
pub struct Detached {
    #[serde(rename = "tenancy")]
    pub fork_info: ForkInfo,
    pub isolation: Isolation,
    pub memory_events: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<String>,
    /// Whether its init speaks the agent's protocol.
    #[serde(default)]
    pub has_agent: bool,
}

impl forks::Description for Detached {
    const FORMAT: u32 = 1;
}

impl Store {
    pub(super) fn forks(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Detached)>> {
        forks::running(&self.state.machines, &self.context.project, wanted)
    }

    pub(super) fn fork(&self, id: &str) -> Result<Option<(WorkFolder, Detached)>> {
        forks::find(&self.state.machines, &self.context.project, id)
    }
}
