//! Building: resuming after a failure, what a failure says, and several runs at once.

use std::fs;

use crate::support::{Checked, Output, Project, leftovers, wait_for_line};

const THREE_STEPS: &str = r#"
[[step]]
name = "first"
run = "echo first >>/opt/order"
[[step]]
name = "second"
script = "second.sh"
[[step]]
name = "third"
run = "echo third >>/opt/order"
"#;

fn failing_project() -> Project {
    let project = Project::with_app(THREE_STEPS);
    project.write(
        "second.sh",
        "#!/bin/sh\nset -e\necho half >/opt/half\necho 'the disk is on fire'\nfalse\necho not reached\n",
    );
    project
}

#[test]
fn a_failure_names_the_step_the_line_the_output_and_the_log() {
    let project = failing_project();
    let failed = project
        .tmpl("build app")
        .exits(1)
        .says("error: second.sh:5: step `second` of app failed with exit code 1");
    let failed = failed
        .says("│ the disk is on fire")
        .says("declared at templates/app.toml:8")
        .never_says("not reached");
    let log = failed.stderr.lines().find_map(|line| line.strip_prefix("  log: ")).unwrap();
    assert_eq!(fs::read_to_string(log).unwrap(), "the disk is on fire\n");
    assert_eq!(project.tmpl("log app second").ok().stdout, "the disk is on fire\n");
    project.tmpl("status").ok().says("failed").says("second.sh:5");
}

#[test]
fn a_failing_line_of_an_inline_script_is_a_line_of_the_template() {
    let project = Project::with_app("[[step]]\nrun = '''\ntrue\nno-such-program\n'''");
    project.tmpl("build app").exits(1).says("error: templates/app.toml:5: ").says("exit code 127");
}

#[test]
fn a_mended_step_resumes_from_the_last_good_layer() {
    let project = failing_project();
    project.tmpl("build app").exits(1);
    project.write("second.sh", "echo second >>/opt/order\n");
    assert_eq!(project.tmpl("build app").ok().steps_run(), ["second", "third"]);
    assert_eq!(project.in_fork("cat /opt/order; ls /opt"), "first\nsecond\nthird\norder\n");
}

#[test]
fn the_failed_state_can_be_kept_and_opened() {
    let project = failing_project();
    project.tmpl("run app --failed").exits(2).says("--keep-failed");
    project.tmpl("build app --keep-failed").exits(1).says("`tmpl run app --failed` opens a shell");
    let seen = project.tmpl("run app --failed -- sh -c 'cat /opt/half; ls $TMPL_SRC'").ok();
    assert_eq!(seen.stdout, "half\nsecond.sh\n");

    project.write("second.sh", "true\n");
    project.tmpl("build app").ok();
    project.tmpl("run app --failed").exits(2);
    project.tmpl("gc").ok().says("freed 0 B");
}

#[test]
fn a_step_is_retried_on_a_clean_disk_and_its_cache_lasts() {
    let project = Project::with_app(
        r#"
        [[step]]
        run = "echo x >>/opt/tries; echo x >>/var/cache/tool/tries; test $(wc -l </var/cache/tool/tries) = 3"
        cache = ["/var/cache/tool"]
        retries = 2
        "#,
    );
    project.tmpl("build app").ok().says("trying again (1 left)");
    assert_eq!(project.in_fork("cat /opt/tries; ls -A /var/cache/tool"), "x\n");
}

#[test]
fn a_file_saved_in_mid_build_is_not_half_shipped() {
    let project = Project::with_app(
        r#"
        [[step]]
        run = "echo 'under' way; sleep 2"
        [[step]]
        run = 'cat "$TMPL_SRC/small" >/opt/seen; uniq "$TMPL_SRC/large" >>/opt/seen'
        "#,
    );
    project.write("small", "old\n");
    project.write("large", "old\n".repeat(1 << 20));
    let fingerprint = project.tmpl("fingerprint app").ok().stdout;
    let mut build = project.spawn("build app --verbose");
    wait_for_line(build.stderr.as_mut().unwrap(), "under way");
    project.write("small", "new\n");
    project.write("large", "new\n".repeat(1 << 20));
    Output::from(build.wait_with_output().unwrap()).ok();

    assert_eq!(project.in_fork("cat /opt/seen"), "old\nold\n");
    assert_eq!(project.tmpl("show app --json").ok().json()["fingerprint"], fingerprint.trim());
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: large\nchanged: small\n");
}

#[test]
fn a_build_can_wait_for_its_name() {
    let project = Project::with_app("step = [{ name = 'one', run = 'true' }]");
    project.tmpl("build --dry-run").ok().says("app: would build, verify, publish").says("run: one");
    assert!(!project.home.join("local/layers").exists());
    project.tmpl("build --no-publish").ok().says("not published");
    project.tmpl("resolve app").exits(2).says("no published build");
    project.tmpl("status --check").exits(1).says("not published");
    project.tmpl("build").ok().says("adopted").never_says("start a fork");
    project.tmpl("status --check").ok();
}

#[test]
fn a_failure_stops_only_its_descendants() {
    let project = Project::with_app("step = [{ run = 'exit 1' }]");
    project.write("templates/child.toml", "from = 'app'");
    project.write("templates/other.toml", "from = 'busybox'");
    let built = project.tmpl("build -j 2 --json").exits(1).json();
    let actions: Vec<_> =
        built["templates"].as_array().unwrap().iter().map(|t| t["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["failed", "skipped", "built"]);
}

#[test]
fn runs_that_share_a_store_build_each_step_once() {
    let project = Project::with_app("step = [{ name = 'slow', run = 'sleep 1' }]");
    project.write("templates/twin.toml", project.read("templates/app.toml"));
    let runs = ["app", "twin", "app", "twin"].map(|name| project.spawn(&format!("build {name}")));
    let outputs = runs.map(|run| Output::from(run.wait_with_output().unwrap()).ok());
    assert_eq!(outputs.iter().flat_map(Checked::steps_run).collect::<Vec<_>>(), ["slow"]);
    leftovers::assert_none(&project);
}

#[test]
fn a_template_is_withheld_until_its_needs_are_met() {
    let mut project = Project::with_app("requires = ['license:sdk']");
    project.write("templates/huge.toml", "from = 'busybox'\nmin_size = '4096x1'");
    project.tmpl("build").ok().says("skipping `app`").says("skipping `huge`: it needs 4096x1");
    project.tmpl("build app").exits(2).says("--accept sdk");
    project.tmpl("status --check").ok().says("withheld");
    project.set_env("TMPL_ACCEPT", "other,sdk");
    project.tmpl("build app").ok().says("published");
}

#[test]
fn a_fork_that_does_not_come_up_is_not_published() {
    let faults = [
        ("start = 'echo no config; exit 4'", "`start` of app failed with exit code 4", "│ no config"),
        ("start = 'sleep 600'\ntimeout = '1s'", "`start` of app timed out", "must return"),
        ("ready = 'echo still cold; false'\ntimeout = '2s'", "was not ready after 2.0 s", "check `ready`"),
        ("user = 'nobody-here'", "the guest has no user `nobody-here`", "create it"),
    ];
    for (fork, message, more) in faults {
        let project = Project::with_app(&format!("[fork]\n{fork}"));
        project.tmpl("build app").exits(1).says("templates/app.toml:3: ").says(message).says(more);
        project.tmpl("resolve app").exits(2);
    }
}

#[test]
fn a_result_is_sealed() {
    let project = Project::with_app(
        r#"
        [[step]]
        run = """
        mkdir -p /etc/ssh /var/lib/apt/lists
        touch /etc/ssh/ssh_host_rsa_key /etc/ssh/sshd_config /var/lib/apt/lists/old
        echo 0123456789abcdef0123456789abcdef >/etc/machine-id
        """
        "#,
    );
    project.tmpl("build app").ok();
    assert_eq!(
        project.in_fork("find /etc/ssh /var/lib/apt -type f; cat /etc/resolv.conf"),
        "/etc/ssh/sshd_config\n"
    );
    let ids = [(); 2].map(|()| project.in_fork("cat /etc/machine-id"));
    assert!(ids[0] != ids[1] && ids[0].len() == 33 && !ids[0].starts_with("0123456789"), "{ids:?}");
}

#[test]
fn a_chain_may_be_deeper_than_a_page_of_mount_options() {
    let steps: String =
        (0..130).map(|n| format!("[[step]]\nrun = 'touch /opt/{n}'\nnetwork = false\n")).collect();
    let project = Project::with_app(&steps);
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("ls /opt | wc -l"), "130\n");
    project.app(&steps.repeat(4));
    project.tmpl("build app").exits(2).says("limit of 400 steps");
}

#[test]
fn a_flood_of_output_keeps_its_start_and_its_end() {
    let project = Project::with_app(
        "[[step]]\nname = 'flood'\nrun = 'echo first; head -c 80000000 /dev/zero; echo last'",
    );
    project.tmpl("build app").ok();
    let log = project.tmpl("log app flood").ok().stdout;
    assert!(log.starts_with("first\n") && log.ends_with("last\n") && log.contains("[tmpl left out "));
    assert!(log.len() <= 64 << 20);
}
