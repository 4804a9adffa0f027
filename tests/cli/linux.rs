//! The main job, for real: Debian from the host's mirror, and the shipped `linux` template.

use crate::support::{Project, leftovers};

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
        project.tmpl("run linux -- sh -c 'ls -A /var/lib/apt/lists; grep -rl Proxy /etc/apt'").stdout,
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
