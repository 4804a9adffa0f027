//! The main job, for real: Debian from the host's mirror, and the shipped `linux` template.

use std::process::Command;

use crate::network::lan::{Lan, OUTSIDE};
use crate::support::http::{Reply, Server};
use crate::support::{Output, Project, leftovers};

/// This repository's own project, where the README's first command is run.
fn cloned(project: Project) -> Project {
    let mut copy = Command::new("cp");
    copy.args([
        "-R",
        "tmpl.toml",
        "images",
        "templates",
        "guest-scripts",
        "fingerprints",
        ".gitignore",
        ".gitattributes",
    ]);
    Output::from(copy.arg(&project.folder).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap()).ok();
    let clone =
        "rm -f images/*.lock; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first";
    Output::from(Command::new("sh").args(["-ec", clone]).current_dir(&project.folder).output().unwrap()).ok();
    project
}

fn builds_and_proves_linux(project: &Project) {
    let built = project.tmpl("build linux").ok().never_says("warning");
    built.says("✓ linux: check compiles and runs C").says("published");
    project.tmpl("build linux").ok().says("nothing to do");
    assert_eq!(project.tmpl("show linux --json").ok().json()["steps"][1]["isolation"]["network"], "gateway");
    leftovers::assert_none(project);
}

#[test]
fn the_first_command_works_for_root_on_a_bare_machine() {
    builds_and_proves_linux(&cloned(Project::empty()).on_a_bare_machine());
}

#[test]
fn the_first_command_works_for_an_ordinary_user_on_a_bare_machine_and_so_do_the_forks_tools() {
    let project = cloned(Project::empty()).for_ordinary_user().on_a_bare_machine();
    builds_and_proves_linux(&project);

    let (lan, project) = (Lan::enter(), project.with_no_proxy());
    let plain = lan.outside(|| Server::start_on(OUTSIDE, |_| Reply::ok("")));
    let secure = lan.outside(|| Server::start_tls_on(OUTSIDE, &project.folder, |_| Reply::ok("")));
    let (http, https) = (&plain.url, &secure.url);
    let script = format!(
        "export SSL_CERT_FILE=/ca.pem GIT_SSL_CAINFO=/ca.pem PIP_CERT=/ca.pem
        curl -f {https}/curl
        git ls-remote {https}/git
        pip download --disable-pip-version-check --index-url {https}/pip absent || :
        sudo curl -f {http}/sudo
        sudo su - box -c 'curl -f {http}/su'
        sudo env -i /usr/lib/apt/apt-helper download-file {http}/apt /tmp/apt || :
        if curl http://{OUTSIDE}:1 || curl http://localhost:1 || ssh {OUTSIDE}; then exit 0; fi; exit 3"
    );
    project.bash("linux --network --sudo --mount ca.pem:/ca.pem", &script).exits(3).says("install passt");
    for (server, tools) in [(secure, ["/curl", "/git", "/pip"]), (plain, ["/sudo", "/su", "/apt"])] {
        let requests = server.requests();
        let asked =
            |tool| requests.iter().any(|it| format!("{}/", it.target).starts_with(&format!("{tool}/")));
        assert_eq!(tools.map(asked), [true; 3], "{requests:?}");
    }
}

#[test]
fn a_new_project_builds_linux_as_an_ordinary_user() {
    let project = Project::empty().for_ordinary_user();
    project.tmpl("init").ok();
    project.tmpl("init").exits(2).says("exists already");
    project.tmpl("inputs --check").ok();
    assert_eq!(project.status("linux")["state"], "unpinned");
    project.tmpl("build linux --locked").exits(2).says("tmpl lock");

    project.tmpl("build linux --audit").ok().says("✓ linux: check compiles and runs C").says("published");
    project.tmpl("build linux --locked").ok().says("nothing to do");
    project.tmpl("run linux -- git --version").ok().says("git version 2.");
    assert_eq!(project.tmpl("run linux --sudo -- sh -c 'id -u; sudo id -u'").ok().stdout, "1000\n0\n");
    project.tmpl("run linux -- sudo true").exits(1);
    assert!(project.tmpl("show linux --json").ok().json()["packages"]["ripgrep"].is_string());
    assert_eq!(
        project
            .tmpl("run linux -- sh -c 'ls -A /var/lib/apt/lists || exit 2; grep -rl Proxy /etc/apt'")
            .exits(1)
            .stdout,
        ""
    );

    // Only bash can tell the line in a sourced file and a child script, and where `exit` was called.
    project.write("templates/app.toml", "from = 'linux'\nstep = [{ script = 'outer.sh' }]");
    project.write("outer.sh", "#!/bin/bash\nset -eu\nfalse || true\n\"$TMPL_SRC/inner.sh\"\n");
    project.write("inner.sh", "#!/usr/bin/env bash\ncd \"$TMPL_SRC\"\n. ./lib.sh\ndie oops\n");
    project.write("lib.sh", "die() {\n  echo \"$1\"\n  exit 3\n}\n");
    let failed = project
        .tmpl("build app")
        .exits(1)
        .says("error: lib.sh:3: step `outer.sh` of app failed with exit code 3");
    failed.says("  called from inner.sh:4\n  called from outer.sh:4\n");
    leftovers::assert_none(&project);
}

#[test]
fn this_repository_lists_its_own_inputs() {
    Project::empty().tmpl(&format!("-C '{}' inputs --check", env!("CARGO_MANIFEST_DIR"))).ok();
}
