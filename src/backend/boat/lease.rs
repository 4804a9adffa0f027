//! boat's auto-stop as a lease: pushed back while this run works, and left to end the machine if it dies.

use serde_json::json;
use tokio::task::JoinHandle;

use super::Account;
use crate::error::Result;

pub struct Lease(JoinHandle<()>);

impl Account {
    pub fn lease(&self, id: &str) -> Result<Lease> {
        let (api, ui, span) = (self.api()?.clone(), self.setting.ui.clone(), self.settings.lease());
        let (path, body) = (format!("/sandboxes/{id}"), json!({ "ttlSeconds": span.as_secs().max(1) }));
        Ok(Lease(tokio::spawn(async move {
            loop {
                if let Err(refusal) = api.patch(&path, &body).done().await {
                    // There are three more tries, and if boat does stop the sandbox the work says so.
                    ui.detail(format!("  the lease was not extended: {refusal}"));
                }
                tokio::time::sleep(span / 4).await;
            }
        })))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.abort();
    }
}
