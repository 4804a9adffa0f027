//! Refusals, outages and lost answers.

use serde_json::{Value, json};

use super::suite::other_dialect;
use crate::support::boat::{Boat, DAY};
use crate::support::http::{Reply, Server};

const COUNTED: &str =
    "step = [{ run = 'echo run >>/opt/runs' }]\ncheck = [{ run = 'test $(wc -l </opt/runs) = 1' }]";
const STEP: &str = "/commands .*inline.sh";
const UPDATING: &str = "Sandbox is updating, so it cannot be stopped.";

#[test]
fn a_build_survives_a_lost_answer_to_every_kind_of_call_and_does_nothing_twice() {
    let calls = [
        "^GET /limits",
        "^GET /sandboxes ",
        "^POST /sandboxes .*build",
        "^POST /sandboxes .*check",
        "^GET /sandboxes/\\w+ ",
        "^PATCH .*working",
        "^PATCH .* built",
        "^PATCH .*pub:",
        "/upload-url",
        "^PUT /signed",
        "^GET /signed",
        STEP,
        "/commands .*boat-start' 'restored",
        "^GET .*/commands/",
        "/stop ",
        "/snapshots/latest",
        "^POST /saved",
        "^DELETE /sandboxes/\\w+ ",
        "^DELETE .*/files",
    ];
    for (fault, second_stop_fails) in [("lose", true), ("fail", false)] {
        let faults = calls.map(|on| json!({ "on": on, "do": fault }));
        let boat = Boat::start(json!({ "faults": faults, "second_stop_fails": second_stop_fails }));
        boat.costs(2, &boat.project(COUNTED), "build").ok().says("published");
        assert_eq!(boat.list("unstruck"), [] as [Value; 0]);
        boat.assert_only_builds(1);
    }
}

#[test]
fn a_command_that_is_sent_again_runs_only_once() {
    let boat = Boat::start(other_dialect());
    let project = boat.project(COUNTED);
    // Without a history, only a command that never arrived can be told from its copy and followed.
    boat.turn(json!({ "monitoring": false, "faults": [{ "on": STEP, "do": "fail" }] }));
    project.tmpl("build").exits(75).says("502 boat_direct_failed").says("ran all the same");
    assert_eq!(project.status("app")["state"], "missing");
    boat.assert_only_builds(0);

    for on_top in [true, false] {
        boat.turn(json!({ "extras_on_top": on_top, "faults": [
            { "on": STEP },
            { "on": STEP, "details": { "retryable": true } },
            { "on": STEP, "status": 409, "code": if on_top { "boat_starting" } else { "sandbox_starting" } },
            { "on": STEP, "status": 429, "code": "IP_RATE_LIMIT_EXCEEDED", "retry_after": 1 },
        ] }));
        boat.costs(if on_top { 2 } else { 1 }, &project, if on_top { "build" } else { "check" }).ok();
        assert_eq!(boat.list("unstruck"), [] as [Value; 0]);
    }
    boat.assert_only_builds(1);
}

#[test]
fn every_spelling_of_not_yet_is_waited_out_on_every_call_into_a_sandbox() {
    let calls = [
        "^POST /sandboxes .*check",
        "^PATCH .*working",
        "^PUT .*/files",
        "/upload-url",
        "/download-url",
        STEP,
        "^GET .*/commands/",
        "^DELETE .*/files",
        "/stop ",
        "^POST /saved",
        "^DELETE /sandboxes/\\w+ ",
    ];
    let words = ["sandbox_securing", "boat_restoring", "boat_securing", "sandbox_restoring"];
    let refusals = calls.iter().zip(words.iter().cycle()).flat_map(|(on, word)| {
        [
            json!({ "on": on, "status": 409, "code": word, "details": { "retryable": false } }),
            json!({ "on": on, "status": 400, "message": word }),
        ]
    });
    let updating = [
        json!({ "on": "/stop ", "times": 2, "status": 400, "code": "stop_failed", "message": UPDATING }),
        json!({ "on": STEP, "status": 409, "code": "sandbox_not_ready",
                "details": { "state": "updating", "retryable": false } }),
    ];
    let boat = Boat::start(json!({ "faults": refusals.chain(updating).collect::<Vec<_>>() }));
    boat.costs(2, &boat.project(COUNTED), "build").ok().says("published").never_says("stays a stopped");
    assert_eq!(boat.list("unstruck"), [] as [Value; 0]);
    boat.assert_only_builds(1);
}

#[test]
fn a_refusal_has_boats_words_and_a_next_move_and_the_last_good_template_stays() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok();
    let good = project.resolve("app");
    project.app(&format!("save_timeout = '1s'\n{COUNTED}"));
    project.set_boat("capacity_wait = '0s'");
    let refusals = [
        ("^POST /sandboxes ", 401, "unauthorized", 2, "make a new key"),
        ("^POST /sandboxes ", 403, "api_key_action_forbidden", 2, "use a key with the scopes"),
        ("^POST /sandboxes ", 403, "org_suspended", 2, "hint: "),
        ("^POST /sandboxes ", 409, "account_not_ready", 1, "hint: "),
        ("^POST /sandboxes ", 400, "type_too_small", 2, "hint: give the `--size`"),
        ("/commands ", 404, "not_found", 75, "hint: try again"),
        ("/commands ", 409, "sandbox_not_ready", 75, "hint: "),
        ("/stop ", 400, "stop_failed", 1, "hint: "),
        ("^POST /sandboxes .*check", 409, "snapshot_data_expired", 1, "hint: run `tmpl build`"),
        ("^POST /sandboxes .*check", 409, "fork_failed", 75, "`capacity_wait`"),
    ];
    for (on, status, code, exit, next) in refusals {
        let message = "at capacity, in its own words";
        let fault = json!({ "on": on, "times": 99, "status": status, "code": code, "message": message });
        boat.turn(json!({ "faults": [fault] }));
        project.tmpl("build").exits(exit).says("boat answered").says(code).says(message).says(next);
        assert_eq!(project.resolve("app"), good);
    }

    boat.turn(json!({ "faults": [], "snapshots": false }));
    boat.costs(0, &project, "build --force").exits(2).says("snapshots are off").says("hint: turn");
}

#[test]
fn output_is_read_on_from_where_it_left_off_and_the_limit_on_requests_is_obeyed() {
    let faults = json!([
        { "on": "^POST /sandboxes ", "status": 409, "code": "idempotency_in_progress" },
        { "on": "^GET .*/commands/5 ", "do": "lose", "skip": 3 },
        { "on": "^GET .*/commands/5 ", "status": 503, "code": "unavailable", "skip": 5 },
    ]);
    let boat = Boat::start(json!({ "faults": faults, "output_bytes": 50, "requests_per_second": 60 }));
    let project = boat.project("step = [{ run = 'seq -f \"ñ€%g\" 300' }]");
    project.tmpl("build").ok();
    let expected: String = (1..=300).map(|number| format!("ñ€{number}\n")).collect();
    project.tmpl("log app").ok().says(&expected);
    assert_eq!(boat.list("unstruck"), [] as [Value; 0]);
}

#[test]
fn a_sandbox_that_would_be_lost_without_labels_is_removed_at_once() {
    let boat = Boat::start(json!({ "drops_labels": true }));
    boat.project("").tmpl("build").exits(1).says("did not keep the labels");
    boat.assert_only_builds(0);
}

#[test]
fn a_gateways_404_does_not_say_that_a_saved_snapshot_is_gone() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    project.tmpl("build").ok();
    let saved = project.resolve("app");
    boat.age(30 * DAY);
    boat.turn(json!({ "faults": [{ "on": "^GET /saved-snapshots/", "status": 404, "code": "" }] }));
    let gc = project.tmpl("gc").ok();
    assert_eq!(project.resolve("app"), saved);
    gc.says("404 Not Found");
}

#[test]
fn the_key_never_travels_unencrypted() {
    let boat = Boat::start(json!({}));
    let mut project = boat.project("");
    let proxy = Server::start(|_| Reply::ok(""));
    project.set_env("http_proxy", &proxy.url);
    project.set_env("no_proxy", "");
    project.set_env("NO_PROXY", "");
    project.tmpl("ps").ok();
    project.set_env("BOAT_API_BASE", "http://boat.invalid/api/v1");
    project.tmpl("ps").exits(2).says("would reach boat.invalid unencrypted").says("use https");
    assert_eq!(proxy.requests().len(), 0);
}
