//! Who has the network in a sandbox, which boat itself always gives it.

use serde_json::json;

use crate::support::Project;
use crate::support::boat::Boat;

/// Prints whether the stand-in's outside answers.
const REACH: &str =
    "#!/bin/bash\nif (: </dev/tcp/192.0.2.2/8911) 2>/dev/null; then echo online; else echo offline; fi\n";

/// Its `start` serves on the loopback, and notes whether it had the network.
const APP: &str = r#"
    step = [{ run = 'install -m 755 $TMPL_SRC/reach /bin' }]
    [fork]
    user = 'box'
    start = 'reach >>/opt/starts; python3 -m http.server --bind 127.0.0.1 8000 &'
    ready = ': </dev/tcp/127.0.0.1/8000'
"#;

fn project(boat: &Boat, app: &str) -> Project {
    let project = boat.project(app);
    project.write("reach", REACH);
    project
}

#[test]
fn each_step_and_check_has_the_network_that_it_asked_for() {
    let boat = Boat::start(json!({}));
    let steps = r#"},
        { run = 'test $(reach) = offline; test $(su box -c reach) = offline', network = false },
        { run = 'test $(reach) = online', network = true },
        { run = 'test $(reach) = offline', network = false }]
    check = [
        { run = ': </dev/tcp/127.0.0.1/8000; test $(reach)$(cat /opt/starts) = offlineoffline' },
        { run = ': </dev/tcp/127.0.0.1/8000; test $(reach)$(cat /opt/starts) = onlineonline', network = true }]"#;
    let project = project(&boat, &APP.replace("}]", steps));
    project.tmpl("build --dry-run").ok().says("3 starts needed");
    boat.costs(3, &project, "build").ok().never_says("warning");

    let receipt = project.tmpl("show app --json").ok().json();
    let had = |records: &serde_json::Value| -> Vec<_> {
        records.as_array().unwrap().iter().map(|it| it["isolation"]["network"].clone()).collect()
    };
    assert_eq!(had(&receipt["steps"])[1..5], ["gateway", "none", "open", "none"]);
    assert_eq!(had(&receipt["proofs"][0]["checks"]), ["none", "none", "open", "open"]);
}

#[test]
fn a_fork_stays_off_the_network_for_every_runner_and_through_a_resize() {
    let boat = Boat::start(json!({}));
    let project = project(&boat, APP);
    project.tmpl("build").ok();
    let look = "bash -ec ': </dev/tcp/127.0.0.1/8000; reach; cat /opt/starts'";
    assert_eq!(project.tmpl(&format!("run app --network -- {look}")).ok().stdout, "online\nonline\n");
    let run = project.tmpl(&format!("run app -- {look}")).ok().never_says("warning");
    assert_eq!(run.stdout, "offline\noffline\n");

    let fork = project.tmpl("fork app --sudo --json").ok().json();
    assert_eq!(fork["isolation"]["network"], "none");
    let (id, other) = (fork["id"].as_str().unwrap(), project.other_runner());
    let exec = |words: &str| other.tmpl(&format!("exec {id} {words}"));
    assert_eq!(exec("--user user -- sudo reach").ok().stdout, "offline\n");
    // boat would run `start` before tmpl is back.
    boat.turn(json!({ "quick_restores": 1 }));
    boat.costs(1, &other, &format!("resize {id} --size default")).ok();
    assert_eq!(exec(&format!("-- {look}")).ok().stdout, "offline\n".repeat(3));

    // As after a reboot.
    exec("--user root -- sh -c 'umount /run/tmpl-boat/offline; rm /run/tmpl-boat/offline*'").ok();
    assert_eq!(exec("-- reach").ok().stdout, "offline\n");
    other.tmpl(&format!("rm {id}")).ok();
    boat.assert_only_builds(1);
}

#[test]
fn a_machine_that_cannot_cut_the_network_is_refused() {
    let boat = Boat::start(json!({}));
    let project = boat.project(
        "step = [{ run = 'rm /bin/unshare', network = true }, { run = 'echo \"it\" ran', network = false }]",
    );
    let refused = project.tmpl("build --verbose").exits(2).never_says("it ran");
    refused
        .says("templates/app.toml:2: boat's machine cannot keep commands off the network")
        .says("`unshare`");
    boat.assert_only_builds(0);
}
