//! The conformance suite: on the stand-in, and on the account of `BOAT_API_KEY`.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::conformance::{Feature, Subject};
use crate::support::boat::{self, Boat, python};
use crate::support::{Output, Project};

const LACKS: &[Feature] = &[Feature::OwnBase, Feature::Images, Feature::SmallSize];

fn on_stand_in(switches: Value) -> Subject {
    let boat = Rc::new(Boat::start(switches));
    let mut project = boat::project();
    boat.serve(&mut project);
    let leftovers = Box::new(move |_: &Project| boat.leftovers());
    Subject { project, every_step: false, lacks: LACKS, leftovers, _fixtures: Box::new(()) }
}

/// The other side of every point on which the sources on boat disagree.
pub fn other_dialect() -> Value {
    json!({
        "plan": "trial", "second_stop_fails": true, "warm_resume": false, "warm_resume_status": 202,
        "warm_resume_costs": true, "stopped_code": "machine_not_running", "code_prefix": "boat",
        "extras_on_top": true, "large_read_status": 400, "long_ttl_lowered": true, "refusals_cost": false,
        "too_small_status": 409, "saved_on_trial": true, "most_saved": 10, "dropped_paths": [], "disk_days": 20,
        "stop_field": "stop", "confirmation_code": "confirmation_required", "list_ignores_filters": true,
        "novelties": true, "page_size": 1,
    })
}

mod paid {
    fn subject() -> super::Subject {
        super::on_stand_in(super::json!({}))
    }

    crate::conformance!(subject);
}

mod trial {
    fn subject() -> super::Subject {
        super::on_stand_in(super::other_dialect())
    }

    crate::conformance!(
        #[ignore = "run by scripts/test-boat"]
        subject
    );
}

/// A project's share of an account, looked at through the official SDK, and erased when this is dropped.
struct Tenant(String);

impl Tenant {
    fn ask(&self, verb: &str) -> Output {
        python("sdk.tenant").args([verb, &self.0]).output().unwrap().into()
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let erased = self.ask("erase").with_any_code();
        assert!(erased.code == Some(0) || std::thread::panicking(), "{erased}");
        eprint!("{}", erased.stderr);
    }
}

fn on_account() -> Subject {
    // A stray `--ignored` must not spend anybody's money.
    assert!(std::env::var_os("BOAT_CONFORMANCE").is_some(), "run `scripts/test-boat --account`");
    let mut project = boat::project();
    for name in ["BOAT_API_KEY", "BOAT_API_BASE", "BOAT_ORG"] {
        project.env.extend(std::env::var_os(name).map(|value| (name.to_owned(), value)));
    }
    let tenant = Tenant(project.name());
    // boat's machine lacks the user that the stories expect.
    std::fs::rename(project.path("images/busybox.toml"), project.path("images/boat.toml")).unwrap();
    project.write(
        "templates/busybox.toml",
        "from = 'boat'\nstep = [{ run = 'id box || useradd -m box; chmod 755 ~box' }]",
    );
    project.tmpl("build busybox").ok();
    let leftovers =
        Box::new(move |_: &Project| tenant.ask("leftovers").ok().stdout.lines().map(String::from).collect());
    Subject { project, every_step: false, lacks: LACKS, leftovers, _fixtures: Box::new(()) }
}

mod account {
    crate::conformance!(
        #[ignore = "run by scripts/test-boat --account"]
        super::on_account
    );
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn the_suite_for_a_real_account_passes_on_the_stand_in_and_leaves_nothing() {
    let boat = Boat::start(json!({ "plan": "box_100" }));
    let mut suite = std::process::Command::new(std::env::current_exe().unwrap());
    suite.args(["--ignored", "boat::suite::account::"]).env_remove("BOAT_ORG");
    suite.envs(&boat.project("").env).env("BOAT_CONFORMANCE", "1");
    Output::from(suite.output().unwrap()).ok().never_says(" 0 passed");
    boat.assert_only_builds(0);
    println!("the suite used {} starts", boat.report("starts"));
}
