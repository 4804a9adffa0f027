//! `--host-certificates` and `--apt-mirror`.

use super::{refused, shell, site};
use crate::network::lan::{Lan, OUTSIDE};
use crate::support::apt::Archive;
use crate::support::http::{Reply, Server};
use crate::support::{Project, busybox};

#[test]
fn the_hosts_certificates_reach_start_and_later_commands_and_no_other_fork() {
    let lan = Lan::enter();
    let mut project = Project::new().with_no_proxy();
    project.write("images/busybox.tar", &*busybox::WITH_CURL);
    let secure = lan.outside(|| Server::start_tls_on(OUTSIDE, &project.folder, |_| Reply::ok("trusted ")));
    let get = format!("/usr/bin/curl -fsS {}", secure.url);
    project.app(&format!(
        "[[step]]\nnetwork = false\n\
         run = 'mkdir -p /etc/ssl/certs /etc/sudoers.d /etc/profile.d; touch /etc/ssl/certs/ca-certificates.crt'\n\
         [fork]\nuser = 'box'\nstart = '{get} >/tmp/started || :'"
    ));
    project.tmpl("build app").ok();
    project.set_env("SSL_CERT_FILE", project.path("ca.pem"));

    let flags = format!("--allow {OUTSIDE} --host-certificates");
    let id = project.tmpl(&format!("fork app {flags}")).ok().stdout;
    let script = format!(
        "set -e; cat /tmp/started; {get}; env -i {get}
        env -i sh -c '. /etc/profile.d/*.sh; test -s \"$PIP_CERT\"'; test -s /etc/sudoers.d/tmpl-fork"
    );
    assert_eq!(shell(&project, &format!("exec {id}"), &script).ok().stdout, "trusted trusted trusted ");
    project.tmpl("rm --all").ok();
    assert_eq!(shell(&project, &format!("run app --read-only {flags}"), &get).ok().stdout, "trusted ");
    shell(&project, &format!("run app --allow {OUTSIDE}"), &get).fails().says("certificate");

    project.write("certs/ca-certificates.crt", "mine");
    shell(&project, &format!("run app --mount certs:/etc/ssl/certs:rw {flags}"), &get).ok();
    assert_eq!(project.read("certs/ca-certificates.crt"), "mine");
}

#[test]
fn apt_gets_the_pinned_archive_from_the_mirror_and_the_fork_nothing_else() {
    let (lan, mut archive) = (Lan::enter(), Archive::new());
    archive.add("one", "early", "1", "");
    archive.add("one", "late", "1", "");
    archive.publish(-10);
    let start = "[ ! -d /run/tmpl-host ] || { apt-get update && apt-get install -y early; }";
    let mut project =
        archive.project(&format!("check = [{{ run = 'true' }}]\n[fork]\nstart = '{start}'")).with_no_proxy();
    project.tmpl("build app").ok();
    project.set_env("TMPL_APT_SNAPSHOT", "off");
    let outside = site(&lan, "outside");

    let id = project.tmpl("fork app --sudo --apt-mirror").ok().stdout;
    project.tmpl(&format!("check --fork {id}")).ok();
    let script = format!(
        "set -e; env -i PATH=$PATH apt-get install -y late >&2; dpkg-query -W early late
        export http_proxy=http://198.18.0.2:3142; ! wget -qO- {}; ! wget -qO- {}/other",
        outside.url, archive.server.url
    );
    let output = shell(&project, &format!("exec --json {id}"), &script).ok();
    assert_eq!(output.json()["stdout"], "early\t1\nlate\t1\n", "{output}");
    let expected = [format!("{OUTSIDE}:{}", outside.port()), format!("127.0.0.1:{}", archive.server.port())];
    assert_eq!(refused(&output.json()), expected);
    project.tmpl("rm --all").ok();

    let script = format!("dpkg-query -W early && wget -qO- {}", outside.url);
    let output = shell(&project, &format!("run app --sudo --apt-mirror --allow {OUTSIDE}"), &script);
    assert_eq!(output.ok().stdout, "early\t1\noutside");
}
