//! A sandbox as boat reports it, and the calls that change one. Fields and states that tmpl does not
//! know are ignored.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tmpl_base::error::{Error, Result};

use super::Account;
use super::errors::if_found;
use super::sandbox_name::Name;

pub const PROJECT: &str = "tmpl.project";
pub const TEMPLATE: &str = "tmpl.template";
pub const PURPOSE: &str = "tmpl.purpose";
pub const RUN: &str = "tmpl.run";
/// Of a fork that is to outlive its run: when its lease ends, by boat's clock.
pub const EXPIRES: &str = "tmpl.expires";
/// Of such a fork, if it is kept off the network: "none". Nothing in the fork can change a label.
pub const NETWORK: &str = "tmpl.network";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sandbox {
    pub id: String,
    name: Option<String>,
    pub state: State,
    pub error: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub hydrated: Option<bool>,
    pub hydration: Option<Hydration>,
    pub stopped_at: Option<Timestamp>,
    pub data_expired_at: Option<Timestamp>,
    pub stop: Option<Stop>,
    access: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[serde(alias = "idle", alias = "running")]
    Ready,
    Archiving,
    Archived,
    Error,
    Cancelled,
    #[default]
    #[serde(other)]
    Starting,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Hydration {
    pub phase: Option<String>,
    pub entries_done: Option<u64>,
    pub percent: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stop {
    pub status: Option<String>,
    error: Option<String>,
    pub forced: Option<bool>,
}

#[derive(Deserialize)]
struct One {
    sandbox: Sandbox,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    sandboxes: Vec<Sandbox>,
    page_info: Option<PageInfo>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageInfo {
    next_cursor: Option<String>,
}

impl Sandbox {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn name(&self) -> Name {
        Name::read(self.name.as_deref().unwrap_or_default(), &self.id)
    }

    pub fn stopped(&self) -> bool {
        matches!(self.state, State::Archiving | State::Archived | State::Error | State::Cancelled)
    }

    /// Whether it had stopped at least this long before `now`, which is by boat's clock.
    pub fn stopped_for(&self, span: Duration, now: Timestamp) -> bool {
        self.stopped_at.is_some_and(|then| now.duration_since(then).as_secs_f64() >= span.as_secs_f64())
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.label(EXPIRES)?.parse().ok()
    }

    pub fn offline(&self) -> bool {
        self.label(NETWORK) == Some("none")
    }

    pub fn why(&self) -> &str {
        self.error.as_deref().unwrap_or("boat gives no reason")
    }

    /// boat's own words, while it cannot save the disk.
    pub fn failing(&self) -> Option<&str> {
        let stop = self.stop.as_ref().filter(|stop| stop.status.as_deref() == Some("failing"))?;
        Some(stop.error.as_deref().unwrap_or("boat gives no reason"))
    }
}

pub fn is_id(text: &str) -> bool {
    text.strip_prefix("bx_")
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_alphanumeric()))
}

impl Account {
    /// In an organization the list holds teammates' sandboxes too, which this key cannot fork.
    pub fn owns(&self, sandbox: &Sandbox) -> bool {
        is_id(&sandbox.id)
            && sandbox.label(PROJECT) == Some(&self.context.project)
            && sandbox.access.as_deref().is_none_or(|access| access == "owner")
    }

    /// The project's sandboxes, or one template's. The list can lag, so it only says where to look.
    pub async fn list(&self, template: Option<&str>) -> Result<Vec<Sandbox>> {
        let (mut all, mut cursor) = (Vec::new(), None);
        loop {
            let mut call = self.api()?.get("/sandboxes").query("limit", 200);
            call = call.query("label", format!("{PROJECT}={}", self.context.project));
            call = template.iter().fold(call, |call, name| call.query("label", format!("{TEMPLATE}={name}")));
            call = cursor.iter().fold(call, |call, cursor| call.query("cursor", cursor));
            let page: Page = call.json().await?;
            all.extend(page.sandboxes.into_iter().filter(|sandbox| self.owns(sandbox)));
            let next = page.page_info.and_then(|info| info.next_cursor).filter(|next| !next.is_empty());
            if next.is_none() || next == cursor {
                return Ok(all);
            }
            cursor = next;
        }
    }

    pub async fn find(&self, id: &str) -> Result<Option<Sandbox>> {
        let answer = self.api()?.get(&format!("/sandboxes/{id}")).json::<One>().await;
        Ok(if_found(answer)?.map(|one| one.sandbox))
    }

    pub async fn sandbox(&self, id: &str) -> Result<Sandbox> {
        let gone = || Error::capacity(format!("sandbox {id} was deleted by somebody else")).hint("try again");
        self.find(id).await?.ok_or_else(gone)
    }

    pub async fn rename(&self, id: &str, template: &str, name: &Name) -> Result<()> {
        let body = json!({ "name": name.write(&self.context.project, template, id) });
        match self.api()?.patch(&format!("/sandboxes/{id}"), &body).done().await {
            // The answer to an earlier try was lost.
            Err(refusal) if refusal.is("no_changes") => Ok(()),
            answer => Ok(answer?),
        }
    }
}
