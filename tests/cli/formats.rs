//! What earlier versions stored, in `tests/formats`. See `docs/formats.md` before changing an expectation.

use std::fs;

use crate::support::Project;
use crate::support::debs::shell;

fn stored(version: u32) -> Project {
    let project = Project::empty();
    let fixture = format!("{}/tests/formats/{version}", env!("CARGO_MANIFEST_DIR"));
    fs::create_dir(&project.home).unwrap();
    shell(&project.folder, &format!("cp -R '{fixture}/project/.' ."));
    shell(&project.home, &format!("tar --xattrs --xattrs-include '*' -xpf '{fixture}/store.tar.gz'"));
    // The base's one program is left out of the fixture, and with it that layer's census.
    shell(&project.home, "cp /bin/busybox \"$(dirname local/layers/*/fs/bin/sh)\"");
    project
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
    assert_eq!(all, project.read("fingerprints.txt"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_store_of_format_1_opens_whole() {
    let project = stored(1);
    project.tmpl("build app --locked").ok().says("nothing to do");
    assert_eq!(
        project.in_fork("id -un; cat /opt/*; ls /bin/vi 2>&- || echo removed"),
        "box\nsecond\nremoved\n"
    );
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["facts"]["sample"]["answer"], 42);
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    project.tmpl("log app").ok().says("writing second");
    project.tmpl("check app").ok();

    project.tmpl("rollback app").ok();
    assert_eq!(project.in_fork("cat /opt/*"), "first\n");
    project.replace("version.sh", "second", "third");
    assert_eq!(project.tmpl("build app --locked").ok().never_says("warning").steps_run(), ["version.sh"]);
    project.tmpl("gc").ok();
    assert_eq!(project.in_fork("cat /opt/*"), "third\n");
}

#[test]
fn a_newer_format_is_refused_in_words() {
    let project = stored(1);
    shell(&project.home, r#"sed -i 's/"format":1/"format":2/' local/builds/*/*/app/*.json"#);
    project.tmpl("status app --arch amd64").exits(2).says("has format 2").says("upgrade tmpl");
    project.replace("images/debian.lock", "version = 1", "version = 2");
    project.tmpl("fingerprint sample").exits(2).says("images/debian.lock:2").says("upgrade tmpl");
}
