//! What earlier versions stored, in `tests/formats`. See `docs/formats.md` before changing an expectation.

use std::fs;

use crate::support::debs::shell;
use crate::support::registry::Registry;
use crate::support::{Project, busybox, leftovers};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

fn stored(version: u32) -> Project {
    let project = Project::empty();
    let fixture = format!("{FIXTURES}/{version}");
    fs::create_dir(&project.home).unwrap();
    shell(&project.folder, &format!("cp -R '{fixture}/project/.' ."));
    shell(&project.home, &format!("tar --xattrs --xattrs-include '*' -xpf '{fixture}/store.tar.gz'"));
    // The base's one program is left out of the fixture, and with it that layer's checksum.
    shell(&project.home, "cp /bin/busybox \"$(dirname local/layers/*/fs/bin/sh)\"");
    project
}

/// A build of scheme 1 is stale, and the first reason names the upgrade.
#[track_caller]
pub fn assert_upgraded(project: &Project, name: &str) {
    let status = project.status(name);
    assert_eq!(status["state"], "stale", "{status}");
    assert_eq!(status["reasons"][0]["kind"], "upgrade", "{status}");
}

#[test]
fn no_fingerprint_moves() {
    let project = stored(1);
    let fingerprint = |backend| {
        let printed =
            project.tmpl(&format!("fingerprint sample --arch amd64 --backend {backend}")).ok().stdout;
        format!("{backend} {printed}")
    };
    let all = ["local", "docker", "qemu", "boat"].map(fingerprint).concat();
    assert_eq!(all, fs::read_to_string(format!("{FIXTURES}/fingerprints.txt")).unwrap());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_store_of_format_1_opens_whole() {
    let project = stored(1);
    assert_upgraded(&project, "app");
    assert_eq!(
        project.in_fork("id -un; cat /opt/*; ls /bin/vi 2>&- || echo removed"),
        "box\nsecond\nremoved\n"
    );
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["facts"]["sample"]["answer"], 42);
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    project.tmpl("log app").ok().says("writing second");
    let build = format!("app@{}", receipt["build"].as_str().unwrap());
    project.tmpl(&format!("check {build}")).ok();
    project.tmpl(&format!("export {build} --output ../app.tar")).ok();

    project.tmpl("rollback app").ok();
    project.tmpl("build app --locked").ok().says("held by a rollback");
    assert_eq!(project.in_fork("cat /opt/*"), "first\n");
    project.replace("version.sh", "second", "third");
    // The registry that the base came from is gone.
    project.write("images/busybox.toml", "rootfs = 'images/busybox.tar'");
    project.write("images/busybox.tar", &*busybox::ROOTFS);
    fs::remove_file(project.path("images/busybox.lock")).unwrap();
    project.tmpl("build app --locked").ok().never_says("warning");
    project.tmpl("gc").ok();
    assert_eq!(project.in_fork("cat /opt/*"), "third\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_registry_of_format_1_opens_whole() {
    let (mut project, registry) = (Project::empty(), Registry::start());
    shell(&project.folder, &format!("cp -R '{FIXTURES}/1/registry/project/.' ."));
    registry.restore(&format!("{FIXTURES}/1/registry/data.tar.gz"));
    project.set_env("TMPL_REGISTRY", format!("{}/team", registry.host));
    let published = || registry.tagged("team/app", "local-amd64").unwrap();

    for (name, build) in [("app", "3f3154177f4d"), ("child", "6257bde22403")] {
        assert_upgraded(&project, name);
        assert_eq!(project.status(name)["build"], build);
    }
    assert!(project.tmpl("resolve app").ok().stdout.ends_with(&format!("@{}\n", published())));
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["facts"]["sample"]["answer"], 42);
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    project.tmpl("pull child").ok().never_says("warning");
    project.tmpl("pull app").ok().never_says("warning");

    // The images have an empty file for their one program.
    shell(
        &project.home,
        "cd \"$(dirname local/layers/*/fs/bin/sh)\"; cp /bin/busybox .; rm ../../census.json",
    );
    let seen = project.tmpl("run child -- sh -c 'id -un; cat /opt/*; ls /bin/vi 2>&- || echo removed'");
    assert_eq!(seen.ok().stdout, "box\nchild\nsecond\nremoved\n");
    project.tmpl("check app@3f31 child@6257").ok().never_says("warning");

    project.replace("version.sh", "second", "third");
    project.tmpl("build app --locked").ok().says("held by a rollback");
    project.tmpl("rollback app").ok().says("published 5a5256013be1");
    assert!(published().starts_with("sha256:8df11c276ab5"));
    project.tmpl("promote app@56c4").ok();
    assert_eq!(project.in_fork("cat /opt/version"), "third\n");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_running_fork_of_format_1_is_listed_entered_and_removed() {
    let project = stored(1);
    let id = project.tmpl("fork app --sudo --user root").ok().stdout.trim().to_owned();
    let description = project.home.join(format!("local/machines/{id}/fork.json"));
    // Its init is today's. `scripts/test-upgrade` has one of that time.
    let stored = fs::read_to_string(format!("{FIXTURES}/1/fork/fork.json")).unwrap();
    fs::write(&description, &stored).unwrap();
    project.tmpl("ps").ok().says(&id);
    fs::write(description, stored.replacen('{', r#"{"has_agent":true,"#, 1)).unwrap();

    let listed = project.tmpl("ps --json").ok().json();
    assert_eq!(listed["forks"][0]["id"], id);
    assert_eq!(listed["forks"][0]["build"], "3f3154177f4d");
    assert_eq!(project.tmpl(&format!("exec {id} -- id -un")).ok().stdout, "box\n");
    project.tmpl(&format!("exec {id} --user root -- chown box /opt")).exits(1).says("not permitted");
    project.tmpl(&format!("rm {id}")).ok();
    leftovers::assert_none(&project);
}

#[test]
fn a_mount_point_that_is_only_listed_goes_with_its_last_fork() {
    let project = Project::with_app("");
    project.tmpl("build").ok();
    project.write("work/file", "");
    let fork = || project.tmpl("fork app --lease 5m --mount work:/work:rw --cache /work/cache").ok().stdout;
    let ids = [fork(), fork()];
    // Format 1 began without these counters.
    shell(&project.home, "rm -r local/mountpoints* local/machines/*/mountpoint-*");
    let remains = ids.map(|id| {
        project.tmpl(&format!("rm {id}")).ok();
        project.path("work/cache").exists()
    });
    assert_eq!(remains, [true, false]);
}

#[test]
fn a_newer_format_is_refused_in_words() {
    let project = stored(1);
    shell(&project.home, r#"sed -i 's/"format":1/"format":2/' local/builds/*/*/app/*.json"#);
    project.tmpl("status app --arch amd64").exits(2).says("has format 2").says("upgrade tmpl");
    project.replace("images/debian.lock", "version = 1", "version = 2");
    project.tmpl("fingerprint sample").exits(2).says("images/debian.lock:2").says("upgrade tmpl");
}
