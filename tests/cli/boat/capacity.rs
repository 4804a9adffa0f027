//! Sizes, the budget of starts, and waiting for room.

use serde_json::json;

use crate::support::boat::Boat;

const START: &str = "^POST /sandboxes(/\\w+/fork)? ";

#[test]
fn the_whole_plan_must_fit_before_the_first_start() {
    let boat = Boat::start(json!({ "starts": { "hour": 3 } }));
    let project = boat.project("");
    project.write("templates/child.toml", "from = 'app'\nsize = '3x6'");
    boat.costs(0, &project, "build").exits(75).says("this needs 4 starts, and 3 of the plan's 3");
    boat.turn(json!({ "wallet": true }));
    let dry_run = boat.costs(0, &project, "build --dry-run").ok().says("4 starts needed");
    dry_run.says("child: 2 starts on `default` (4x8), at $0.036 an hour").says("charges for the other 1");

    boat.turn(json!({ "wallet": false, "starts": { "day": 4 }, "at_once": 1 }));
    project.other_runner().tmpl("build app --no-publish").ok();
    boat.costs(2, &project, "build").ok().says("app: adopted").says("child: built");
    let sizes: Vec<_> =
        boat.calls("^POST /sandboxes$").iter().map(|call| call["body"]["type"].clone()).collect();
    assert_eq!(sizes, ["small", "small", "default", "default"]);
    boat.costs(0, &project, "build").ok();

    boat.turn(json!({ "starts": {} }));
    boat.order("plant", json!({ "labels": {}, "state": "ready" }));
    boat.costs(0, &project, "build --force").exits(75).says("allows 1 running sandbox");
}

#[test]
fn what_the_account_cannot_do_is_refused_without_a_start() {
    let boat = Boat::start(json!({ "plan": "trial" }));
    let project = boat.project("");
    let largest = "the largest that the plan allows is";
    project.tmpl("build app --size 5x8").exits(2).says(&format!("{largest} `default` (4x8)"));
    boat.turn(json!({ "plan": "box_20" }));
    project.tmpl("build app --size xlarge").exits(2).says(&format!("{largest} `large` (8x16)"));
    boat.turn(json!({ "plan": "box_100" }));
    project.tmpl("build app --size 64x8").exits(2).says(&format!("{largest} `xlarge` (16x32)"));
    project.tmpl("build app --size 2x17 --dry-run").ok().says("`xlarge` (16x32), at $0.200 an hour");
    project.tmpl("build app --arch arm64").exits(2).says("only amd64");
    project.tmpl("build app --audit").exits(2).says("--backend local");
    project.tmpl("doctor --backend boat").ok().says("sizes up to xlarge").says("kept as saved snapshots");

    boat.turn(json!({ "zero_data_retention": true }));
    project.tmpl("build app").exits(2).says("zero data retention");
    project.tmpl("doctor --backend boat").exits(1).says("zero data retention");
    project.write("images/busybox.toml", "rootfs = 'tmpl.toml'");
    project.tmpl("build app").exits(2).says("boat has no custom images");
    assert_eq!(boat.report("starts"), 0);
}

#[test]
fn a_lack_of_room_is_waited_out_and_then_exits_75() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.set_boat("capacity_wait = '1s'");
    let full = json!({ "on": START, "times": 99, "status": 503, "code": "out_of_capacity", "details": { "retryAfterSeconds": 120 } });
    boat.turn(json!({ "faults": [full] }));
    project.tmpl("build").exits(75).says("out_of_capacity").says("capacity_wait");
    assert_eq!(project.status("app")["state"], "missing");
    boat.turn(json!({ "faults": [{ "on": START, "status": 429, "code": "trial_compute_limit_reached", "retry_after": 3600 }] }));
    project.tmpl("build").exits(2).says("billing");

    project.replace("tmpl.toml", "1s", "2m");
    boat.turn(json!({ "faults": [
        { "on": START, "status": 503, "code": "out_of_capacity", "details": { "retryAfterSeconds": 1 } },
        { "on": START, "status": 429, "code": "limit_reached", "retry_after": 1 },
        { "on": START, "status": 429, "code": "rate_limited", "retry_after": 2, "details": { "window": "minute" } },
    ], "cancel_starts": 1 }));
    project.tmpl("build").ok().says("rate_limited; trying again in 2.0 s").says("found no machine");
    boat.assert_only_builds(1);
}
