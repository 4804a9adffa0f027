//! `[mirrors]` in `tmpl.toml`.

use crate::support::Project;
use crate::support::apt::sha256;
use crate::support::http::{Reply, Server};

#[test]
fn a_mirror_takes_the_place_of_a_host_and_changes_no_fingerprint() {
    let origin = Server::start(|_| Reply::ok("tool"));
    let mirror =
        Server::start(|request| Reply::ok(if request.target == "/good/v1/t" { "tool" } else { "?" }));
    let project = Project::with_app(&format!(
        "[[step]]\ndownload = {{ url = '{}/files/v1/t', sha256 = '{}', to = '/opt/t' }}",
        origin.url,
        sha256(b"tool")
    ));
    let fingerprint = project.tmpl("fingerprint app").ok().stdout;

    let table = format!("[mirrors]\n'{}/files/' = '{}/bad'\n", origin.url, mirror.url);
    project.write("tmpl.toml", project.read("tmpl.toml") + &table);
    project.tmpl("build app").exits(1).says(&format!("the checksum of {}/bad/v1/t is wrong", mirror.url));

    project.replace("tmpl.toml", "/bad", "/good");
    project.tmpl("build app").ok();
    assert_eq!(project.in_fork("cat /opt/t"), "tool");
    assert_eq!(project.tmpl("fingerprint app").ok().stdout, fingerprint);
    assert_eq!(origin.requests().len(), 0);
}

#[test]
fn a_mirror_that_is_no_address_is_refused_with_its_line() {
    let project = Project::with_app("");
    project.write("tmpl.toml", "[mirrors]\n'https://a.example' = 'mirror.example'\n");
    project.tmpl("status").exits(2).says("tmpl.toml:2").says("not the start of an http or https address");
}
