//! What version 1 of the formats keeps in a daemon: `tests/formats/1/docker` has its images as `docker save`
//! wrote them, and a cache and a running fork as `docker inspect` showed them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::rc::Rc;

use serde_json::{Value, json};

use crate::formats::assert_upgraded;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::{Project, busybox, wait_for_line};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/docker");

/// The images have an empty file for their one program, and their ids hash it. So this runtime mounts the host's.
const RUNTIME: &str = r#"#!/bin/sh
for word; do
    if [ "$last" = --bundle ]; then
        spec=$(jq '.mounts += [{source: "/bin/busybox", destination: "/bin/busybox", options: ["bind", "ro"]}]' "$word/config.json")
        printf %s "$spec" >"$word/config.json"
    fi
    last=$word
done
exec runc "$@"
"#;

fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{FIXTURE}/{name}")).unwrap()).unwrap()
}

/// A daemon of its own, since the names in the fixture are fixed.
fn stored_daemon() -> Rc<Daemon> {
    let daemon = Daemon::dockerd(|folder| {
        let path = folder.join("runtime");
        fs::write(&path, RUNTIME).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        // tmpl takes a runtime for a sandbox unless it knows the name.
        json!({ "runtimes": { "crun": { "path": path } }, "default-runtime": "crun" })
    });
    daemon.docker(&format!("load --input '{FIXTURE}/images.tar.gz'")).ok();
    daemon.post("volumes/create", &read("cache.json"));
    daemon
}

/// Starts the stored fork with a fresh lease. Returns its id, and the client that ends when it does.
fn stored_fork(daemon: &Daemon) -> (String, Child) {
    let mut container = read("fork.json");
    let label = &mut container["Labels"]["tmpl.tenancy"];
    let mut tenancy: Value = serde_json::from_str(label.as_str().unwrap()).unwrap();
    tenancy["expires"] = json!(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
    *label = tenancy.to_string().into();
    let id = container["Labels"]["tmpl.machine"].as_str().unwrap().to_owned();
    daemon.post(&format!("containers/create?name=tmpl-{id}"), &container);
    let mut start = daemon.command(&format!("start --interactive tmpl-{id}"));
    let mut client = start.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    wait_for_line(client.stdout.as_mut().unwrap(), "ready");
    client.stdin.take().unwrap().write_all(b"stay\n").unwrap();
    (id, client)
}

#[test]
fn a_daemon_of_format_1_opens_whole() {
    let (daemon, mut project) = (stored_daemon(), Project::empty());
    shell(&project.folder, &format!("cp -R '{FIXTURE}/project/.' ."));
    let _tenant = daemon.host(&mut project);
    let (id, mut client) = stored_fork(&daemon);

    // The parent's two builds share an image, and only a note says that the later one has the name.
    for (name, build) in [("app", "f3df38a1e931"), ("parent", "355093ee39f7")] {
        assert_upgraded(&project, name);
        assert_eq!(project.status(name)["build"], build);
    }
    let seen = project.in_fork("id -un; cat /opt/*; ls /bin/vi 2>&- || echo removed");
    assert_eq!(seen, "box\nkept\nsecond\nremoved\n");
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(receipt["facts"]["sample"]["answer"], 42);
    assert_eq!(receipt["proofs"][0]["checks"][1]["name"], "has a version");
    project.tmpl("check app@f3df").ok();

    project.tmpl("ps").ok().says(&id);
    let in_fork = project.tmpl(&format!("exec {id} -- sh -c 'id -un; cat /opt/version'")).ok();
    assert_eq!(in_fork.stdout, "box\nsecond\n");
    project.tmpl(&format!("exec {id} -u root -- chown box /opt")).exits(1).says("not permitted");
    crate::upgrade::has_all_that_a_new_fork_has(&project, &id);
    project.tmpl(&format!("rm {id}")).ok();
    client.wait().unwrap();

    project.tmpl("rollback app").ok().says("published a97e4acd71c8");
    assert_eq!(project.in_fork("cat /opt/version"), "first\n");
    project.replace("version.sh", "second", "third");
    project.write("images/base.tar.gz", &*busybox::ROOTFS);
    project.tmpl("build --locked").ok().never_says("warning");
    project.tmpl("gc --max-size 0").ok().says("cache /var/cache/app");
    assert_eq!(daemon.lines("volume ls --quiet"), [""; 0]);
    assert_eq!(project.in_fork("cat /opt/version"), "third\n");
    assert_eq!(daemon.inventory("fixture"), [""; 0]);
}
