//! `oci` bases, from a real registry and from the daemon.

use std::fs;

use serde_json::json;

use crate::support::apt::Archive;
use crate::support::busybox::{ROOTFS, layer};
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::registry::{Registry, digest};
use crate::support::{ARCH, OTHER_ARCH, Project, leftovers};

fn on(registry: &Registry, toml: &str) -> Project {
    let mut project = Project::with_app(toml);
    project.write("images/busybox.toml", format!("oci = '{}/base:1'\n", registry.host));
    project.set_env("DOCKER_HOST", format!("unix://{}", project.beside("no-daemon").display()));
    project
}

#[test]
fn a_base_is_locked_by_its_index_and_needs_no_daemon() {
    let registry = Registry::start();
    let publish = |version: &str| {
        let lower = layer(&["opt/gone=", "opt/kit/old=", "lib -> usr"]);
        let upper = layer(&[
            "opt/.wh.gone",
            "opt/kit/new=",
            "opt/kit/.wh..wh..opq",
            &format!("lib/version={version}"),
        ]);
        let image = |arch| {
            registry.put_image("base", arch, arch, &[&format!("FOR={arch}")], &[&ROOTFS, &lower, &upper])
        };
        let index = json!({ "manifests": [image(OTHER_ARCH), image(ARCH)] });
        registry.put_manifest("base", "1", "index", index)["digest"].as_str().unwrap().to_owned()
    };
    let first = publish("one");
    let project = on(&registry, "step = [{ run = 'echo $FOR >/opt/step' }]");
    assert_eq!(project.status("app")["state"], "unpinned");
    project.tmpl("lock").ok();
    assert!(project.read("images/busybox.lock").contains(&first));
    project.tmpl(&format!("fingerprint app --arch {OTHER_ARCH}")).ok();

    let second = publish("two");
    let colleague = project.on_another_runner().for_ordinary_user();
    colleague.tmpl("build --locked").ok();
    let seen = colleague.in_fork("echo $FOR $(cat /opt/step /usr/version) $(find /opt -type f | sort)");
    assert_eq!(seen, format!("{ARCH} {ARCH} one /opt/kit/new /opt/step\n"));
    registry.requests();
    colleague.tmpl("build").ok().says("nothing to do");
    assert_eq!(registry.requests(), [""; 0]);

    project.tmpl("build").ok();
    project.tmpl("lock --update").ok().says(&format!("base:1 to {second}"));
    assert_eq!(project.status("app")["state"], "stale");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /usr/version"), "two");
}

#[test]
fn a_base_that_is_wrong_is_refused_and_the_name_stays() {
    let registry = Registry::start();
    registry.put_image("base", "1", ARCH, &[], &[&ROOTFS]);
    let project = on(&registry, "");
    project.tmpl("build").ok();
    let (published, outside) = (project.tmpl("resolve app").ok().stdout, project.beside("outside"));
    fs::create_dir(&outside).unwrap();
    let refused = |code, message: &str| {
        project.tmpl("lock --update").exits(code).says("images/busybox.toml:1").says(message);
        assert_eq!(project.tmpl("resolve app").ok().stdout, published);
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        leftovers::assert_none(&project);
    };
    let link = format!("door -> {}", outside.display());
    for (entries, message) in [
        (&["opt/../../outside/file="][..], "has `..` in its name"),
        (&[&link, "door/file="], "which leaves the image"),
        (&["door -> ../outside", "door/file="], "which leaves the image"),
    ] {
        registry.put_image("base", "1", ARCH, &[], &[&ROOTFS, &layer(entries)]);
        refused(1, message);
    }
    registry.put_image("base", "1", OTHER_ARCH, &[], &[&ROOTFS]);
    refused(2, &format!("only for linux/{OTHER_ARCH}"));

    registry.put_image("base", "1", ARCH, &[], &[&ROOTFS, &layer(&["new="])]);
    let blob = registry.file(registry.manifest("base", "1")["layers"][1]["digest"].as_str().unwrap());
    fs::write(&blob, vec![0; fs::read(&blob).unwrap().len()]).unwrap();
    refused(1, "its checksum is wrong");
    project.replace("images/busybox.toml", "base:1", "base:2");
    refused(1, "has no image");
}

#[test]
fn a_registry_that_wants_a_token_is_given_one() {
    let tokens = Server::start(|request| match request.header("authorization") {
        Some("Basic bWU6cHc=") => Reply::ok(r#"{"token": "t0ken"}"#),
        _ => Reply::status(401),
    });
    let config = json!({ "architecture": ARCH, "os": "linux", "rootfs": { "diff_ids": [] } }).to_string();
    let manifest = json!({ "config": { "digest": digest(config.as_bytes()), "size": config.len() } });
    let challenge = format!("Bearer realm=\"{}/token\",service=\"tests\"", tokens.url);
    let server = Server::start(move |request| match request.header("authorization") {
        Some("Bearer t0ken") if request.target.contains("/blobs/") => Reply::ok(config.clone()),
        Some("Bearer t0ken") => Reply::ok(manifest.to_string()),
        _ => Reply::status(401).header("WWW-Authenticate", &challenge),
    });
    let (mut project, host) = (Project::with_app(""), server.url.trim_start_matches("http://"));
    project.write("images/busybox.toml", format!("oci = '{host}/a/b'"));
    project.set_docker_config(&json!({}));
    project.tmpl("lock").exits(1).says("docker login");
    project.set_docker_config(&json!({ "auths": { host: { "auth": "bWU6cHc=" } } }));
    project.tmpl("lock").ok();
    assert!(tokens.asked(&["service=tests", "scope=repository:a/b:pull"]) > 1);
}

#[test]
fn a_bases_apt_is_pinned_unless_that_is_turned_off() {
    let (registry, mut archive) = (Registry::start(), Archive::new());
    archive.add("one", "tool", "1", "");
    archive.publish(-10);
    let project = archive.project("");
    project.tmpl("build app").ok();
    project.tmpl("export app --format rootfs -o root.tar").ok();
    let key = "signed-by=/usr/share/keyrings/acme-archive-keyring.gpg check-valid-until=no";
    let sources = format!("etc/apt/sources.list=deb [{key}] {} one main\n", archive.mirror());
    let theirs = layer(&["etc/apt/.wh.sources.list.d", &sources, "var/lib/apt/lists/newer_InRelease="]);
    registry.put_image("base", "1", ARCH, &[], &[&fs::read(project.path("root.tar")).unwrap(), &theirs]);

    let image = format!("oci = '{}/base:1'\n", registry.host);
    let apt = project.read("images/acme.toml").replace("[bootstrap]", "[apt]");
    project.write("images/theirs.toml", format!("{image}{apt}"));
    let cleared = "{ run = 'test ! -e /var/lib/apt/lists/newer_InRelease', network = false }";
    project.write(
        "templates/app.toml",
        format!("from = 'theirs'\nstep = [{cleared}, {{ packages = ['tool'] }}]"),
    );
    project.tmpl("lock").ok();
    archive.add("one", "tool", "2", "");
    let live = archive.move_on().join("one");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool"), "1\n");
    assert_eq!(project.tmpl("show app --json").ok().json()["unpinned"], json!([]));

    // A guest cannot reach the host's loopback, so it is given the archive as files.
    shell(&project.folder, &format!("cp -R {} mirror", live.display()));
    let template = format!(
        "from = 'theirs'
        [[step]]\ncopy = {{ from = 'mirror', to = '/opt/m' }}
        [[step]]\nrun = 'echo \"deb [{key}] file:/opt/m one main\" >/etc/apt/sources.list'
        [[step]]\nname = 'get'\npackages = ['tool']\nnetwork = true"
    );
    project.write("templates/app.toml", template);
    project.write("images/theirs.toml", image + "apt = false");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool"), "2\n");
    project.tmpl("show app").ok().says("the packages of step `get`");
}

#[test]
fn an_image_that_only_the_daemon_has_is_pinned_by_its_id() {
    let mut project = Project::with_app("");
    let (docker, name) = (Daemon::of_machine().host(&mut project), format!("127.0.0.1:1/{}", project.name()));
    docker.import(&project, &ROOTFS, &name);
    let id = docker.lines(&format!("inspect --format {{{{.Id}}}} {name}")).join("");
    project.write("images/busybox.toml", format!("oci = '{name}'"));
    project.tmpl("build").ok();
    assert!(project.read("images/busybox.lock").contains(&id));

    docker.docker(&format!("tag {name} {name}:old")).ok();
    docker.import(&project, &layer(&["other="]), &name);
    project.tmpl("build").ok().says("nothing to do");
    assert_eq!(
        project.tmpl("run app --build --backend local -- sh -c 'echo $ORIGIN'").ok().stdout,
        "daemon\n"
    );
    docker.docker(&format!("rmi {name}:old")).ok();
    project.on_another_runner().tmpl("build --backend local").exits(1).says("does not have the pinned");
    project.write("images/busybox.toml", format!("oci = 'docker-daemon:{name}:old'"));
    project.tmpl("lock").exits(1).says("Docker has no image");
    assert_eq!(docker.leftovers(), [""; 0]);
}

#[test]
fn a_bare_reference_runs_with_no_project_and_keeps_its_pin() {
    let (registry, nowhere) = (Registry::start(), Project::empty());
    let run = |more| {
        nowhere.tmpl(&format!("run --image {}/base:1 {more} -- sh -c 'echo $V'", registry.host)).ok().stdout
    };
    registry.put_image("base", "1", ARCH, &["V=one"], &[&ROOTFS]);
    assert_eq!(run(""), "one\n");
    registry.put_image("base", "1", ARCH, &["V=two"], &[&ROOTFS]);
    assert_eq!([run(""), run("--build")], ["one\n", "two\n"]);
    assert_eq!(fs::read_dir(&nowhere.folder).unwrap().count(), 0);
}

#[test]
fn an_image_has_one_kind_and_only_its_keys() {
    let project = Project::with_app("");
    for (toml, message) in [
        (
            "oci = 'localhost/a'\ndockerfile_inline = 'FROM scratch'",
            "toml:2: an image has exactly one source",
        ),
        ("dockerfile = 'D'\ndockerfile_inline = 'FROM scratch'", "exactly one source"),
        ("oci = 'localhost/a'\ntarget = 'x'", "toml:2: `target` goes only with a Dockerfile"),
        ("rootfs = 'a'\napt = false", "`apt` goes only with"),
        ("oci = 'localhost/A b'", "not an image's name"),
    ] {
        project.write("images/busybox.toml", toml);
        project.tmpl("inputs").exits(2).says(message);
    }
}
