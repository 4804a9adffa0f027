//! Forks on boat: their leases, sizes, streams and files.

use std::io::Write;
use std::process::Stdio;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use crate::support::boat::Boat;
use crate::support::{Output, signal, wait_for_line};

#[test]
fn a_fork_is_resized_with_its_disk_and_started_again() {
    let boat = Boat::start(json!({}));
    let project = boat.project("size = 'default'\nfork.start = 'echo run >>/opt/starts'");
    project.tmpl("build").ok();
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    let size = || project.tmpl("ps --json").ok().json()["forks"][0]["size"].clone();
    let starts = || project.tmpl(&format!("exec {id} -- cat /opt/starts")).ok().stdout;

    boat.costs(1, &project, &format!("resize {} --size 5x8", &id[..7])).ok().says(&format!("{id}: 8x16"));
    assert_eq!((size(), starts()), ("8x16".into(), "run\nrun\n".into()));
    boat.costs(0, &project, &format!("resize {id} --size large")).ok();
    boat.costs(0, &project, &format!("resize {id} --size xlarge")).exits(2).says("plan allows is `large`");

    for (status, warm) in [(400, true), (409, false)] {
        boat.turn(json!({ "too_small": ["small"], "too_small_status": status, "warm_resume": warm }));
        let refused = project.tmpl(&format!("resize {id} --size small")).exits(2);
        refused.says("too large for boat's `small` (type_too_small)").says("running again as `large`");
        assert_eq!(size(), "8x16");
    }
    assert_eq!(starts(), "run\nrun\nrun\n");
    project.tmpl("run app --size small -- true").exits(2).says("does not fit boat's `small`");

    // Only a fork can be resized or removed.
    let template = boat.ids().remove(0);
    project.tmpl(&format!("resize {template} --size large")).exits(2).says("no fork");
    project.tmpl(&format!("rm {template}")).exits(2);

    boat.age(2 * 3600);
    assert_eq!(project.other_runner().tmpl("ps").ok().stdout, "");
    boat.assert_only_builds(1);
}

#[test]
fn a_command_gets_bytes_signals_and_a_timeout_and_files_have_no_limit() {
    let boat = Boat::start(json!({ "plan": "trial" }));
    let project = boat.project("fork.user = 'box'");
    project.tmpl("build").ok();
    boat.costs(0, &project, "fork app --lease 3h").exits(2).says("at most 2h");
    boat.costs(0, &project, "fork app --lease 31d").exits(2).says("30 days");
    boat.costs(0, &project, "run app --mount . -- true").exits(2).says("tmpl cp");
    let id = project.tmpl("fork app --lease 2h").ok().stdout;
    let exec = |words: &str| format!("exec {} {words}", id.trim());
    let other = project.other_runner();

    let bytes: Vec<u8> = (0..200_000_u32).map(|number| (number % 251) as u8).collect();
    let mut cat = other.command(&exec("-- cat")).stdin(Stdio::piped()).spawn().unwrap();
    let (mut stdin, sent) = (cat.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || stdin.write_all(&sent).unwrap());
    assert!(cat.wait_with_output().unwrap().stdout == bytes);

    let long = "x".repeat(100_000);
    let count = other.command(&exec("-- sh -c 'echo ${#0} ${#1}'")).args([&long, &long]).output().unwrap();
    assert_eq!(Output::from(count).ok().stdout, "100000 100000\n");

    let mut trap =
        other.spawn(&exec("-- sh -c 'trap \"exit 9\" TERM; echo waiting; while :; do sleep 0.1; done'"));
    wait_for_line(trap.stdout.as_mut().unwrap(), "waiting");
    signal(&trap, Signal::TERM);
    Output::from(trap.wait_with_output().unwrap()).exits(9);

    other.tmpl(&exec("--timeout 1s -- sh -c 'setsid sleep 4321 & sleep 4321'")).exits(124);
    other.tmpl(&exec("-- sh -c 'grep -s 432[1] /proc/*/cmdline'")).exits(1).never_says("/proc");
    other.tmpl(&exec("-- grep NoNewPrivs /proc/self/status")).ok().says("1");
    other.tmpl(&exec("--user nobody-else -- true")).exits(125).says("the guest has no user `nobody-else`");
    assert_eq!(other.tmpl(&exec("-- true")).ok().stderr, "");
    other.tmpl(&exec("-p 0:80 -- true")).exits(2).says("cannot forward ports");
    other.tmpl(&exec("-- ls /home/user")).exits(2).says("Permission denied");

    other.write("large", bytes.repeat(30));
    other.tmpl(&format!("cp large {}:/opt/large", id.trim())).ok();
    other.tmpl(&format!("cp {}:/opt/large back", id.trim())).ok();
    assert!(std::fs::read(other.path("back")).unwrap() == bytes.repeat(30));
    other.tmpl("rm --all").ok();
    boat.assert_only_builds(1);
}

#[test]
fn a_failed_state_can_be_entered_until_gc_removes_it() {
    let boat = Boat::start(json!({}));
    let project = boat.project("step = [{ run = 'echo half >/opt/done; false' }]");
    project.tmpl("build --keep-failed").exits(1).says("tmpl run app --failed");
    project.other_runner().tmpl("ps").ok();
    assert_eq!(project.other_runner().status("app")["state"], "missing");
    assert_eq!(project.tmpl("run app --failed -- cat /opt/done").ok().stdout, "half\n");
    project.tmpl("gc").ok().says("a failed state of app");
    boat.assert_only_builds(0);
}

#[test]
fn a_fork_is_removed_only_once_boat_has_ended_its_lease() {
    // This runner's clock is a day ahead.
    let boat = Boat::start(json!({ "clock": -86_400 }));
    let project = boat.project("");
    project.tmpl("build").ok();
    let id = project.tmpl("fork app --lease 2h").ok().stdout.trim().to_owned();
    let expires = boat.list("sandboxes")[1]["labels"]["tmpl.expires"].as_str().unwrap().parse::<Timestamp>();
    assert!(expires.unwrap() < Timestamp::now());
    project.tmpl("ps").ok().says(&id);

    let name = boat.list("sandboxes")[1]["name"].clone();
    boat.order("rename", json!({ &id: "my experiment" }));
    project.tmpl("gc").ok();
    boat.order("rename", json!({ &id: name }));

    // A resize that could not be finished leaves it stopped.
    boat.turn(
        json!({ "faults": [{ "on": "/resume ", "status": 409, "code": "resume_failed", "times": 2 }] }),
    );
    project.tmpl(&format!("resize {id} --size default")).exits(1).says("is stopped, with its disk");
    boat.age(3600);
    project.tmpl("gc").ok();
    project.tmpl(&format!("resize {id} --size default")).ok();
    project.tmpl(&format!("exec {id} -- true")).ok();

    boat.age(3700);
    project.tmpl("gc").ok();
    boat.assert_only_builds(1);
}
