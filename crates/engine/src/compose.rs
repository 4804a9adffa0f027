//! `[fork] compose`, which only Docker can give.

use tmpl_backend::{Obstacle, Services};
use tmpl_base::error::{Error, Result};
use tmpl_model::plan::Fork;

use crate::Workspace;

impl Workspace {
    pub(super) fn obstacle_to_services(&self, fork: &Fork) -> Option<Obstacle> {
        fork.compose.as_ref().filter(|_| !self.backend.capabilities.has_compose).map(|file| Obstacle {
            problem: format!("the services of {file} need Docker"),
            remedy: "use `--backend docker`".into(),
        })
    }

    /// The Compose file whose services run beside a fork.
    pub fn services(&self, fork: &Fork) -> Result<Option<Services>> {
        match self.obstacle_to_services(fork) {
            Some(Obstacle { problem, remedy }) => Err(Error::usage(problem).hint(remedy)),
            None => Ok(fork
                .compose
                .as_ref()
                .map(|file| Services { file: self.tree.host_path(file), timeout: fork.timeout() })),
        }
    }
}
