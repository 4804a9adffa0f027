//! `tmpl doctor` as a rehearsal on the user's account.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::boat::Boat;
use crate::support::{Checked, Output, wait_until};

/// The subjects of the findings that failed. The small look-alike has neither KVM nor an archive.
fn failures(output: &Checked) -> Vec<String> {
    let report = output.json();
    let failed = report["findings"].as_array().unwrap().iter().filter(|it| it["passed"] == false);
    let subjects = failed.map(|it| it["subject"].as_str().unwrap().trim_start_matches("boat: ").to_owned());
    subjects.filter(|subject| subject != "KVM" && !subject.ends_with("snapshot archive")).collect()
}

#[test]
fn it_says_its_cost_first_spends_only_when_told_to_and_leaves_nothing() {
    let boat = Boat::start(json!({}));
    let project = boat.project("");
    let cost = "It uses 2 starts and some minutes of a `small` sandbox at $0.018 an hour";
    boat.costs(0, &project, "doctor --backend boat")
        .ok()
        .says(&format!("- boat: not rehearsed. {cost}"))
        .says("--yes");
    boat.costs(0, &project, "doctor --size 4x8").ok().says("`default` sandbox at $0.036");
    boat.costs(0, &project, "doctor --backend local --yes").ok().never_says("rehears");

    let output = boat.costs(2, &project, "doctor --backend boat --yes --verbose --json").ok();
    assert!(output.stderr.lines().next().unwrap().contains(cost), "{output}");
    assert_eq!(failures(&output), [""; 0], "{output}");
    assert_eq!(output.json()["rehearsals"][0]["ran"], true);
    let output =
        output.says("kept as a saved snapshot").says("16.00 MiB took").says("deletions reach the fork");
    output.says("a connection to any name is caught").never_says(&boat.key).never_says("s3cr3t-url");
    boat.assert_only_builds(0);
}

#[test]
fn each_assumption_that_is_wrong_is_a_line_of_its_own() {
    let faults = json!([
        { "on": "PUT /signed", "status": 413, "code": "too_large" },
        { "on": "PATCH .* pub:1", "status": 409, "code": "sandbox_archived" },
    ]);
    let boat = Boat::start(
        json!({ "plan": "trial", "faults": faults, "dropped_paths": ["/opt"], "list_lags": true, "quick_restores": 1 }),
    );
    let output = boat.costs(2, &boat.project(""), "doctor --backend boat --yes --json").exits(1);
    assert_eq!(failures(&output), ["uploads", "names", "labels", "disk", "a template's `start`"], "{output}");
    output.says("409 sandbox_archived").says("owner or mode, in /opt").says("kept as a stopped sandbox");
    boat.assert_only_builds(0);
}

#[test]
fn it_does_not_begin_what_the_budget_cannot_finish() {
    let boat = Boat::start(json!({ "starts": { "hour": 1 } }));
    boat.costs(0, &boat.project(""), "doctor --backend boat --yes").exits(1).says("this needs 2 starts");
}

#[test]
fn on_a_terminal_it_asks_and_ctrl_c_deletes_the_sandbox() {
    let boat = Boat::start(json!({ "faults": [{ "on": "upload-url", "do": "hold" }] }));
    let project = boat.project("");
    let socket = project.beside("tmux");
    let tmux = |args: &[&str]| {
        let mut command: Command = project.program("tmux");
        Output::from(command.arg("-S").arg(&socket).args(args).output().unwrap()).ok().stdout
    };
    let shows = |text: &str| wait_until(text, || tmux(&["capture-pane", "-p"]).contains(text));
    let script = "trap : INT; for turn in 1 2 3; do echo turn $turn; \"$0\" doctor --backend boat; \
                  echo ended $? in turn $turn; read x; clear; done";
    tmux(&["new-session", "-d", "-x", "200", "-y", "50", "sh", "-c", script, env!("CARGO_BIN_EXE_tmpl")]);
    let ask = |turn: u32| {
        wait_until("the question", || {
            let screen = tmux(&["capture-pane", "-p"]);
            screen.starts_with(&format!("turn {turn}")) && screen.contains("Run it? [y/N]")
        });
    };
    for (turn, key, code) in [(1, "Enter", 0), (2, "C-c", 130)] {
        ask(turn);
        tmux(&["send-keys", key]);
        shows(&format!("ended {code} in turn {turn}"));
        tmux(&["send-keys", "Enter"]);
    }
    assert_eq!(boat.report("starts"), Value::from(0));

    ask(3);
    tmux(&["send-keys", "y", "Enter"]);
    wait_until("an upload is held", || boat.holding());
    tmux(&["send-keys", "C-c"]);
    shows("ended 130 in turn 3");
    tmux(&["send-keys", "Enter"]);
    boat.release();
    boat.assert_only_builds(0);
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn it_passes_on_a_look_alike_of_the_base_with_systemd_and_an_archive() {
    let boat = Boat::look_alike();
    let output = boat.costs(2, &boat.project(""), "doctor --backend boat --yes").ok();
    output.says("✓ boat: Ubuntu's snapshot archive").says("✓ boat: units");
    boat.assert_only_builds(0);
}
