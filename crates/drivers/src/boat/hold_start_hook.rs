//! Holds back a template's `start`, which boat runs by itself once it has restored a disk. In a sandbox
//! that is to be saved its writes would reach every fork, and elsewhere it would have the network.

use serde_json::{Value, json};
use tmpl_backend::{Purpose, Spec};
use tmpl_base::error::Result;
use tmpl_model::guest::boat;

use super::exec::Shell;

/// While this exists a sandbox does not run `start`. /tmp is never saved.
const HOLD: &str = "/tmp/.tmpl-hold";
const ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/tmpl-start.service";

pub fn is_needed(spec: &Spec) -> bool {
    spec.purpose == Purpose::Build || !spec.sandbox.network
}

/// As boat's API takes a file.
pub fn file() -> Value {
    json!({ "path": HOLD, "content": "hold\n" })
}

impl Shell {
    /// For a sandbox that is being restored, as early as can be.
    pub async fn hold(&self) -> Result<()> {
        Ok(self.account.api()?.put(&self.path("files"), &file()).done().await?)
    }

    /// Once it is restored: whether the hold came in time.
    pub async fn was_held(&self) -> Result<bool> {
        Ok(!self.run_internal(boat::HELD.argv([""; 0])).await?.contains("started"))
    }

    pub async fn release(&self) -> Result<()> {
        self.run_internal(["rm", "-f", HOLD].map(String::from).into()).await.map(drop)
    }

    /// After this only tmpl runs `start`, however often the sandbox is resumed.
    pub async fn disable_start(&self) -> Result<()> {
        self.run_internal(["rm", "-f", ENABLED].map(String::from).into()).await.map(drop)
    }
}
