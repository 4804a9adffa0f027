//! A run is killed at a call, after boat has acted on it and before the answer comes.

use serde_json::{Value, json};

use super::version;
use crate::support::Project;
use crate::support::boat::Boat;

struct Course {
    boat: Boat,
    project: Project,
    version: usize,
}

impl Course {
    fn new(plan: &str) -> Self {
        let boat = Boat::start(json!({ "plan": plan }));
        let project = boat.project(&version(0));
        // So that every run also has a build to remove.
        project.replace("tmpl.toml", "backend", "keep = 1\nbackend");
        project.tmpl("build").ok();
        Self { boat, project, version: 0 }
    }

    /// Returns whether the run came as far as that call.
    fn cut(&mut self, call: Value, same_runner: bool) -> bool {
        println!("cutting at {call}");
        let Self { boat, project, .. } = &*self;
        let old = project.resolve("app");
        project.app(&format!("{}check = [{{ run = 'true' }}]", version(self.version + 1)));
        let mut run = boat.hold(project, "build", call);
        let cut = boat.holding();
        run.kill().unwrap();
        assert!(run.wait().unwrap().success() || cut);
        boat.release();
        boat.turn(json!({ "faults": [] }));

        // The name moves only to a build that is proved.
        let other = project.other_runner();
        let now = other.resolve("app");
        assert!(now == old || other.status("app")["state"] == "current");
        assert!(boat.ids().contains(&now) || boat.report("saved")[&now].is_string());

        let next = if same_runner { project } else { &other };
        next.tmpl("build").ok();
        next.tmpl("status --check").ok();
        if !same_runner {
            // Past the longest lease, 2 hours, and 2 more in which another runner may be saving or checking a build.
            boat.age(5 * 3600);
            next.tmpl("build").ok().says("nothing to do");
        }
        boat.assert_only_builds(1);
        boat.order("forgive", Value::Null);
        self.version += 1;
        cut
    }

    fn finish(self) {
        assert_eq!(self.project.in_fork("cat /opt/version"), format!("{}\n", self.version));
    }
}

fn cut_at(calls: &[&str], plan: &str) {
    let mut course = Course::new(plan);
    for (index, call) in calls.iter().enumerate() {
        assert!(course.cut(json!({ "on": call }), index % 2 == 1), "{call} was never made");
    }
    course.finish();
}

#[test]
fn a_run_that_is_cut_while_it_builds_loses_and_leaves_nothing() {
    cut_at(&["^POST /sandboxes ", "/commands .*inline", "/stop ", "^POST /saved-snapshots"], "box_20");
}

#[test]
fn a_run_that_is_cut_while_it_verifies_or_publishes_loses_and_leaves_nothing() {
    cut_at(&["/fork ", "^PATCH .*pass:", "^PATCH .*pub:"], "trial");
}

fn cut_everywhere(plan: &str, same_runner: bool) {
    let mut course = Course::new(plan);
    let calls =
        (0..).take_while(|skip| course.cut(json!({ "on": "", "skip": skip, "polls": false }), same_runner));
    let calls = calls.count();
    println!("{plan}: cut at each of {calls} calls");
    assert!(calls > 50);
    course.finish();
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn a_run_on_a_paid_plan_is_cut_at_each_call_in_turn_and_another_runner_follows() {
    cut_everywhere("box_20", false);
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn a_run_on_the_trial_is_cut_at_each_call_in_turn_and_the_same_runner_follows() {
    cut_everywhere("trial", true);
}
