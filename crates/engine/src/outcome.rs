//! What a build reports of each template: what was done, and how long each phase took.

use std::time::Instant;

use serde::Serialize;
use tmpl_base::digest::Digest;
use tmpl_base::error::Error;
use tmpl_model::plan::Plan;
use tmpl_model::receipt::BuildId;

use crate::{State, Status};

/// How one template fared.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub name: String,
    pub action: Action,
    pub fingerprint: Option<Digest>,
    pub build: Option<BuildId>,
    pub published: bool,
    pub seconds: Phases,
    pub errors: Vec<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// There was nothing to do.
    Current,
    Built,
    /// A build that was there has been proved.
    Verified,
    /// A build that was there and proved has been taken.
    Adopted,
    /// Its disk was about to expire.
    Renewed,
    Withheld,
    /// It was rolled back, or its parent was, and nothing has changed since.
    Held,
    /// Its parent failed.
    Skipped,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Phases {
    pub plan: f64,
    pub pin: f64,
    pub build: f64,
    pub verify: f64,
    pub publish: f64,
}

impl Phases {
    pub fn named(&self) -> [(&'static str, f64); 5] {
        let Self { plan, pin, build, verify, publish } = *self;
        [("plan", plan), ("pin", pin), ("build", build), ("verify", verify), ("publish", publish)]
    }
}

impl Outcome {
    pub(super) fn new(plan: &Plan, action: Action, status: &Status) -> Self {
        Self {
            name: plan.name.clone(),
            action,
            fingerprint: plan.base.pinned().then_some(plan.fingerprint),
            build: status.usable.as_ref().map(|receipt| receipt.build.clone()),
            published: status.state == State::Current,
            seconds: Phases::default(),
            errors: Vec::new(),
        }
    }

    /// The first thing done names the outcome.
    pub(super) fn did(&mut self, action: Action) {
        if self.action == Action::Current {
            self.action = action;
        }
    }
}

pub async fn timed<T>(seconds: &mut f64, work: impl Future<Output = T>) -> T {
    let started = Instant::now();
    let result = work.await;
    *seconds += started.elapsed().as_secs_f64();
    result
}
