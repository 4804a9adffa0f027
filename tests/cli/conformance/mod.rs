//! What every backend must do, told as stories. A backend's own tests call `conformance!` with a
//! function that gives a `Subject`.

pub mod agent;
pub mod commands;
pub mod copies;
pub mod failed_copies;
pub mod failures;
mod fork;
pub mod forks;
pub mod publishing;
pub mod size;
pub mod steps;
pub mod streams;
pub mod traits;

use std::any::Any;
use std::ops::{Deref, DerefMut};

use crate::support::Project;

/// A project that is set up for one backend. Its image `busybox` may be any base that has a POSIX
/// shell, the usual tools, and a user `box` whose home is `/home/box`.
pub struct Subject {
    pub project: Project,
    /// Whether each step leaves a layer. If not, any change reruns them all.
    pub every_step: bool,
    pub lacks: &'static [Feature],
    /// Lists the machines, processes and other resources that should not be there between two calls.
    pub leftovers: Box<Inventory>,
    /// Servers and clean-ups, dropped after the project.
    pub _fixtures: Box<dyn Any>,
}

/// What some backend cannot do. A story then expects a refusal, or takes another way and says so.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// A base of the project's own making. Without it, the guest is not the host's BusyBox.
    OwnBase,
    /// `export` as an OCI image.
    Images,
    /// A guest of 1 GiB, which a test can fill.
    SmallSize,
    /// A kill for memory ends one process, and not the whole guest.
    MemoryKillOfOneProcess,
    /// All names of a file show its new time at once. gVisor caches that for each name.
    SharedTimes,
    /// `rm` while nobody reads what the fork sends. Podman cannot always end an exec whose output is stalled.
    RemovalWhileStalled,
}

type Inventory = dyn Fn(&Project) -> Vec<String>;

impl Subject {
    pub fn has(&self, feature: Feature) -> bool {
        let lacks = self.lacks.contains(&feature);
        if lacks {
            println!("this backend lacks {feature:?}");
        }
        !lacks
    }

    #[track_caller]
    pub fn assert_tidy(&self) {
        assert_eq!((self.leftovers)(&self.project), [""; 0]);
    }
}

impl Deref for Subject {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl DerefMut for Subject {
    fn deref_mut(&mut self) -> &mut Project {
        &mut self.project
    }
}

/// Declares a test for each story. Attributes before the function, such as `#[ignore]`, go on all.
#[macro_export]
macro_rules! conformance {
    ($(#[$attribute:meta])* $subject:path) => {
        $crate::conformance!(@each [$(#[$attribute])*] $subject:
            steps::every_kind_of_step_has_its_effect
            steps::a_step_has_its_own_user_folder_and_variables
            steps::a_step_sees_only_its_inputs_and_leaves_no_trace
            steps::an_edit_reruns_its_step_and_those_after_it
            steps::a_cache_is_there_only_for_the_steps_that_name_it
            steps::a_secret_is_given_and_never_kept
            steps::only_those_who_ask_have_the_network
            steps::a_pinned_step_is_recorded_and_replayed
            failures::a_failure_fails_and_a_question_does_not
            publishing::a_change_of_checks_or_size_builds_nothing
            publishing::a_failure_leaves_the_published_build_alone
            publishing::an_interrupt_leaves_the_published_build_alone
            publishing::a_child_inherits_and_follows_its_parent
            publishing::a_check_waits_and_leaves_evidence
            forks::a_command_has_its_streams_and_its_exit_code
            forks::a_fork_outlives_the_command_that_made_it
            size::the_log_of_start_has_a_bound_and_keeps_its_end
            commands::a_command_does_what_it_does_on_the_host
            commands::a_failure_of_the_fork_is_not_the_commands
            commands::only_a_kill_for_memory_is_blamed_on_memory
            streams::signals_and_timeouts_arrive_whatever_the_streams_do
            copies::a_copy_is_what_cp_makes
            copies::a_copy_takes_live_files_special_files_and_tars
            failed_copies::a_failed_copy_says_so_once_and_changes_nothing
            agent::the_agent_needs_no_shell_and_is_in_no_build
            traits::the_traits_keep_their_contract
        );
    };
    (@each $attributes:tt $subject:path: $($module:ident::$story:ident)*) => {
        $($crate::conformance!(@one $attributes $subject: $module::$story);)*
    };
    (@one [$($attribute:tt)*] $subject:path: $module:ident::$story:ident) => {
        #[test]
        $($attribute)*
        fn $story() {
            let mut subject = $subject();
            $crate::conformance::$module::$story(&mut subject);
            subject.assert_tidy();
        }
    };
}
