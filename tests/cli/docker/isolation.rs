//! Nothing weaker than the daemon's best without the user's word, and no way from a guest to its host.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::docker::subject_on;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::{Project, wait_until};

fn set(project: &Project, line: &str) {
    project.write("tmpl.toml", format!("{}{line}\n", project.read("tmpl.toml")));
}

#[test]
fn gvisor_is_passed_over_only_at_the_users_word() {
    // Only its name matters, so this runs where gVisor is not installed.
    let runsc = json!({ "runsc": { "path": "runc" } });
    let project = subject_on(&Daemon::dockerd(|_| json!({ "runtimes": runsc, "default-runtime": "runsc" })));
    project.app("");
    project.tmpl("build").exits(2).says("steps cannot run on `runsc`").says("step_runtime");
    set(&project, "docker.step_runtime = 'runc'");
    project.tmpl("build").ok();
    assert_eq!(project.tmpl("run app --json -- true").ok().json()["isolation"]["runtime"], "runsc");

    project.app("requires = ['kvm']");
    for flags in ["", "--runtime runsc"] {
        project
            .tmpl(&format!("run app {flags} -- true"))
            .exits(2)
            .says("gVisor hides")
            .says("--runtime runc");
    }
    // The host need not have the device.
    project.tmpl("run app --runtime runc -- true").exits_with_one_of(&[0, 125]).never_says("gVisor");
    project.assert_tidy();
}

#[test]
fn a_daemon_without_cgroups_needs_the_users_word() {
    for (lacks, what) in [("MemoryLimit", "memory"), ("PidsLimit", "processes")] {
        let mut info = json!({ "MemoryLimit": true, "PidsLimit": true });
        info[lacks] = json!(false);
        let daemon = Server::start(move |request| match request.target.split('?').next().unwrap() {
            path if path.ends_with("/version") => Reply::ok(r#"{"Version": "24.0.0", "ApiVersion": "1.43"}"#),
            path if path.ends_with("/info") => Reply::ok(info.to_string()),
            path if path.contains("/images/tmpl.local/") => {
                Reply::status(404).body(r#"{"message": "No such image"}"#)
            }
            _ => Reply::ok("[]"),
        });
        let mut project = Project::with_app("");
        project.set_env("TMPL_BACKEND", "docker");
        project.set_env("DOCKER_HOST", daemon.url.replace("http", "tcp"));
        project.tmpl("build").exits(2).says(&format!("limit a guest's {what}")).says("unlimited = true");
        set(&project, "docker.unlimited = true");
        project.tmpl("doctor").exits(1).says("limits: not required");
    }
}

#[test]
fn a_guest_reaches_neither_the_hosts_loopback_nor_the_daemon() {
    // The daemon's network namespace is the host here.
    let daemon =
        Daemon::dockerd(|_| json!({ "bip": "10.99.0.1/24", "hosts": ["tcp://0.0.0.0:2375"], "tls": false }));
    let (project, docker) =
        crate::compose::with_service(&daemon, "httpd -h /opt; echo hello >/opt/page; sleep 600");
    let with_services = project.read("templates/app.toml");
    project.write("templates/served.toml", with_services);
    project.app("");
    project.tmpl("build").ok();
    project.write("www/page", "the host\n");
    let listen = "busybox ip link set lo up; exec busybox httpd -f -p 127.0.0.1:8080 -h www";
    let mut listener = daemon.beside(&project, listen).spawn().unwrap();
    let answers =
        || daemon.run_beside(&project, "busybox wget -Y off -qO- 127.0.0.1:8080/page").code() == Some(0);
    wait_until("the listener answers", answers);

    let fetch =
        |fork: &str, url: &str| project.tmpl(&format!("run {fork} -- sh -c 'timeout 2 wget -O- {url}'"));
    let on_loopback =
        ["127.0.0.1", "10.99.0.1"].map(|host| fetch("app --network", &format!("{host}:8080/page")));
    listener.kill().unwrap();
    listener.wait().unwrap();
    for output in on_loopback {
        output.exits(1).says("refused");
    }
    project.tmpl("run app --network -- find / -xdev -type s").ok().never_says("sock");

    // The port is open on every address of the host's, of which a fork without the network must reach none.
    fetch("app --network", "10.99.0.1:2375/_ping").ok().says("OK");
    let gateway = "$(hostname -i | sed s/[0-9]*$/1/):2375/_ping";
    fetch("served", gateway).fails().never_says("OK");
    docker.docker("network create --internal --opt com.docker.network.bridge.inhibit_ipv4=true closed").ok();
    let through_port = "DOCKER_HOST=tcp://10.99.0.1:2375 no_proxy='*' tmpl run app --network -- true";
    daemon.run_beside(&project, through_port).exits(2).says("could take over Docker").says("ssh -L");

    set(&project, "docker.network = 'closed'");
    daemon.run_beside(&project, through_port).ok();
    fetch("served --network", "10.99.0.1:2375/_ping").fails().never_says("OK");
    fetch("served --network", "web/page").ok().says("hello");
}

#[test]
fn a_plain_file_named_like_compose_is_passed_over() {
    let mut project = Project::with_app("");
    let _docker = Daemon::of_machine().host(&mut project);
    project.write("bin/docker-compose", "#!/bin/sh\n");
    project.set_env("PATH", project.path("bin"));
    project.tmpl("doctor").ok().says("needs Docker Compose");
    fs::set_permissions(project.path("bin/docker-compose"), fs::Permissions::from_mode(0o755)).unwrap();
    project.tmpl("doctor").ok().says("Compose: installed");
}
