//! What tmpl does, written once for every backend, which it knows only by the traits of `tmpl_backend`.
//!
//! `decide` says what a template needs, and `pipeline` does it: lock, build, verify, publish.

mod audit;
mod base_image;
mod bootable_base;
mod build_ref;
mod build_steps;
mod certificates;
mod check_running_fork;
mod compose;
mod decide;
mod dry_run;
mod evidence;
mod explanation;
mod failed_state;
mod failure_message;
mod forks;
mod frozen_inputs;
mod gc;
mod job;
mod job_log;
mod journal;
mod lock;
mod merged_catalog;
mod new_receipt;
mod oci_base;
mod outcome;
mod permission_hints;
mod pipeline;
mod project_ownership;
mod promote;
mod provider_base;
mod prune;
mod publish;
mod pull;
mod push;
mod recipe;
mod recipe_cache;
mod reverify;
mod run_and_fork;
mod schedule;
pub mod since;
mod staging_tar;
mod staleness;
mod start_and_ready;
mod status;
#[cfg(test)]
mod tests;
mod unbuildable_templates;
mod verify;
mod workspace;

pub use build_ref::BuildRef;
pub use check_running_fork::check_running_fork;
pub use decide::{Decision, State, Work};
pub use dry_run::{DryRun, dry_run};
pub use gc::{GcOptions, GcReport, gc};
pub use journal::Journal;
pub use lock::{LockOutcome, LockState, lock};
pub use outcome::{Action, Outcome, Phases};
pub use permission_hints::sandbox_refusal;
pub use pipeline::{Options, build};
pub use promote::{NameMove, promote, rollback};
pub use pull::{Pulled, pull};
pub use push::{Pushed, push};
pub use reverify::check;
pub use run_and_fork::{ForkSource, Launch, LaunchRequest, RunAs, project_of_image};
pub use staleness::BuildScope;
pub use status::Status;
pub use verify::Findings;
pub use workspace::{Workspace, WorkspaceParts};

use failed_state::FailedState;
use pipeline::Run;
use start_and_ready::boot;
