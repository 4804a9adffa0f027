//! The apt proxy reaches the configured mirrors, and otherwise nothing that the step could not.

use super::LOOPBACK;
use super::lan::{HOST, Lan, OUTSIDE};
use crate::support::Project;
use crate::support::apt::Archive;
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};

const ASK: &str = r#"
    open my $settings, '<', '/etc/apt/apt.conf.d/zz-tmpl' or die;
    my ($proxy) = <$settings> =~ m,//([^"]*),;
    for my $request (@ARGV) {
        my $socket = IO::Socket::INET->new($proxy) or die;
        print $socket "$request HTTP/1.1\r\nConnection: close\r\n\r\n";
        print +(split ' ', <$socket>)[1], "\n";
    }"#;

/// Has a step put these requests to the apt proxy, after `first`. Returns those that were answered with 200.
fn granted(project: &Project, first: &str, requests: &[String]) -> Vec<String> {
    let script = format!("{first}\nperl -MIO::Socket::INET - \"$@\" >/statuses <<'END'{ASK}\nEND");
    project.write("ask.sh", script);
    let step =
        format!("from = 'acme'\nstep = [{{ script = 'ask.sh', args = {requests:?}, network = true }}]");
    project.write("templates/app.toml", step);
    project.tmpl("build app --force").ok();
    let statuses = project.in_fork("cat /statuses");
    assert_eq!(statuses.lines().count(), requests.len());
    requests
        .iter()
        .zip(statuses.lines())
        .filter(|(_, status)| *status == "200")
        .map(|(it, _)| it.clone())
        .collect()
}

fn get_and_connect(hosts: &[&str], port: u16) -> Vec<String> {
    hosts
        .iter()
        .flat_map(|host| [format!("GET http://{host}:{port}/"), format!("CONNECT {host}:{port}")])
        .collect()
}

#[test]
fn on_local_it_reaches_other_machines_and_only_the_archive_on_a_mirror() {
    let lan = Lan::enter();
    let archive = Archive::new();
    archive.publish(-10);
    let (host, mirror) = (
        Server::start_on("[::]", |_| Reply::ok("")),
        Server::start(|request| Reply::status(if request.target.contains("/dists/one") { 404 } else { 200 })),
    );
    let back = format!("http://127.0.0.1:{}/", host.port());
    let outside = lan.outside(|| {
        Server::start_on(OUTSIDE, move |request| match request.target.as_str() {
            "/" => Reply::ok(""),
            _ => Reply::status(302).header("Location", &back),
        })
    });
    let at_mirror = |path: &str| format!("GET {}{path}", mirror.url);
    let mut allowed = get_and_connect(&[OUTSIDE], outside.port());
    allowed.push(at_mirror("/acme/dists/other/InRelease"));
    let mut requests =
        [allowed.clone(), get_and_connect(&[&LOOPBACK[..], &HOST[..1]].concat(), host.port())].concat();
    requests.extend([format!("GET {}/bounce", outside.url), format!("CONNECT 127.0.0.1:{}", mirror.port())]);
    let beside = [
        "/",
        "/acme/",
        "/acme/admin",
        "/acme2/dists/x",
        "/acme/dists/../../x",
        "/acme/dists/%2e%2e%2f%2e%2e/x",
    ];
    requests.extend(beside.map(at_mirror));

    for mut project in
        [archive.project(""), archive.project("").on_a_bare_machine()].map(Project::with_no_proxy)
    {
        project.tmpl("lock").ok();
        project.set_env("TMPL_APT_MIRROR", format!("{},{}/acme", archive.mirror(), mirror.url));
        assert_eq!(granted(&project, "", &requests), allowed);
    }
    assert_eq!(host.requests().len(), 0);
    assert_eq!(mirror.requests().len(), mirror.asked(&["/acme/dists/other/"]));
}

#[test]
fn on_docker_it_reaches_what_the_container_does() {
    let archive = Archive::new();
    archive.publish(-10);
    let (host, upstream) = (Server::start(|_| Reply::ok("")), Server::start(|_| Reply::ok("")));
    let mut project = archive.project("");
    let docker = Daemon::of_machine().host(&mut project);
    project.use_proxy(&upstream.url, "127.0.0.1");
    let serve = "echo 127.0.0.1 own.test >>/etc/hosts; touch /tmp/index.html; httpd -h /tmp -p 8080";

    let allowed = get_and_connect(&["127.0.0.1"], 8080);
    let requests =
        [allowed.clone(), get_and_connect(&["127.0.0.1", "localhost", "0.0.0.0", "2130706433"], host.port())]
            .concat();
    assert_eq!(granted(&project, serve, &requests), allowed);

    // The host's proxy would lead out of a network that is meant to have no way out.
    let name = project.name();
    docker.docker(&format!("network create --internal --label tmpl.project={name} {name}")).ok();
    project.write("tmpl.toml", format!("{}[docker]\nnetwork = '{name}'", project.read("tmpl.toml")));
    let allowed = get_and_connect(&["own.test"], 8080);
    let requests = [allowed.clone(), get_and_connect(&["own.test"], 8081)].concat();
    assert_eq!(granted(&project, serve, &requests), allowed);
    assert_eq!([host.requests().len(), upstream.requests().len()], [0, 0]);
}

/// Gives `only.zone.test` the address 127.0.0.1, and knows no other name.
const NAME_SERVER: &str = r#"perl -MIO::Socket::INET -e '
    my $socket = IO::Socket::INET->new(LocalAddr => "127.0.0.1:53", Proto => "udp") or die;
    exit if fork;
    while ($socket->recv(my $query, 512)) {
        my ($id, $name, $type) = unpack "a2 x10 Z* n", $query;
        my $known = $name eq "\4only\4zone\4test";
        my $answer = $known && $type == 1 ? pack "n3 N n C4", 0xc00c, 1, 1, 0, 4, 127, 0, 0, 1 : "";
        $socket->send(pack "a2 n5 Z* n2 a*", $id, $known ? 0x8180 : 0x8183, 1, $answer ? 1 : 0, 0, 0, $name, $type, 1, $answer);
    }'"#;

#[test]
fn on_docker_names_are_the_guests_and_none_of_its_libraries_is_loaded() {
    let archive = Archive::new();
    archive.publish(-10);
    let mut project = archive.project("").with_no_proxy();
    let _docker = Daemon::of_machine().host(&mut project);
    // Whoever opened that library would wait for ever.
    let first = format!(
        "{NAME_SERVER}
        cp /etc/resolv.conf /tmp/lent; trap 'cat /tmp/lent >/etc/resolv.conf' EXIT
        printf 'nameserver 127.0.0.1\\nsearch zone.test\\n' >/etc/resolv.conf
        mkfifo /lib/libnss_own.so.2; echo 'hosts: files dns own' >/etc/nsswitch.conf
        touch /tmp/index.html; httpd -h /tmp -p 127.0.0.1:8080"
    );
    let allowed = get_and_connect(&["only.zone.test", "only", "localhost"], 8080);
    let requests = [allowed.clone(), get_and_connect(&["other.zone.test"], 8080)].concat();
    assert_eq!(granted(&project, &first, &requests), allowed);
}

#[test]
fn on_docker_apt_has_its_pin_without_perl() {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1", "");
    archive.publish(-10);
    let mut project = archive.project("step = [{ run = 'rm /usr/bin/perl' }, { packages = ['tool'] }]");
    let _docker = Daemon::of_machine().host(&mut project);
    project.tmpl("lock").ok();
    archive.add("one", "tool", "2", "");
    archive.move_on();
    project.tmpl("build app --locked").ok();
    assert_eq!(project.in_fork("cat /usr/share/tool"), "1\n");
}
