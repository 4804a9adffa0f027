//! The sandbox's part in a `download` step. Both commands are tmpl's own, so they have boat's network,
//! whatever the steps have, and go on through an outage of its API.

use std::time::Duration;

use tmpl_backend::Command;
use tmpl_base::digest::Digest;
use tmpl_base::error::{Error, Result};
use tmpl_base::target::Arch;
use tmpl_linux::agent_binary::binary;
use tmpl_model::guest::boat;

use super::exec::Shell;

/// Where `agent.sh` installs the agent.
const AGENT_FOLDER: &str = "/run/tmpl-boat/agent";

impl Shell {
    pub async fn fetch(&self, file: &str, timeout: Duration) -> Result<Digest> {
        let printed = self.run_long_internal(boat::FETCH.argv([file]), timeout).await?;
        let sum = printed.split_whitespace().nth_back(1).and_then(|sum| sum.parse().ok());
        sum.ok_or_else(|| Error::failed("its `sha256sum` printed no checksum"))
    }

    /// The job's files have come through the agent, so that is installed.
    pub async fn extract(&self, archive: &str, strip: usize, folder: &str, timeout: Duration) -> Result<()> {
        let agent = format!("{AGENT_FOLDER}/{}", Digest::of(binary(Arch::Amd64)?.0));
        let argv = [&agent, "extract", archive, &strip.to_string(), folder].map(String::from);
        self.run_long_internal(argv.into(), timeout).await.map(drop)
    }

    async fn run_long_internal(&self, argv: Vec<String>, timeout: Duration) -> Result<String> {
        self.run_internal_with(Command { argv, timeout: Some(timeout), ..Command::default() }).await
    }
}
