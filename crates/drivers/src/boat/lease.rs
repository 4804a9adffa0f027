//! boat's auto-stop as a lease: pushed back while this run works, and left to end the machine if it dies.
//! Nothing can push it back during an outage, so it is made to cover each phase's timeout in advance.

use std::time::Duration;

use serde_json::json;
use tmpl_base::error::Result;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Account;

/// For the first call to get through after an outage that took a whole phase.
const SLACK: Duration = Duration::from_secs(60);

pub struct Lease(JoinHandle<()>);

impl Account {
    pub fn lease(&self, id: &str) -> Result<Lease> {
        let (api, ui, path) = (self.api()?.clone(), self.context.ui.clone(), format!("/sandboxes/{id}"));
        let (least, most) = (self.settings.lease(), self.settings.longest_lease());
        Ok(Lease(tokio::spawn(async move {
            loop {
                let now = Instant::now();
                let span =
                    (api.retry_policy().last_phase_end().unwrap_or(now) + SLACK - now).clamp(least, most);
                let body = json!({ "ttlSeconds": span.as_secs().max(1) });
                if let Err(refusal) = api.patch(&path, &body).done().await {
                    // There are three more tries, and if boat does stop the sandbox the work says so.
                    ui.detail(format!("  the lease was not extended: {refusal}"));
                }
                tokio::select! {
                    () = tokio::time::sleep(least / 4) => {}
                    () = api.retry_policy().phase_beyond(now + span), if span < most => {}
                }
            }
        })))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.abort();
    }
}
