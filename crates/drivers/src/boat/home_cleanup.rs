//! Looks after /home/user, where boat keeps the logs of detached commands. So these two are commands that
//! boat waits for, which have no log there. Both can be run twice.

use serde_json::{Value, json};
use tmpl_base::error::{Error, Result};
use tmpl_model::guest::boat;

use super::detached_command::joined;
use super::errors::Refusal;
use super::exec::Shell;

impl Shell {
    /// A restore can leave folders to root, and then no detached command starts.
    pub async fn reclaim_home(&self) -> Result<()> {
        self.tend_home("reclaim").await
    }

    /// They would be saved with the disk.
    pub async fn remove_logs(&self) -> Result<()> {
        self.tend_home("remove-logs").await
    }

    async fn tend_home(&self, task: &str) -> Result<()> {
        let text = format!("cd / && exec sudo -n {}", joined(&boat::HOME.argv([task])));
        let (api, body) = (self.account.api()?, json!({ "command": text, "timeoutSeconds": 30 }));
        let mut retry = api.retry_policy().retry();
        let ended: Value = loop {
            match api.post(&self.path("commands"), &body).try_once().await {
                Ok(ended) if ended["timedOut"] != true => break ended,
                // A machine that has just been restored can be very busy.
                Ok(_) => retry.after(Refusal::too_slow(&self.path("commands"))).await?,
                Err(it) if it.is_guests() || api.retry_policy().may_pass(&it) => retry.after(it).await?,
                Err(refusal) => return Err(self.explain(refusal)),
            }
        };
        retry.succeeded();
        if ended["exitCode"] == 0 {
            return Ok(());
        }
        let said = ended["stderr"].as_str().unwrap_or_default().trim();
        Err(Error::failed(format!("a command of tmpl's own failed in boat's sandbox {}: {said}", self.id))
            .hint("see that the template leaves `user` its home, and `sudo` without a password"))
    }
}
