//! Where a pinned step cannot go.

use super::{LOCK, project, set_step};
use crate::support::Project;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::site::Site;

#[test]
fn what_cannot_be_replayed_is_refused_by_name_with_the_line_that_allows_it() {
    let site = Site::start();
    let project = project(&site, "");
    for (script, refusal) in [
        (
            "curl -s -d x $F/upload",
            "POST https://files.example.org/upload, since it may change something upstream",
        ),
        ("get -X DELETE $F/a", "DELETE https://files.example.org/a"),
        (
            "echo SSH-2.0-x | nc git.example.org 22 | grep SSH",
            "a connection to git.example.org:22, since only HTTP",
        ),
        ("tftp -g -r a -l /tmp/a boot.example.org & sleep 0.3; false", "UDP to boot.example.org:69"),
        ("ping -c 1 -W 1 up.example.org", "a ping to up.example.org"),
    ] {
        set_step(&project, script, "");
        project
            .tmpl("build")
            .exits(1)
            .says(&format!("gateway: refused {refusal}"))
            .says("add `network = true`");
    }
    // Every build is refused alike, so a step may go on without it.
    set_step(&project, "get -d x $F/telemetry || true", "");
    project
        .tmpl("build --locked")
        .ok()
        .says("warning")
        .says("refused POST https://files.example.org/telemetry");
    assert!(site.server.requests().is_empty() && !project.path(LOCK).exists());
}

#[test]
fn hosts_limits_where_a_step_and_its_redirects_may_go() {
    let site = Site::start();
    site.file("/a", "a");
    site.page("/away", |_| Reply::status(302).header("Location", "https://cdn.example.net/a?sig=x"));
    let project = project(&site, "");
    set_step(&project, "get $F/a", "hosts = ['*.example.org']");
    project.tmpl("build").ok();
    set_step(&project, "get $F/a", "hosts = ['example.org']");
    project.tmpl("build").exits(1).says("files.example.org is not in the step's `hosts`");
    set_step(&project, "get $F/away", "hosts = ['files.example.org']");
    project.tmpl("build").exits(1).says("add \"cdn.example.net\" to `hosts`").never_says("sig=x");

    for (keys, says) in [
        ("hosts = ['https://files.example.org']", "with no scheme, port or path"),
        ("hosts = []\nnetwork = true", "`hosts` has no effect with `network = true`"),
        ("network = 'true'", "true or false without quotes"),
    ] {
        set_step(&project, "true", keys);
        project.tmpl("build").exits(2).says("templates/app.toml:").says(says);
    }
    project.app("check = [{ run = 'true', network = 'pinned' }]");
    project.tmpl("build").exits(2).says("only a step can be pinned");
}

#[test]
fn the_hosts_loopback_is_reached_only_as_a_mirror() {
    let (site, private) = (Site::start(), Server::start(|_| Reply::ok("private")));
    let target = format!("{}/a?x", private.url);
    site.page("/bounce", move |_| Reply::status(302).header("Location", &target));
    let project = project(&site, "");
    let proxy = "-x http://proxy.example.org:80";
    for script in [
        format!("get {proxy} {}/a", private.url),
        format!("get {proxy} http://0x7f.1:{}/a", private.port()),
        format!("get -H 'Host: localhost' http://files.example.org:{}/a", private.port()),
        "get $F/bounce".into(),
    ] {
        set_step(&project, &script, "");
        project.tmpl("build").exits(1).says("since that is the host itself or a link-local address");
    }
    set_step(&project, "get $F/..%2fa", "");
    project.tmpl("build").exits(1).says("its path leads out of the mirror");
    assert!(private.requests().is_empty());
}

#[test]
fn the_real_server_is_verified_and_reached_through_the_hosts_proxy() {
    let mut project = Project::new();
    project.write("images/busybox.tar", &*crate::support::busybox::WITH_CURL);
    let folder = project.beside("");
    let server = Server::start_tls_on("127.0.0.1", &folder, |_| Reply::ok("secure"));
    let tunnel = Reply::tunnel(&server);
    let proxy =
        Server::start(move |request| if request.method == "CONNECT" { tunnel() } else { Reply::ok("plain") });
    project.use_proxy(&proxy.url, "");
    project.write(
        "tmpl.toml",
        format!("{}[mirrors]\n'https://a.test' = '{}'", project.read("tmpl.toml"), server.url),
    );
    set_step(&project, "curl -fsSk https://a.test/ http://b.test/ >/opt/got", "");
    project.tmpl("build").exits(1).says("cannot fetch https://a.test/: invalid peer certificate");

    project.set_env("TMPL_CA_BUNDLE", folder.join("ca.pem"));
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "secureplain");
    assert_eq!(proxy.asked(&["http://b.test/"]), 1);
    // It has a good certificate, but for another name.
    set_step(&project, "get https://c.test/", "");
    project.tmpl("build").exits(1).says("not valid for name \"c.test\"");
}

#[test]
fn on_docker_a_step_has_no_say_over_its_network_and_is_not_led_past_the_projects() {
    let site = Site::start();
    site.file("/a", "a");
    let mut project = project(
        &site,
        "get $F/a; httpd -h /etc; get $(hostname)/group; if ip route del default; then exit 1; fi",
    );
    project.tmpl("build").ok();
    let lock = project.read(LOCK);
    let docker = Daemon::of_machine().host(&mut project);
    project.tmpl("build --locked").ok();

    let name = project.name();
    docker.docker(&format!("network create --internal --label tmpl.project={name} {name}")).ok();
    project.write("tmpl.toml", format!("{}[docker]\nnetwork = '{name}'", project.read("tmpl.toml")));
    project.tmpl("build --force").exits(2).says(&format!("would fetch past the Docker network `{name}`"));
    set_step(&project, "get $F/a", "hosts = ['files.example.org']");
    project.tmpl("build").ok();
    assert_eq!((project.read(LOCK), site.server.requests().len()), (lock, 1));
}
