//! `download` steps: the cache, poor lines, proxies, certificates and archives.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::support::apt::sha256;
use crate::support::debs::shell;
use crate::support::http::{Reply, Server};
use crate::support::{Output, Project};

const BODY: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

fn step(url: &str, body: &[u8], more: &str) -> String {
    format!("[[step]]\ndownload = {{ url = '{url}', sha256 = '{}', to = '/opt/tool'{more} }}\n", sha256(body))
}

fn wanting(url: &str) -> Project {
    Project::with_app(&step(url, BODY, ""))
}

#[track_caller]
fn assert_builds(project: &Project) {
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /opt/tool").as_bytes(), BODY);
}

fn ranges(server: &Server) -> Vec<String> {
    server.requests().iter().map(|request| request.header("range").unwrap_or("all").to_owned()).collect()
}

#[test]
fn a_file_is_fetched_once_and_again_only_if_the_cache_is_damaged() {
    let server = Server::start(|_| Reply::ok(BODY));
    let project = wanting(&server.url);
    assert_builds(&project);
    project.tmpl("build app --force").ok();
    assert_eq!(server.requests().len(), 1);

    fs::write(project.home.join("downloads").join(sha256(BODY)), "rot").unwrap();
    project.tmpl("build app --force").ok();
    assert_eq!(project.in_fork("cat /opt/tool").as_bytes(), BODY);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn projects_that_share_a_home_share_a_download() {
    let server = Server::start(|_| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        Reply::ok(BODY)
    });
    let mut projects = [(); 4].map(|()| wanting(&server.url));
    let home = projects[0].home.clone();
    projects.iter_mut().for_each(|project| project.set_env("TMPL_HOME", &home));
    for child in projects.each_ref().map(|project| project.spawn("build app")) {
        Output::from(child.wait_with_output().unwrap()).ok();
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_wrong_checksum_names_both_hashes_and_no_secret() {
    let server = Server::start(|_| Reply::ok("something else"));
    let project = wanting(&format!("{}/tool?token=hush", server.url.replace("//", "//me:hush@")));
    let output = project.tmpl("build app --verbose").exits(1).says("templates/app.toml:");
    output.says(&sha256(BODY)).says(&sha256("something else")).says("hint:").never_says("hush");
    let [request] = &server.requests()[..] else { panic!("a wrong file is not asked for again") };
    assert_eq!(request.target, "/tool?token=hush");
    assert_eq!(request.header("authorization"), Some("Basic bWU6aHVzaA=="));
    assert_eq!(fs::read_dir(project.home.join("downloads")).unwrap().count(), 0);
}

#[test]
fn a_busy_server_is_asked_again_and_a_missing_file_is_not() {
    let asked = AtomicUsize::new(0);
    let server = Server::start(move |request| match (&*request.target, asked.fetch_add(1, SeqCst)) {
        ("/moved", _) => Reply::status(302).header("Location", "/tool"),
        ("/tool", 1) => Reply::status(503),
        ("/tool", 3) => Reply::status(429).header("Retry-After", "0"),
        ("/tool", _) => Reply::ok(BODY),
        _ => Reply::status(404),
    });
    assert_builds(&wanting(&format!("{}/moved", server.url)));
    assert_eq!(server.asked(&["/tool"]), 3);

    let project = wanting(&format!("{}/gone?token=hush", server.url));
    project.tmpl("build app").exits(1).says("/gone: the server answered 404").never_says("hush");
    assert_eq!(server.asked(&["/gone"]), 1);
}

#[test]
fn a_line_that_keeps_breaking_still_gets_there() {
    let server = Server::start(|request| Reply::ranged(request, BODY).cut_at(7));
    assert_builds(&wanting(&server.url));
    assert_eq!(ranges(&server), ["all", "bytes=7-", "bytes=14-", "bytes=21-", "bytes=28-", "bytes=35-"]);
}

#[test]
fn the_next_run_resumes_what_this_one_gave_up() {
    let fixed = Arc::new(AtomicBool::new(false));
    let is_fixed = fixed.clone();
    let server = Server::start(move |request| match request.header("range") {
        None => Reply::ok(BODY).cut_at(10),
        Some(_) if is_fixed.load(SeqCst) => Reply::ranged(request, BODY),
        Some(_) => Reply::status(502).header("Retry-After", "0"),
    });
    let project = wanting(&server.url);
    project.tmpl("build app").exits(1).says("502");
    fixed.store(true, SeqCst);
    assert_builds(&project);
    assert_eq!(ranges(&server).iter().filter(|range| *range == "all").count(), 1);
}

#[test]
fn a_damaged_part_or_a_server_without_ranges_means_starting_over() {
    let (ranged, plain) =
        (Server::start(|request| Reply::ranged(request, BODY)), Server::start(|_| Reply::ok(BODY)));
    for (server, part) in [(&ranged, &b"rot"[..]), (&ranged, &[0; 99]), (&plain, &BODY[..5])] {
        let project = wanting(&server.url);
        fs::create_dir_all(project.home.join("downloads")).unwrap();
        fs::write(project.home.join(format!("downloads/{}.part", sha256(BODY))), part).unwrap();
        assert_builds(&project);
    }
    assert_eq!(ranges(&ranged), ["bytes=3-", "all", "bytes=99-", "all"]);
    assert_eq!(ranges(&plain), ["bytes=5-"]);
}

#[test]
fn the_proxy_variables_are_honoured() {
    let (origin, proxy) = (Server::start(|_| Reply::ok(BODY)), Server::start(|_| Reply::ok(BODY)));
    for (no_proxy, asked) in [("", (0, 1)), ("127.0.0.1", (1, 1))] {
        let mut project = wanting(&origin.url);
        project.use_proxy(&proxy.url, no_proxy);
        assert_builds(&project);
        assert_eq!((origin.requests().len(), proxy.asked(&[&origin.url])), asked);
    }
}

#[test]
fn a_private_ca_is_trusted_once_the_system_trusts_it() {
    let mut project = Project::new();
    let server = Server::start_tls(&project.folder, |_| Reply::ok(BODY));
    let tunnel = Reply::tunnel(&server);
    let proxy = Server::start(move |_| tunnel());
    project.app(&step(&server.url, BODY, ""));
    project.tmpl("build app").exits(1).says("certificate").says("SSL_CERT_FILE");

    project.set_env("SSL_CERT_FILE", project.path("ca.pem"));
    project.use_proxy(&proxy.url, "");
    assert_builds(&project);
    assert_eq!(proxy.requests()[0].method, "CONNECT");
}

#[test]
fn a_host_without_certificates_can_still_use_plain_http() {
    let server = Server::start(|_| Reply::ok(BODY));
    let mut project = wanting(&server.url);
    project.write("certificates/none.pem", "");
    project.set_env("SSL_CERT_FILE", project.path("certificates/none.pem"));
    project.set_env("SSL_CERT_DIR", project.path("certificates"));
    assert_builds(&project);
}

/// A project that unpacks the file `archive`, which `script` makes.
fn unpacking(script: &str, more: &str) -> (Project, Server) {
    let project = Project::new();
    shell(&project.folder, script);
    let archive = fs::read(project.path("archive")).unwrap();
    let served = archive.clone();
    let server = Server::start(move |_| Reply::ok(&*served));
    project.app(&step(&server.url, &archive, &format!(", unpack = true{more}")));
    (project, server)
}

#[test]
fn an_archive_is_unpacked_for_root_without_its_privileges() {
    let (project, _server) = unpacking(
        "mkdir -p tool-1/bin; printf '#!/bin/sh\\necho works\\n' >tool-1/bin/run; chmod 4777 tool-1/bin/run
        ln -s bin/run tool-1/run; tar --owner=1234 -czf archive tool-1",
        ", strip = 1",
    );
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("/opt/tool/run; stat -c '%u %a' /opt/tool/bin/run"), "works\n0 755\n");
}

#[test]
fn a_hostile_archive_fails_the_build_by_name() {
    let (project, _server) =
        unpacking("ln -s /etc out; touch evil; tar -cf archive out evil --transform s,^evil,out/evil,", "");
    project.tmpl("build app").exits(1).says("`out/evil` goes through the link `out` -> `/etc`");
    assert!(project.status("app")["build"].is_null());
}
