//! When the name moves, and when it does not.

use std::fs;

use super::Subject;
use crate::support::{Output, signal, wait_for_line};

const APP: &str = "[[step]]\nname = 'write'\nrun = 'echo one >/opt/value'\n[[check]]\nname = 'read'\nrun = 'test -s /opt/value'\n";

pub fn a_change_of_checks_or_size_builds_nothing(project: &mut Subject) {
    project.app(APP);
    project.tmpl("build app").ok();
    let build = project.status("app")["build"].clone();

    project.replace("templates/app.toml", "test -s", "test -f");
    assert_eq!(project.status("app")["state"], "unverified");
    assert_eq!(project.tmpl("build app").ok().says("✓ app: check read").steps_run(), [""; 0]);

    project.tmpl("status app --check --size 4x8").exits(1).says("not yet proved at size 4x8");
    assert_eq!(project.tmpl("build app --size 4x8").ok().says("✓ app: check read").steps_run(), [""; 0]);
    project.tmpl("status app --check --size 4x8").ok();
    project.tmpl("status app --check").ok();
    assert_eq!(project.status("app")["build"], build);
}

pub fn a_failure_leaves_the_published_build_alone(project: &mut Subject) {
    project.app(APP);
    project.tmpl("build app").ok();
    let reference = project.tmpl("resolve app").ok().stdout;

    let faults = [
        ("echo oops; exit 3'", "failed with exit code 3"),
        // Ten seconds, where guests are emulated.
        ("sleep 600'\ntimeout = '1s'", "timed out after 1"),
        (": >/opt/value'", "check `read` of app failed"),
    ];
    for (step, message) in faults {
        project.app(&APP.replace("echo one >/opt/value'", step));
        project.tmpl("build app").exits(1).says(message);
        assert_eq!(project.status("app")["state"], "failed");
        assert_eq!(project.tmpl("resolve app").ok().stdout, reference);
        project.assert_tidy();
    }
    assert_eq!(project.in_fork("cat /opt/value"), "one\n");
}

pub fn an_interrupt_leaves_the_published_build_alone(project: &mut Subject) {
    project.app(APP);
    project.tmpl("build app").ok();
    let reference = project.tmpl("resolve app").ok().stdout;

    project.app("[[step]]\nrun = 'echo \"under\" way; sleep 600'");
    let mut build = project.spawn("build app --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    signal(&build, rustix::process::Signal::INT);
    Output::from(build.wait_with_output().unwrap()).exits(130);
    assert_eq!(project.status("app")["state"], "stale");
    assert_eq!(project.tmpl("resolve app").ok().stdout, reference);
}

pub fn a_child_inherits_and_follows_its_parent(project: &mut Subject) {
    project.write(
        "templates/base.toml",
        r#"
        from = "busybox"
        env = { KIND = "base" }
        step = [{ name = "lay", run = "echo one >/opt/value" }]
        fork = { user = "box", start = "(sleep 1; echo base >>/run/order) &", ready = "test -e /run/order" }
        check = [{ name = "inherited", run = "test $(id -un) = box" }]
        "#,
    );
    project.write(
        "templates/app.toml",
        "from = 'base'\nstep = [{ name = 'top', run = 'echo $KIND >>/opt/value' }]\nfork.start = 'echo app >>/run/order'",
    );
    assert_eq!(project.tmpl("build app").ok().says("✓ app: check inherited").steps_run(), ["lay", "top"]);
    assert_eq!(project.in_fork("id -un; cat /opt/value /run/order"), "box\none\nbase\nbase\napp\n");

    project.tmpl("build base --force").ok();
    project.tmpl("why app").ok().says("parent `base` has another build");
    assert_eq!(project.tmpl("build app").ok().steps_run(), ["top"]);
}

pub fn a_check_waits_and_leaves_evidence(project: &mut Subject) {
    project.app(
        r#"
        [[check]]
        name = "third time"
        run = 'echo try >>/tmp/tries; test $(wc -l </tmp/tries) = 3; cp /tmp/tries "$TMPL_EVIDENCE/tries.txt"'
        wait = "2m"
        "#,
    );
    project.tmpl("build app").ok();
    let receipt = project.tmpl("show app --json").ok().json();
    let file = receipt["proofs"][0]["checks"][1]["evidence"][0].as_str().unwrap();
    let kept = fs::read_to_string(format!("{}/{file}", receipt["folder"].as_str().unwrap()));
    assert_eq!(kept.unwrap(), "try\ntry\ntry\n");
    project.tmpl("check app").ok().says("passed 1 check");
}
