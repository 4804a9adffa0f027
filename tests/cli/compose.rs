//! `[fork] compose`, with the real Compose.

use std::rc::Rc;

use serde_json::json;

use crate::support::docker::{Daemon, Tenant};
use crate::support::{Project, busybox};

pub fn with_service(daemon: &Rc<Daemon>, line: &str) -> (Project, Tenant) {
    let mut project = Project::with_app(
        "fork.compose = 'compose.yml'\ncheck = [{ name = 'served', run = 'wget -qO- web/page | grep hello', wait = '30s' }]",
    );
    let (tenant, image) = (daemon.host(&mut project), format!("127.0.0.1:1/{}/web", project.name()));
    tenant.import(&project, &busybox::ROOTFS, &image);
    let labels = json!({ "story": project.name() });
    let web = json!({
        "image": image, "command": ["sh", "-c", line], "volumes": ["data:/opt"], "labels": labels,
        "healthcheck": { "test": "test -e /opt/page", "interval": "200ms", "retries": 600 },
    });
    let labelled = json!({ "labels": labels });
    let file = json!({ "services": { "web": web }, "volumes": { "data": labelled }, "networks": { "default": labelled } });
    project.write("compose.yml", file.to_string());
    (project, tenant)
}

/// What Compose made for the project, and what tmpl did.
fn everything(project: &Project, docker: &Tenant) -> Vec<String> {
    let made = |listing| docker.lines(&format!("{listing} --quiet --filter label=story={}", project.name()));
    ["ps --all", "volume ls", "network ls"].into_iter().flat_map(made).chain(docker.leftovers()).collect()
}

pub fn services_come_and_go_with_a_fork(daemon: &Rc<Daemon>) {
    let (project, docker) = with_service(daemon, "httpd -h /opt; sleep 1; echo hello >/opt/page; sleep 600");
    project.tmpl("build").ok().says("✓ app: check served");
    assert_eq!(everything(&project, &docker), [""; 0]);

    project.tmpl("fork app --allow a.test").exits(2).says("whose services have a network of their own");
    let id = project.tmpl("fork app").ok().stdout;
    // Under Debian 12's runsc, wget fails if the answer is not there at once.
    let fetch = "sh -c 'for _ in $(seq 50); do wget -qO- web/page && break; done'";
    let page = project.tmpl(&format!("exec {id} -- {fetch}"));
    let internal = docker.lines(&format!("network inspect --format {{{{.Internal}}}} tmpl-{id}"));
    project.tmpl(&format!("rm {id}")).ok();
    assert_eq!(page.ok().stdout, "hello\n");
    assert_eq!(internal, ["true"]);
    assert_eq!(everything(&project, &docker), [""; 0]);

    project.replace("compose.yml", "hello", "other");
    assert_eq!(project.tmpl("why app").ok().stdout, "changed: compose.yml\n");
}

#[test]
fn services_run_beside_a_fork_and_go_with_it() {
    services_come_and_go_with_a_fork(&Daemon::of_machine());
}

#[test]
fn a_service_that_fails_is_named_and_leaves_nothing() {
    let (project, docker) = with_service(&Daemon::of_machine(), "exit 3");
    project.tmpl("build").exits(1).says("the service `web` exited with 3");
    assert_eq!(everything(&project, &docker), [""; 0]);
    project.tmpl("build app --backend local").exits(2).says("need Docker");
}
