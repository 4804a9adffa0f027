//! What makes a template stale, what does not, and what `why` says of it.

use std::fs::{self, File};
use std::time::SystemTime;

use crate::support::Project;

const APP: &str = r#"
description = "Three steps"
[env]
MODE = "a"
[[step]]
name = "first"
run = "echo first"
[[step]]
name = "second"
script = "scripts/setup.sh"
timeout = "1m"
[[step]]
name = "third"
run = """
echo third
echo done
"""
[[check]]
name = "probe"
script = "scripts/check.sh"
"#;

const SETUP: &str = r#"#!/bin/sh
set -e
here=$(dirname "$0")
. "$here/lib.sh"
[ -f "$here/local.sh" ] && . "$here/local.sh"
if [ "$MODE" = a ]; then . "$here/a.sh"; else . "$here/b.sh"; fi
cat "$here"/conf/*.conf
if command -v cc; then cc -o /opt/tool "$here/tool.c"; fi
"#;

fn built() -> Project {
    let project = Project::with_app(APP);
    project.write("scripts/setup.sh", SETUP);
    project.write("scripts/tool.c", "#include <stdio.h>\n#include \"tool.h\"\n");
    for file in ["lib.sh", "a.sh", "b.sh", "unread.sh", "check.sh", "conf/one.conf", "tool.h", "other.h"] {
        project.write(&format!("scripts/{file}"), "\n");
    }
    project.tmpl("build app").ok();
    project
}

#[test]
fn the_inputs_are_what_steps_and_checks_read() {
    let project = built();
    let files = ["a.sh", "check.sh", "conf/one.conf", "lib.sh", "setup.sh", "tool.c", "tool.h"];
    assert_eq!(
        project.tmpl("inputs app").ok().stdout,
        files.map(|file| format!("scripts/{file}\n")).concat()
    );

    project.tmpl("inputs --check").exits(1).says("fingerprints/app.txt is missing");
    project.tmpl("inputs --write").ok();
    assert!(project.read("fingerprints/app.txt").starts_with("# target: local/"));
    project.tmpl("inputs --check").ok();
    project.write("scripts/conf/two.conf", "");
    project.tmpl("inputs --check").exits(1).says("+ scripts/conf/two.conf");
}

#[test]
fn what_no_build_reads_rebuilds_nothing() {
    let mut project = built();
    for file in ["scripts/unread.sh", "scripts/b.sh", "scripts/other.h", "scripts/conf/notes.txt", "README"] {
        project.write(file, "changed");
    }
    File::open(project.path("scripts/lib.sh")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    project.chmod("scripts/lib.sh", 0o600);
    project.chmod("scripts/setup.sh", 0o755);
    for (old, new) in [
        ("[env]", "# A comment.\n\n[env]"),
        ("Three", "3"),
        ("\"1m\"", "'30 min'"),
        ("name = \"first\"", "name = 'one'\nretries = 1"),
    ] {
        project.replace("templates/app.toml", old, new);
    }
    project.write(
        "templates/app.toml",
        project.read("templates/app.toml") + "[[step]]\nrun = 'false'\nwhen = 'backend == \"boat\"'",
    );
    project.tmpl("build app").ok().says("nothing to do");

    let moved = project.beside("déplacé ailleurs");
    fs::rename(&project.folder, &moved).unwrap();
    project.folder = moved;
    project.tmpl("build app").ok().says("nothing to do");
}

#[test]
fn a_windows_checkout_builds_the_same() {
    let project = built();
    for file in
        ["tmpl.toml", "templates/app.toml", "images/busybox.toml", "scripts/setup.sh", "scripts/lib.sh"]
    {
        project.write(file, format!("\u{feff}{}", project.read(file).replace('\n', "\r\n")));
    }
    project.tmpl("build app").ok().says("nothing to do");
    project.tmpl("build app --force").ok();
}

#[test]
fn an_input_reruns_its_step_and_the_later_ones_only() {
    let project = built();
    let edits =
        [("lib.sh", "changed"), ("tool.h", "changed"), ("conf/two.conf", "added"), ("local.sh", "added")];
    for (file, change) in edits {
        project.write(&format!("scripts/{file}"), "# edited\n");
        assert_eq!(project.tmpl("why app").ok().stdout, format!("{change}: scripts/{file}\n"));
        // The guest has no compiler, so nothing reads the header.
        let steps: &[&str] = if file == "tool.h" { &[] } else { &["second", "third"] };
        assert_eq!(project.tmpl("build app").ok().steps_run(), steps);
    }
}

#[test]
fn an_edited_check_builds_nothing() {
    let project = built();
    let before = project.status("app");
    project.write("scripts/check.sh", "exit 1\n");
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: scripts/check.sh\n");
    assert_eq!(project.tmpl("build app").exits(1).steps_run(), [""; 0]);
    project.write("scripts/check.sh", "exit 0\n");
    assert_eq!(project.tmpl("build app").ok().says("verified").steps_run(), [""; 0]);
    assert_eq!(project.status("app"), before);
}

#[test]
fn why_names_every_difference() {
    let project = built();
    project.write("templates/child.toml", "from = 'app'");
    project.tmpl("build child").ok();
    project.replace("templates/app.toml", "echo first", "echo 1st");
    project.replace(
        "templates/app.toml",
        "[[check]]",
        "[[step]]\ncopy = { from = 'scripts/a.sh', to = '/opt/a' }\n[fork]\nuser = 'box'\n[[check]]",
    );
    project.replace("templates/app.toml", "timeout =", "env.MODE = 'b'\ntimeout =");
    project.chmod("scripts/conf/one.conf", 0o755);
    project.write("images/busybox.tar", [&crate::support::busybox::ROOTFS[..], &[0; 512]].concat());
    insta::assert_snapshot!(project.tmpl("why child").ok().stdout, @r#"
    parent `app` changed
      changed: images/busybox.tar
      changed: run of step `first`: "echo first" → "echo 1st"
      changed: env.MODE of step `second`: "a" → "b"
      removed: scripts/a.sh
      added: scripts/b.sh
      executable bit changed: scripts/conf/one.conf
      added: step `copy scripts/a.sh`
      changed: fork.user of the template: unset → "box"
    changed: fork.user of the template: unset → "box"
    "#);
    let reasons = &project.status("app")["reasons"];
    assert_eq!(
        reasons[0],
        serde_json::json!({ "kind": "input", "change": "changed", "path": "images/busybox.tar", "message": "changed: images/busybox.tar" })
    );
}

#[test]
fn a_size_counts_only_where_a_step_reads_it() {
    let project = Project::new();
    project.write("conf.j2", "workers {{ cores }}");
    let steps = [
        ("run = 'true'", false),
        ("run = 'echo $TMPL_SIZE'", true),
        ("run = 'true'\nwhen = 'gib >= 8'", true),
        ("copy = { from = 'conf.j2', to = '/etc/conf', render = true }", true),
    ];
    for (step, counts) in steps {
        project.app(&format!("[[step]]\n{step}"));
        let [small, large] = ["2x4", "'4 X 8'"]
            .map(|size| project.tmpl(&format!("fingerprint app --size {size}")).ok().stdout);
        assert_eq!(small != large, counts, "{step}");
    }
}

#[test]
fn the_order_of_packages_and_a_downloads_address_do_not_count() {
    let project = Project::new();
    let fingerprint = |packages: &str, url: &str, digit: &str| {
        let sha256 = digit.repeat(64);
        project.app(&format!("step = [{{ packages = {packages} }}, {{ download = {{ url = '{url}', sha256 = '{sha256}', to = '/opt/x' }} }}]"));
        project.tmpl("fingerprint app").ok().stdout
    };
    let first = fingerprint("['a', 'b']", "http://127.0.0.1:1/x", "a");
    assert_eq!(first, fingerprint("['b', 'a', 'b']", "http://127.0.0.1:2/y", "A"));
    assert_ne!(first, fingerprint("['a', 'b']", "http://127.0.0.1:1/x", "b"));
    assert_ne!(first, fingerprint("['a']", "http://127.0.0.1:1/x", "a"));
}

#[test]
fn a_project_may_sit_deep_in_a_repository() {
    let project = Project::with_app("step = [{ script = 'tools/setup.sh' }]");
    project.write("tools/setup.sh", "cp \"$TMPL_SRC/package.lock\" /opt/\n");
    project.write("package.lock", "v1\n");
    fs::create_dir_all(project.path("infra/sandbox")).unwrap();
    for name in ["templates", "tmpl.toml"] {
        fs::rename(project.path(name), project.path("infra/sandbox").join(name)).unwrap();
    }
    project.write("infra/sandbox/tmpl.toml", "root = '../..'");
    project.write("infra/sandbox/images/busybox.toml", project.read("images/busybox.toml"));
    assert_eq!(
        project.tmpl("-C infra/sandbox/templates inputs").ok().stdout,
        "package.lock\ntools/setup.sh\n"
    );
    assert_eq!(project.tmpl("-C infra/sandbox run app --build -- cat /opt/package.lock").ok().stdout, "v1\n");
}
