//! The habits of Docker's containerd image store.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tar::EntryType;

use crate::docker::subject_on;
use crate::support::busybox::{ROOTFS, header};
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::registry::{Mishap, Registry};
use crate::support::{ARCH, Output, Project};

/// Passes a project's questions on to the daemon. `edit` gets each with its answer, and may change that.
fn front(
    daemon: &Daemon,
    project: &mut Project,
    edit: impl Fn(&str, &mut u16, &mut Value) + Send + Sync + 'static,
) -> Server {
    let socket = daemon.socket().to_owned();
    let server = Server::start(move |request| {
        assert_eq!(request.method, "GET", "{request:?}");
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--get", "--noproxy", "*", "--unix-socket", &socket]);
        curl.args(query.split_terminator('&').flat_map(|pair| ["--data-urlencode", pair]));
        curl.args(["--write-out", "%{stderr}%{http_code}", &format!("http://docker{path}")]);
        let answer = curl.output().unwrap();
        let mut status = String::from_utf8(answer.stderr).unwrap().parse().unwrap();
        let Ok(mut body) = serde_json::from_slice(&answer.stdout) else {
            return Reply::status(status).body(answer.stdout);
        };
        edit(&request.target, &mut status, &mut body);
        Reply::status(status).body(body.to_string())
    });
    project.set_env("DOCKER_HOST", server.url.replace("http", "tcp"));
    server
}

/// Builds `app` twice, and returns the builds' ids.
fn two_builds(project: &Project) -> [String; 2] {
    ["one", "two"].map(|value| {
        project.app(&format!("step = [{{ run = 'echo {value} >/opt/value' }}]"));
        project.tmpl("build app").ok();
        project.status("app")["build"].as_str().unwrap().to_owned()
    })
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_no_op_asks_for_little_and_outlasts_the_changes_of_other_runs() {
    let daemon = Daemon::containerd();
    let mut project = subject_on(&daemon);
    project.write("templates/other.toml", "from = 'busybox'");
    project.tmpl("build other").ok();
    let [first, second] = two_builds(&project);

    // A filter by label reads every image of the daemon, and each image that is described is measured.
    let described = Arc::new(Mutex::new(Vec::new()));
    let seen = described.clone();
    let server = front(&daemon, &mut project, move |target, _, answer| match answer {
        Value::Array(images) if target.contains("/images/json") => {
            seen.lock().unwrap().extend(images.iter().map(|image| image["Labels"]["tmpl.build"].clone()))
        }
        _ => seen.lock().unwrap().extend(answer.get("RootFS").cloned()),
    });
    project.tmpl("build app").ok().says("current");
    let mut described = described.lock().unwrap().clone();
    described.sort_by_key(|build| *build != *first);
    assert_eq!(described, [first.as_str(), second.as_str()]);
    assert_eq!(server.asked(&["/images/json", "label"]) + server.asked(&["/info"]), 0);

    // What the store answers while another run removes an image, replaces a receipt or moves the name.
    let name = format!("app:{ARCH}/");
    let gone = format!("failed to read config content: content digest sha256:{}: not found", "0".repeat(64));
    let unlabelled = json!([{ "Id": "sha256:0", "ParentId": "", "RepoTags": [], "RepoDigests": ["sha256:0"],
        "Created": 0, "Size": 0, "SharedSize": -1, "Containers": -1, "Labels": null }]);
    for (words, times, status, body) in [
        ("/images/json", 2, 404, json!({ "message": gone })),
        ("/images/json", 2, 200, unlabelled),
        ("/images/json", 1, 200, json!([])),
        (&name, 3, 500, json!({ "message": "consistency error: data changed during operation, retry" })),
        (&name, 6, 404, json!({ "message": "No such image" })),
    ] {
        let (words, left) = (words.to_owned(), Arc::new(Mutex::new(times)));
        let counted = left.clone();
        let _server = front(&daemon, &mut project, move |target, its_status, answer| {
            let mut left = counted.lock().unwrap();
            if target.contains(&words) && *left > 0 {
                (*left, *its_status, *answer) = (*left - 1, status, body.clone());
            }
        });
        assert_eq!(project.status("app")["build"], second);
        assert_eq!(*left.lock().unwrap(), 0);
    }

    // The daemon is still the record.
    project.set_env("DOCKER_HOST", daemon.host.as_ref().unwrap());
    let remove = |build: &str| {
        let image = project.tmpl(&format!("resolve app@{build}")).ok().stdout;
        daemon.docker(&format!("rmi --force {image}")).ok();
    };
    remove(&first);
    project.tmpl(&format!("resolve app@{first}")).fails();
    remove(&second);
    assert_eq!(project.status("app")["state"], "missing");
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_load_that_was_cut_short_spoils_no_later_one() {
    let daemon = Daemon::containerd();
    let project = subject_on(&daemon);
    let [first, _] = two_builds(&project);

    // As a run that is killed while it sends a receipt. The daemon keeps the part until it next removes something.
    let mut file = header(EntryType::Regular, 0o644, 0, 1024);
    file.set_path("layer-0.tar").unwrap();
    file.set_cksum();
    let mut load = UnixStream::connect(daemon.socket()).unwrap();
    let request = b"POST /images/load HTTP/1.0\r\nContent-Length: 612\r\n\r\n";
    load.write_all(&[request, &file.as_bytes()[..], &[b'x'; 100]].concat()).unwrap();
    assert!(io::read_to_string(load).unwrap().contains("short read"));

    project.tmpl(&format!("promote app@{first}")).ok();
    assert_eq!(project.in_fork("cat /opt/value"), "one\n");
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn a_build_that_cannot_be_unpacked_does_not_get_the_name() {
    let (registry, mut first) = (Registry::start(), Project::new());
    first.set_env("TMPL_BACKEND", "docker");
    let _tenant = Daemon::current().host(&mut first);
    first.app("step = [{ run = 'head -c 20000000 /dev/zero >/opt/large' }]");
    registry.share(&first);
    first.tmpl("build").ok();

    let mut second = first.on_another_runner();
    let docker = Daemon::containerd().host(&mut second);
    let root = docker.lines("info --format {{.DockerRootDir}}").concat();
    let snapshots = format!("{root}/containerd/daemon/io.containerd.snapshotter.v1.overlayfs/snapshots");
    docker.run_beside(&second, &format!("mount -t tmpfs -o size=10m small {snapshots}")).ok();
    second.tmpl("pull app").exits(1).says("Docker cannot load").says("no space left").says("tmpl gc");
    assert_eq!(docker.images(), [""; 0]);
}

#[test]
#[ignore = "run by scripts/test-daemons"]
fn an_image_that_buildkit_made_is_a_base() {
    let (daemon, registry) = (Daemon::containerd(), Registry::start());
    let mut project = subject_on(&daemon);
    let name = format!("{}/base:1", registry.host);
    project.write("kit/root.tar", &*ROOTFS);
    project.write("kit/Dockerfile", "FROM scratch\nADD root.tar /\nENV ORIGIN=daemon");
    let build = format!("build --provenance=true --tag {name} {}", project.path("kit").display());
    Output::from(daemon.buildx(&build).output().unwrap()).ok();
    // Its id is that of an index, which also lists the attestation.
    let inspected = daemon.docker(&format!("image inspect {name}")).ok().json();
    assert_eq!(inspected[0]["Descriptor"]["mediaType"], "application/vnd.oci.image.index.v1+json");

    project.write("images/busybox.toml", format!("oci = '{name}'"));
    project.app("");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("echo $ORIGIN"), "daemon\n");
    let lock = project.read("images/busybox.lock");

    // Docker 29 says where it came from, and the registry need not answer.
    registry.spoil("manifests", usize::MAX, Mishap::Answer(400));
    let mut says = |identity: Value| {
        let _server = front(&daemon, &mut project, move |_, _, answer| {
            if answer.get("RootFS").is_some() {
                answer["Identity"] = identity.clone();
            }
        });
        project.tmpl("lock --update")
    };
    says(json!({ "Build": [{ "Ref": "x" }] })).ok();
    says(json!({ "Build": [{ "Ref": "x" }], "Pull": [{ "Repository": name }] }))
        .exits(1)
        .says("docker-daemon:");
    assert_eq!(project.read("images/busybox.lock"), lock);
}

#[test]
#[ignore = "run by scripts/test-docker"]
fn races_builds_of_one_project_do_not_trip_each_other() {
    let project = subject_on(&Daemon::containerd());
    project.write("tmpl.toml", project.read("tmpl.toml") + "keep = 1\n");
    for round in 0..4 {
        for name in ["a", "b", "c", "d"] {
            let toml = format!("from = 'busybox'\nstep = [{{ run = 'echo {name}{round} >/opt/value' }}]");
            project.write(&format!("templates/{name}.toml"), toml);
        }
        project.tmpl("build --jobs 4").ok().never_says("warning");
    }
    assert_eq!(project.tmpl("run d -- cat /opt/value").ok().stdout, "d3\n");
    project.assert_tidy();
}

#[test]
#[ignore = "run by scripts/test-docker"]
fn races_a_name_that_moves_is_never_missing() {
    let project = subject_on(&Daemon::containerd());
    let (builds, done) = (two_builds(&project), AtomicBool::new(false));
    thread::scope(|scope| {
        let readers = [(); 3].map(|()| {
            let (mut resolve, done) = (project.command("resolve app"), &done);
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    Output::from(resolve.output().unwrap()).ok();
                }
            })
        });
        let moves = builds.iter().cycle().take(40).take_while(|_| !readers.iter().any(|it| it.is_finished()));
        let moves = Vec::from_iter(moves.map(|build| project.tmpl(&format!("promote app@{build}"))));
        done.store(true, Ordering::Relaxed);
        moves.into_iter().for_each(|moved| drop(moved.ok()));
    });
}

/// A commit of no change leaves a compressed empty layer, which a receipt's load takes up and a removal collects.
#[test]
#[ignore = "run by scripts/test-docker"]
fn races_a_receipt_outlasts_the_removal_of_another_image() {
    let daemon = Daemon::containerd();
    let mut project = subject_on(&daemon);
    daemon.import(&project, &ROOTFS, "other");
    daemon.docker("create --name unchanged other true").ok();
    let (socket, loads) = (daemon.socket().to_owned(), AtomicU64::new(0));
    let call = move |request: &str| {
        let mut stream = UnixStream::connect(&socket).unwrap();
        write!(stream, "{request} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap()
    };
    let relay = daemon.watched_relay(move |piece| {
        if String::from_utf8_lossy(piece).contains("/images/load") {
            call("POST /commit?container=unchanged&repo=scrap");
            let (call, delay) = (call.clone(), loads.fetch_add(7, Ordering::Relaxed) % 30);
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(delay));
                call("DELETE /images/scrap")
            });
        }
    });
    project.set_env("DOCKER_HOST", relay);
    for round in 0..15 {
        project.app(&format!("step = [{{ run = 'echo {round} >/opt/value' }}]"));
        project.tmpl("build app").ok().never_says("warning");
        assert_eq!(project.status("app")["state"], "current");
    }
}
