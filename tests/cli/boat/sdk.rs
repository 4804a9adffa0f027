//! Holds the client and the stand-in to boat's official Python SDK.

use serde_json::json;

use crate::support::Output;
use crate::support::boat::{Boat, python};

#[test]
fn the_sdk_drives_the_stand_in_and_its_fork_of_a_template_starts_after_the_restore() {
    let boat = Boat::start(json!({ "restore_looks": 6 }));
    let project = boat.project("fork.start = 'test ! -e /var/lib/ascii-lazy/active; echo run >>/opt/starts'");
    project.tmpl("build").ok();
    let drive = python("sdk.drive").arg(project.resolve("app")).envs(&project.env).output().unwrap();
    Output::from(drive).ok().says("the fork's starts: run\n");
    boat.assert_only_builds(1);
}

#[test]
fn the_models_of_the_sdk_accept_every_request_and_every_answer() {
    let boat = Boat::start(json!({ "page_size": 1, "faults": [{ "on": "/commands ", "do": "lose" }] }));
    let project = boat.project("check = [{ run = 'true' }]");
    project.write("templates/child.toml", "from = 'app'\nstep = [{ run = 'sleep 600', timeout = '1s' }]");
    project.tmpl("build --keep-failed").exits(1).says("timed out");
    let id = project.tmpl("fork child --failed").ok().stdout;
    project.tmpl(&format!("resize {} --size large", id.trim())).ok();
    project.tmpl("rm --all").ok();
    project.replace("tmpl.toml", "backend", "keep = 1\nbackend");
    project.tmpl("build app --force").ok();

    project.write("calls.json", boat.report("calls").to_string());
    Output::from(python("sdk.judge").arg(project.path("calls.json")).output().unwrap()).ok();
}
