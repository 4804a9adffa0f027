//! Saved snapshots, which never expire. One can be neither labelled nor renamed, so the stopped sandbox
//! that it was saved from stays, at no cost, to carry the build's proofs in its name.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tmpl_base::error::{Error, Result};
use tmpl_base::ui::seconds;
use tmpl_model::receipt::SnapshotId;

use super::Account;
use super::api::PollBackoff;
use super::errors::if_found;
use super::sandbox::is_id;

const LONGEST_NAME: usize = 63;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Saved {
    pub name: String,
    status: String,
    pub source_sandbox_id: String,
    pub snapshot_id: Option<String>,
    error: Option<String>,
}

impl Saved {
    pub fn ready(&self) -> bool {
        self.status == "ready"
    }

    pub fn failed(&self) -> bool {
        self.status == "failed"
    }
}

/// A build's snapshot is the id of its sandbox, or the name of a saved snapshot, which ends in that id.
pub fn sandbox_of(SnapshotId(text): &SnapshotId) -> String {
    if is_id(text) { text.clone() } else { format!("bx_{}", text.rsplit('-').next().unwrap_or_default()) }
}

impl Account {
    fn saved_name(&self, template: &str, id: &str) -> String {
        let title = format!("tmpl-{}-{template}", self.context.project).replace(['_', '.'], "-");
        let id = id.trim_start_matches("bx_").to_lowercase();
        format!("{title:.0$}-{id}", LONGEST_NAME.saturating_sub(id.len() + 1))
    }

    /// The one that was saved from this sandbox, in any state.
    pub async fn saved(&self, template: &str, id: &str) -> Result<Option<Saved>> {
        #[derive(Deserialize)]
        struct One {
            snapshot: Saved,
        }
        let path = format!("/saved-snapshots/{}", self.saved_name(template, id));
        match self.api()?.get(&path).json::<One>().await {
            Err(refusal) if refusal.is("trial_saved_snapshots_not_allowed") => Ok(None),
            answer => {
                Ok(if_found(answer)?.map(|one| one.snapshot).filter(|saved| saved.source_sandbox_id == id))
            }
        }
    }

    /// Saves a stopped sandbox if the plan allows that. If not, the sandbox itself is the template.
    pub async fn save(&self, template: &str, id: &str, timeout: Duration) -> Result<Option<SnapshotId>> {
        if !self.settings.saved_snapshots() || self.limits().await?.trial() {
            return Ok(None);
        }
        let do_without = |why: &str| {
            let fate =
                "stays a stopped sandbox, which boat erases after 14 days unless `tmpl build` renews it";
            self.context.ui.warn(format!("`{template}` {fate}: {why}"));
            Ok(None)
        };
        let (name, _phase) = (self.saved_name(template, id), self.api()?.retry_policy().phase(timeout));
        match self.api()?.post("/saved-snapshots", &json!({ "sandboxId": id, "name": name })).done().await {
            // The answer to an earlier try was lost.
            Err(refusal) if refusal.is("save_in_progress") => {}
            Err(refusal) if [402, 403, 409].contains(&refusal.status) => {
                return do_without(&refusal.to_string());
            }
            answer => answer?,
        }
        let pace = PollBackoff::new();
        while pace.waited() < timeout {
            match self.saved(template, id).await? {
                Some(saved) if saved.ready() => return Ok(Some(SnapshotId(name))),
                Some(saved) if saved.failed() => {
                    self.unsave(template, id).await?;
                    return do_without(&format!(
                        "boat could not save it: {}",
                        saved.error.unwrap_or_default()
                    ));
                }
                _ => pace.pause().await,
            }
        }
        Err(Error::failed(format!(
            "gave up after {}: boat is still saving the snapshot {name}",
            seconds(timeout)
        ))
        .hint("raise the template's `save_timeout`"))
    }

    /// Idempotent.
    pub async fn unsave(&self, template: &str, id: &str) -> Result<()> {
        let Some(saved) = self.saved(template, id).await? else { return Ok(()) };
        let pace = PollBackoff::new();
        loop {
            match self.api()?.delete(&format!("/saved-snapshots/{}", saved.name)).done().await {
                Err(refusal) if refusal.is("save_in_progress") && pace.waited() < Duration::from_secs(30) => {
                    pace.pause().await;
                }
                answer => return Ok(if_found(answer).map(drop)?),
            }
        }
    }

    /// The sandbox goes last: without its labels, nothing would say whose the snapshot is.
    pub async fn erase(&self, template: &str, id: &str) -> Result<()> {
        self.unsave(template, id).await?;
        self.remove(id).await?;
        self.drop_copy(template, id)
    }
}
