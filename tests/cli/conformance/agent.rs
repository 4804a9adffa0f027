//! The agent needs nothing from the guest, and leaves nothing in it.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::TcpStream;

use rustix::process::Signal;

use super::fork::{Fork, Running};
use super::{Feature, Subject};
use crate::support::debs::shell;
use crate::support::{signal, wait_for_line, wait_until};

pub fn the_agent_needs_no_shell_and_is_in_no_build(project: &mut Subject) {
    project.app("step = [{ run = 'touch /opt/made' }]");
    project.tmpl("build app").ok();
    let fork = Fork::start(project, "app --sudo");
    if project.has(Feature::OwnBase) {
        a_build_has_only_its_base_and_its_steps(&fork);
        if project.has(Feature::Images) {
            an_image_of_one_file_is_forked(&fork);
        }
        a_guest_needs_no_shell(&fork);
    } else {
        // Such a base cannot be listed, but the agent is a program, and so is large and executable.
        let find =
            "find /etc /home /opt /root /usr /var -xdev -ipath '*tmpl*' -type f -perm -100 -size +100k";
        assert_eq!(project.tmpl(&format!("exec {} -- {find}", fork.id)).ok().stdout, "");
    }
}

fn an_image_of_one_file_is_forked(fork: &Fork) {
    fork.project.write("images/lone.toml", "rootfs = 'images/lone.tar'");
    shell(&fork.project.folder, "tar -chf images/lone.tar --owner 0 --group 0 -C /bin busybox");
    let run = "run --image lone --mount images:/work -- /busybox cat lone.toml";
    assert_eq!(fork.project.tmpl(run).ok().stdout, "rootfs = 'images/lone.tar'");
    // A template has scripts of tmpl's, even if it has none of its own.
    fork.project.write("templates/on-lone.toml", "from = 'lone'");
    fork.project.tmpl("build on-lone").exits(1).says("/bin/sh");
}

fn a_guest_needs_no_shell(fork: &Fork) {
    // That leaves BusyBox under its own name, and no users.
    fork.guest("rm /etc/passwd /etc/group $(find /bin /usr/bin -type l)");
    fork.prints(&[
        ("tmpl exec $ID -- busybox ls /bin", "busybox\n"),
        ("echo in | tmpl exec $ID -- busybox cat", "in\n"),
        ("tmpl exec $ID -e GIVEN=yes -- busybox env | grep GIVEN", "GIVEN=yes\n"),
        ("tmpl exec $ID -u 12:34 -w /bin -- busybox id", "uid=12 gid=34 groups=34\n"),
        ("tmpl exec $ID -- sh 2>/dev/null || echo $?", "127\n"),
        ("tmpl exec $ID --timeout 100ms -- busybox sleep 600 2>/dev/null || echo $?", "124\n"),
        ("mkdir -p in/sub; echo text >in/sub/file; tmpl cp in $ID:/; tmpl cp $ID:/in out; cat out/sub/file", "text\n"),
        ("tmpl cp $ID:/in/sub - | tmpl cp - $ID:/; tmpl exec $ID -- busybox cat /sub/file", "text\n"),
    ]);

    let serve = "exec tmpl exec $ID -p 0:8080 -- busybox nc -ll -p 8080 -e /bin/busybox echo hello";
    let mut server = Running::start(&mut fork.shell(serve));
    let line = wait_for_line(server.stderr.as_mut().unwrap(), "port 8080: http://127.0.0.1:");
    let address = line.strip_prefix("port 8080: http://").unwrap().trim_end_matches('/');
    wait_until("the guest answers", || {
        let mut answer = String::new();
        TcpStream::connect(address).unwrap().read_to_string(&mut answer).is_ok() && answer == "hello\n"
    });
    signal(&server, Signal::TERM);
    server.output().exits(143);
}

/// What a build has besides its base and its steps' files: mount points, Podman's own, and what lets an image run without tmpl.
const ADDED: &str = "dev proc run run/lock sys tmp etc/hostname etc/hosts etc/resolv.conf \
    etc/mtab run/.containerenv \
    etc/tmpl etc/tmpl/boot etc/tmpl/defaults etc/tmpl/enter etc/tmpl/env etc/tmpl/fork";

fn a_build_has_only_its_base_and_its_steps(fork: &Fork) {
    let project = fork.project;
    let names = if project.has(Feature::Images) {
        project.tmpl("export app -o app.tar").ok();
        let layers = "mkdir layout; tar -xf app.tar -C layout
            for blob in layout/blobs/sha256/*; do if gzip -t $blob 2>/dev/null; then tar -tzf $blob; fi; done";
        shell(&project.folder, layers)
    } else {
        project.tmpl("export app -o app.tar").exits(2);
        fork.guest("find / -xdev -mindepth 1 ! -name lost+found")
    };
    let base = shell(&project.folder, "tar -tf images/busybox.tar");
    let mut added: BTreeSet<_> = names.lines().map(|name| name.trim_matches('/')).collect();
    for known in base.lines().chain(ADDED.split_whitespace()) {
        added.remove(known.trim_matches('/'));
    }
    added.retain(|name| !name.ends_with(".wh..wh..opq"));
    assert_eq!(added, ["opt/made"].into());
}
