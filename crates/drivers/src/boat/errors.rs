//! A call that did not succeed: what boat said, read leniently, and what that means for the user.

use std::fmt;
use std::time::Duration;

use reqwest::Response;
use serde_json::Value;
use tmpl_base::error::Error;
use tmpl_base::ui::seconds;
use tmpl_fetch::net::FetchError;

pub type Answer<T> = Result<T, Refusal>;

/// These say that boat has no room, which only `start` waits for.
const NO_ROOM: [&str; 5] =
    ["out_of_capacity", "no_ready_machine", "limit_reached", "member_limit_reached", "rate_limited"];
/// Each comes as a code, or as the message of a `sandbox_direct_failed`.
const NOT_YET: [&str; 9] = [
    "idempotency_in_progress",
    "boat_starting",
    "sandbox_starting",
    "sandbox_resuming",
    "sandbox_stopping",
    "boat_securing",
    "sandbox_securing",
    "boat_restoring",
    "sandbox_restoring",
];
/// Any other `state` of a `sandbox_not_ready`, such as "updating", passes.
const STOPPED: [&str; 6] = ["archiving", "archived", "stopping", "stopped", "error", "cancelled"];

#[derive(Debug)]
pub struct Refusal {
    /// 0 if no answer came.
    pub status: u16,
    pub message: String,
    /// The header, which is a demand.
    pub retry_after: Option<Duration>,
    /// For how long the call was repeated, if that was long.
    pub waited: Option<Duration>,
    call: String,
    code: String,
    body: Box<Value>,
}

impl Refusal {
    fn new(call: &str, status: u16, code: &str, message: String) -> Self {
        Self {
            status,
            message,
            retry_after: None,
            waited: None,
            call: call.into(),
            code: code.into(),
            body: Box::default(),
        }
    }

    pub async fn of(call: &str, response: Response) -> Self {
        let status = response.status();
        let mut refusal = Self {
            retry_after: tmpl_fetch::net::retry_after(response.headers()),
            body: response.json().await.unwrap_or_default(),
            ..Self::new(call, status.as_u16(), "", String::new())
        };
        refusal.code = refusal.text("code").or(refusal.text("error")).unwrap_or_default().to_owned();
        refusal.message =
            refusal.text("message").or(status.canonical_reason()).unwrap_or_default().to_owned();
        refusal
    }

    pub fn lost(call: &str, fault: impl Into<FetchError>) -> Self {
        let fault = fault.into();
        let code = match fault {
            FetchError::Unreachable(_) => "unsent",
            FetchError::Cut(_) | FetchError::Stalled(_) => "cut",
            _ => "unusable",
        };
        Self::new(call, 0, code, fault.to_string())
    }

    pub fn garbled(call: &str) -> Self {
        Self::new(call, 0, "unusable", "its answer is not in a form that this tmpl knows".into())
    }

    pub fn too_slow(call: &str) -> Self {
        Self::new(call, 0, "cut", "the sandbox is too busy to run a command".into())
    }

    /// Sources differ on where the extras sit.
    fn field(&self, name: &str) -> impl Iterator<Item = &Value> {
        let error = &self.body["error"];
        [&self.body[name], &error[name], &error["details"][name]].into_iter()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.field(name).find_map(Value::as_str)
    }

    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }

    /// When boat expects to have room.
    pub fn advised_wait(&self) -> Option<Duration> {
        let advised = self.field("retryAfterSeconds").find_map(Value::as_f64);
        self.retry_after.or(advised.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
    }

    pub fn no_room(&self) -> bool {
        let at_capacity =
            (self.is("resume_failed") || self.is("fork_failed")) && self.message.contains("at capacity");
        (NO_ROOM.contains(&self.code.as_str()) || at_capacity) && self.starts_a_machine()
    }

    fn starts_a_machine(&self) -> bool {
        self.call == "POST /sandboxes" || self.call.ends_with("/fork") || self.call.ends_with("/resume")
    }

    /// The call had no effect, and may succeed soon.
    pub fn did_nothing_yet(&self) -> bool {
        if self.no_room() || self.is("trial_compute_limit_reached") {
            return false;
        }
        let retryable = self.field("retryable").find_map(Value::as_bool);
        self.is_not_yet() || retryable.unwrap_or(self.status == 429 || self.is("unsent"))
    }

    /// The sandbox is on its way from one state to another.
    pub fn is_not_yet(&self) -> bool {
        [&self.code, &self.message].iter().any(|word| NOT_YET.contains(&word.as_str()))
            || (self.not_running() && self.text("state").is_some_and(|state| !STOPPED.contains(&state)))
    }

    /// The call may or may not have had its effect.
    pub fn may_pass(&self) -> bool {
        self.is("cut") || self.status == 408 || (self.status >= 500 && !self.no_room())
    }

    pub fn not_running(&self) -> bool {
        self.is("sandbox_not_ready") || self.is("machine_not_running")
    }

    /// boat's agent in the sandbox could not start a command, as is seen for minutes after a restore.
    pub fn is_guests(&self) -> bool {
        let is_full = ["ENOSPC", "No space"].iter().any(|words| self.message.contains(words));
        self.status == 400 && self.code.ends_with("_direct_failed") && !self.is_not_yet() && !is_full
    }

    /// One without a code says nothing of what boat has.
    pub fn is_gateways_404(&self) -> bool {
        self.status == 404 && self.code.is_empty()
    }

    pub fn not_found(&self) -> bool {
        self.status == 404 && !self.code.is_empty()
    }
}

/// Turns boat's 404 into `None`.
pub fn if_found<T>(answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(refusal) if refusal.not_found() => Ok(None),
        answer => answer.map(Some),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, message, call, code, .. } = self;
        match status {
            0 => write!(f, "boat gave no answer to {call}: {message}"),
            _ if code.is_empty() || code == message => {
                write!(f, "boat answered {call} with {status} {message}")
            }
            _ => write!(f, "boat answered {call} with {status} {code}: {message}"),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let said = refusal.to_string();
        let error = match (refusal.status, refusal.code.as_str()) {
            (401, _) | (403, "api_key_expired") => {
                let why = if refusal.status == 401 { "does not know it" } else { "says that it has expired" };
                return Error::usage(format!(
                    "BOAT_API_KEY was refused: boat {why} ({said}); make a new key in its dashboard"
                ));
            }
            (403, "api_key_action_forbidden" | "api_key_sandbox_forbidden") => {
                let what = refusal.text("action").unwrap_or(&refusal.call);
                return Error::usage(format!(
                    "BOAT_API_KEY was refused: it may not do {what} ({said}); use a key with the scopes in docs/boat.md"
                ));
            }
            (402, _) | (_, "trial_compute_limit_reached") => {
                Error::usage(said).hint("see to the account's billing in boat's dashboard")
            }
            (_, "ambiguous_org") => Error::usage(said).hint("set BOAT_ORG to the organization's id"),
            (_, "trial_auto_stop_required") => {
                Error::usage(said).hint("boat's trial allows a lease of at most 2h")
            }
            (_, "agent_outdated") => Error::capacity(said).hint("try again, to get another machine"),
            (_, "snapshots_off_for_account") => Error::usage(said)
                .hint("turn snapshots on in boat's dashboard, since a template is a saved disk"),
            (403 | 407, "") => {
                Error::usage(said).hint("that is not in boat's form: check BOAT_API_BASE and `https_proxy`")
            }
            (403, _) => Error::usage(said).hint("check the key, BOAT_ORG and the plan in boat's dashboard"),
            (0, "unsent" | "unusable") => {
                Error::capacity(said).hint("check the network and BOAT_API_BASE, then try again")
            }
            (404, "") => Error::capacity(said).hint("check BOAT_API_BASE, then try again"),
            // An outage says nothing of a template, so it must not count as a failed step or check.
            (0 | 408 | 429 | 500.., _) => Error::capacity(said).hint("try again later"),
            _ if refusal.did_nothing_yet() || refusal.waited.is_some() => {
                Error::capacity(said).hint("try again later")
            }
            _ => Error::failed(said)
                .hint("try again; if boat keeps refusing, `tmpl doctor --backend boat` checks the account"),
        };
        let waited = refusal.waited.map(|waited| format!("tmpl waited {} for it", seconds(waited)));
        let request = refusal.text("requestId").map(|id| format!("boat's request: {id}"));
        waited.into_iter().chain(request).fold(error, Error::detail)
    }
}
