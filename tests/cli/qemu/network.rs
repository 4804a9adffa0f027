//! What a guest with the network can reach of its host.

use std::process::Command;

use super::bases::{make_image, serve_image};
use super::tiny;
use crate::support::Output;
use crate::support::apt::Archive;
use crate::support::debs::shell;

/// As root, who also routes the loopback's own addresses to the gateway.
const PROBES: &str = r#"
    set -e
    ask() {
        timeout 60 wget -qO- "http://$2:8080/ask-$1" | wc -c
        nslookup -type=a "ask-$1.test" "$2:8080" >/dev/null || :
    }
    test "$(ask outside 192.0.2.1)" = 3000000
    nslookup -type=a ask-resolver.test || :
    wget -qO- http://10.0.2.2:8080/ask-gateway 2>/tmp/said >/dev/null || :
    nslookup -type=a ask-gateway-dns.test 10.0.2.2 || :
    ask gateway 10.0.2.2; ask alias 10.0.2.3; ask broadcast 255.255.255.255
    ip -6 address add fec0::15/64 dev eth0 && ip -6 route add default dev eth0
    timeout 1 wget -qO- 'http://[fec0::2]:8080/ask-six' || :
    ip address flush dev lo
    echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
    ask routed 127.0.0.1
    grep 'Connection refused' /tmp/said
"#;

const HOST: &str = r#"
    PATH=$PATH:/usr/sbin
    ip link set lo up
    ip address add 192.0.2.1/32 dev lo
    echo 'nameserver 127.0.0.53' >resolv.conf
    mount --bind resolv.conf /etc/resolv.conf
    exec python3 -c "$@""#;

#[test]
fn a_guest_reaches_the_outside_and_the_resolver_and_nothing_else_on_the_hosts_loopback() {
    let project = tiny::project();
    project.write("probes.sh", PROBES);
    project.app("step = [{ script = 'probes.sh', network = true }, { run = 'cp $TMPL_SRC/probes.sh /opt' }]");
    let both = "\"$0\" build app && \"$0\" run app --network --sudo -- sh /opt/probes.sh";
    let tmpl = project.command("");
    let mut host = Command::new("unshare");
    host.args(["--map-root-user", "--net", "--mount", "sh", "-ec", HOST, "host", include_str!("host.py")]);
    host.args(["sh", "-c", both]).arg(tmpl.get_program()).current_dir(&project.folder);
    host.envs(tmpl.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = Output::from(host.output().unwrap()).ok();
    let heard: Vec<_> = output.stdout.lines().filter_map(|line| line.strip_prefix("heard ")).collect();
    assert_eq!(heard, ["tcp outside", "udp outside", "udp resolver"], "{output}");
}

#[test]
fn a_step_reaches_the_apt_proxy() {
    let (archive, mut project) = (Archive::new(), tiny::project());
    archive.publish(-10);
    let pinned = archive.project("");
    project.env.extend(pinned.env.clone());
    shell(
        &project.folder,
        "mkdir -p root/etc/apt/apt.conf.d; echo VERSION_CODENAME=one >root/etc/os-release",
    );
    // BusyBox's shell prefers its own `find`, which lacks `-delete`. There is nothing to delete.
    project.write(
        "root/bin/sh",
        "#!/bin/ash\n[ \"$1\" = -c ] || exec ash \"$@\"\nshift; text=$1; shift; exec ash -c \"find() { :; }; $text\" \"$@\"\n",
    );
    project.chmod("root/bin/sh", 0o755);
    make_image(&project);
    let apt = pinned.read("images/acme.toml").replace("[bootstrap]", "disk = '128MiB'\n[apt]");
    let _server = serve_image(&project, "busybox", "whole.qcow2", &apt);
    project.app(
        r#"[[step]]
        network = true
        run = '''
        export http_proxy=$(sed -n 's/^Acquire::http::Proxy "\(.*\)";/\1/p' /etc/apt/apt.conf.d/zz-tmpl)
        wget -qO- "$(sed -n 's/^URIs: //p' /etc/apt/sources.list.d/tmpl.sources | head -n 1)/dists/one/InRelease" | grep Suite
        false'''"#,
    );
    project.tmpl("build app").exits(1).says("│ Suite: one");
}
