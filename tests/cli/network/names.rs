//! Names resolve in a guest wherever they do on its host. The name server is the real dnsmasq.

use std::process::{Child, Command, Stdio};

use super::lan::{HOST, Lan, OUTSIDE};
use super::online_after;
use crate::support::http::{Reply, Server};
use crate::support::{Project, wait_for_line};

pub const OWN_RESOLV_CONF: &str = "mount --bind resolv.conf /etc/resolv.conf";

/// Knows `www.corp.test`, which is the other machine.
pub struct NameServer(Child);

impl NameServer {
    pub fn start(address: &str) -> Self {
        let mut dnsmasq = Command::new("/usr/sbin/dnsmasq");
        dnsmasq.args(
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces --local=/test/"
                .split(' '),
        );
        dnsmasq
            .args([format!("--listen-address={address}"), format!("--host-record=www.corp.test,{OUTSIDE}")]);
        let mut server =
            Self(dnsmasq.stderr(Stdio::piped()).spawn().expect("scripts/setup installs dnsmasq"));
        wait_for_line(server.0.stderr.as_mut().unwrap(), "started");
        server
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn names_resolve_wherever_the_hosts_name_server_is() {
    let lan = Lan::enter();
    let web = lan.outside(|| Server::start_on(OUTSIDE, |_| Reply::ok("found")));
    let mounts =
        format!("{OWN_RESOLV_CONF}; mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200");
    let projects = [
        (Project::new(), "pasta"),
        (Project::new().for_ordinary_user(), "pasta"),
        (Project::new().on_a_bare_machine(), "proxy"),
    ];
    let projects = projects.map(|(project, network)| {
        project.app("");
        project.tmpl("build app").ok();
        (project.with_no_proxy(), network)
    });
    let mut wrong = Vec::new();
    for (address, servers) in [
        ("127.0.0.53", "nameserver 127.0.0.53"),
        ("127.0.0.53", "nameserver 127.0.0.53 # the stub"),
        ("127.0.0.53", "nameserver\t127.0.0.53 "),
        ("127.0.0.53", "nameserver 127.0.0.53\noptions use-vc"),
        ("127.0.0.53", "# café\nnameserver 127.0.0.53"),
        ("127.0.0.1", "# none is listed"),
        ("127.0.0.1", "nameserver ::1\nnameserver 127.0.0.1"),
        ("::1", "nameserver ::1"),
        ("2001:db8::2", "nameserver 2001:db8::2"),
        (HOST[0], "nameserver 198.51.100.2"),
        (HOST[1], "nameserver 198.51.100.3"),
        (OUTSIDE, "nameserver 198.51.100.7 ; the office\nnameserver 127.0.0.1"),
    ] {
        let start = || NameServer::start(address);
        let _server = if address == OUTSIDE { lan.outside(start) } else { start() };
        for (project, network) in &projects {
            let latin_1 =
                format!("search corp.test\n{servers}\n").chars().map(|c| c as u8).collect::<Vec<_>>();
            project.write("resolv.conf", latin_1);
            let script = format!("wget -qO- http://www:{}", web.port());
            let seen = online_after(&mounts, project, "--json", &script).with_any_code().json();
            if seen["exit_code"] != 0
                || [&seen["stdout"], &seen["isolation"]["network"]] != ["found", network]
            {
                wrong.push(format!("{servers:?} with {network}: {}", seen["stderr"]));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}
