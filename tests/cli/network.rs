//! What a guest with the network can reach, and what it cannot.

mod apt;
pub mod lan;
pub mod names;
mod proxy_variables;
mod tls;

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Command;

use crate::support::http::{Reply, Server};
use crate::support::{Output, Project, leftovers, wait_until};
use lan::{HOST, Lan, OUTSIDE, OUTSIDE_LINK_LOCAL};

/// Ways to spell the host's loopback.
const LOOPBACK: [&str; 11] = [
    "127.0.0.1",
    "127.1.2.3",
    "127.1",
    "2130706433",
    "0x7f.0.0.1",
    "0.0.0.0",
    "localhost",
    "app.localhost.",
    "[::1]",
    "[::]",
    "[::ffff:127.0.0.1]",
];

/// Root and an ordinary user, who have no pasta.
fn both() -> [Project; 2] {
    [Project::new(), Project::new().for_ordinary_user()].map(|it| it.on_a_bare_machine().with_no_proxy())
}

fn online(project: &Project, script: &str) -> Output {
    project.command("run app --network -- sh -ec").arg(script).output().unwrap().into()
}

/// Runs a project's command on a host whose files root has first changed with `mounts`, in a namespace of their own.
pub fn after(mounts: &str, command: &Command) -> Output {
    let as_owner = r#"exec setpriv --reuid $(stat -c %u .) --regid $(stat -c %g .) --clear-groups env "$@""#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-ec", &format!("{mounts}; {as_owner}"), "sh"]);
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => unshare.arg(format!("{}={}", name.display(), value.display())),
            None => unshare.env_remove(name),
        };
    }
    unshare.arg(command.get_program()).args(command.get_args());
    unshare.current_dir(command.get_current_dir().unwrap()).output().unwrap().into()
}

fn online_after(mounts: &str, project: &Project, flags: &str, script: &str) -> Output {
    after(mounts, project.command(&format!("run app --network {flags} -- sh -ec")).arg(script))
}

/// The network of the first step of `app`.
fn network_had(project: &Project) -> String {
    let receipt = project.tmpl("show app --json").ok().json();
    receipt["steps"][1]["isolation"]["network"].as_str().unwrap().to_owned()
}

#[test]
fn a_listener_on_the_host_passes_no_check_whatever_is_wrong_with_pasta() {
    let _lan = Lan::enter();
    let server = Server::start(|_| Reply::ok("welcome"));
    let pastas = [
        (None, "pasta is not installed"),
        (Some((0o644, "")), "pasta is not installed"),
        (Some((0o755, "echo 'no tun' >&2; exit 1")), "does not work here (no tun)"),
        (Some((0o755, "")), "does not work here"),
        (Some((0o755, "echo 1; exec /bin/sleep 600")), "it made no interface"),
    ];
    for project in both() {
        for (pasta, cause) in pastas {
            if let Some((mode, script)) = pasta {
                project.write("../bare/pasta", format!("#!/bin/sh\n{script}\n"));
                project.chmod("../bare/pasta", mode);
            }
            project.app("step = [{ run = 'true', network = true }]");
            project.tmpl("build app --force").ok().never_says("warning");
            assert_eq!(network_had(&project), "proxy");
            let run = project.tmpl("run app --network --json -- true").ok();
            assert_eq!(run.json()["isolation"]["network"], "proxy");
            project.tmpl("doctor").ok().says("through tmpl's proxy").says(cause).says("passt");

            project.app(&format!("check = [{{ run = 'wget -qO- {}', network = true }}]", server.url));
            project.tmpl("build app --force").exits(1).never_says("welcome");
        }
        leftovers::assert_none(&project);
    }
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn a_plain_file_named_pasta_does_not_hide_the_program() {
    let _lan = Lan::enter();
    let mut project = Project::with_app("step = [{ run = 'true', network = true }]");
    project.write("first/pasta", "");
    project.prepend_to_path(&project.path("first"));
    project.tmpl("build app").ok();
    assert_eq!(network_had(&project), "pasta");
}

#[test]
fn the_proxy_serves_steps_checks_and_forks_and_leaves_no_trace() {
    let lan = Lan::enter();
    let server = lan.outside(|| Server::start_on(OUTSIDE, |request| Reply::ok(request.method.clone())));
    let url = &server.url;
    for mut project in both() {
        let secure = lan.outside(|| Server::start_tls_on(OUTSIDE, &project.folder, |_| Reply::ok("secure")));
        project.set_env("SSL_CERT_FILE", project.path("ca.pem"));
        project.app(&format!(
            "[[step]]\nrun = 'mkdir -p /etc/apt/apt.conf.d /etc/sudoers.d /etc/profile.d'
            [[step]]\nrun = 'wget -qO /opt/page {url}; env -i sh -c \". /etc/profile.d/*; wget -qO- {url}\"'
            network = true
            [fork]\nstart = 'httpd -h /opt -p 8080'
            [[check]]\nrun = 'wget -qO- {url}'\nnetwork = true"
        ));
        let fingerprint = project.tmpl("fingerprint app").ok().stdout;
        project.tmpl("build app").ok();
        assert_eq!(project.tmpl("fingerprint app").ok().stdout, fingerprint);
        assert_eq!(project.in_fork("cat /opt/page; { env; find /etc; } | grep -i proxy || :"), "GET");
        assert_eq!(
            leftovers::files_with(&project.home.join("local/layers"), "http://127.0.0.1:"),
            [""; 0].map(std::path::PathBuf::from)
        );

        let script = format!(
            r"printf 'POST {url} HTTP/1.1\r\nContent-Length: 0\r\n\r\n' | nc 127.0.0.1 ${{http_proxy##*:}} | tail -n 1
            wget -qO- {}",
            secure.url
        );
        assert_eq!(online(&project, &script).ok().stdout, "POSTsecure");
        // BusyBox's wget ignores `no_proxy`, and must find the guest's own server all the same.
        let own = "echo 127.0.0.1 own.test >>/etc/hosts
            for name in 127.0.0.1 127.0.0.9 localhost own.test; do wget -qO- $name:8080/page; done";
        let own = project.command("run app --network --sudo -- sh -ec").arg(own).output().unwrap();
        assert_eq!(Output::from(own).ok().stdout, "GET".repeat(4));

        let id = project.tmpl("fork app --network").ok().stdout.trim().to_owned();
        let authority = url.strip_prefix("http://").unwrap();
        let tunnel = format!(
            r"printf 'CONNECT {authority} HTTP/1.1\r\n\r\nPUT / HTTP/1.1\r\n\r\n' | nc 127.0.0.1 ${{http_proxy##*:}}"
        );
        let seen = project.command(&format!("exec {id} -- sh -ec")).arg(tunnel).output().unwrap();
        assert!(Output::from(seen).ok().stdout.ends_with("\r\n\r\nPUT"));
        let log = leftovers::machines(&project).iter().map(|it| it.join("proxy.log")).find(|it| it.exists());
        let is_served = || {
            let mut open = fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .filter_map(|it| fs::read_dir(it.path().join("fd")).ok())
                .flatten()
                .flatten();
            let log = log.as_ref().unwrap().to_str().unwrap();
            open.any(|fd| fs::read_link(fd.path()).is_ok_and(|file| file.to_string_lossy().starts_with(log)))
        };
        assert!(is_served());
        project.tmpl(&format!("rm {id}")).ok();
        wait_until("the proxy ends with its fork", || !is_served());
        leftovers::assert_none(&project);
    }
}

#[test]
fn what_the_proxy_cannot_carry_is_refused_with_the_next_move() {
    let lan = Lan::enter();
    let server = lan.outside(|| Server::start_on(OUTSIDE, |_| Reply::ok("")));
    let [project, _] = both();
    project.app("");
    project.tmpl("build app").ok();
    let raw = format!("nc {OUTSIDE} {}", server.port());
    for script in [&raw, &format!("http_proxy= wget {}", server.url)] {
        online(&project, script).exits(1).says("pasta is not installed").says("install passt");
    }
    project.app(&format!("step = [{{ run = '{raw}', network = true }}]"));
    project.tmpl("build app").exits(1).says("templates/app.toml:2").says("install passt");
    project.app("step = [{ run = 'false', network = true }]");
    project.tmpl("build app").exits(1).never_says("passt");
    assert_eq!(server.requests().len(), 0);
}

#[test]
fn the_proxy_reaches_no_address_of_the_host() {
    let lan = Lan::enter();
    let server = Server::start_on("[::]", |_| Reply::ok("host"));
    let near = lan.outside(|| Server::start_on(OUTSIDE_LINK_LOCAL, |_| Reply::ok("near")));
    let port = server.port();
    let back = format!("http://{}:{port}/", HOST[0]);
    let bounce =
        lan.outside(|| Server::start_on(OUTSIDE, move |_| Reply::status(302).header("Location", &back)));
    let project = Project::with_app("").with_no_proxy().on_a_bare_machine();
    project.tmpl("build app").ok();

    let own = LOOPBACK.iter().map(|host| (format!("{host}:{port}"), 424));
    let others = HOST.iter().chain(&["[::ffff:198.51.100.2]", "loop.test", "mixed.test"]);
    let others =
        others.map(|host| format!("{host}:{port}")).chain([format!("{OUTSIDE_LINK_LOCAL}:{}", near.port())]);
    let (mut script, mut expected) = (String::new(), String::new());
    for (to, status) in own.chain(others.map(|to| (to, 403))) {
        // A GET that cannot be passed on has no answer, as with no proxy.
        for (request, status) in
            [(format!("GET http://{to}/"), String::new()), (format!("CONNECT {to}"), format!(" {status}"))]
        {
            script += &format!(
                r"echo '{request}' $(printf '%s HTTP/1.0\r\n\r\n' '{request}' | nc 127.0.0.1 ${{http_proxy##*:}} | head -n 1 | cut -d ' ' -f 2);"
            );
            expected += &format!("{request}{status}\n");
        }
    }
    project.write("hosts", format!("127.0.0.1 loop.test\n{OUTSIDE} mixed.test\n::1 mixed.test\n"));
    assert_eq!(online_after("mount --bind hosts /etc/hosts", &project, "", &script).ok().stdout, expected);
    online(&project, &format!("wget {}", bounce.url)).exits(1).says("the host's own address");
    assert_eq!([server.requests().len(), near.requests().len(), bounce.requests().len()], [0, 0, 1]);
}

#[test]
fn the_proxy_goes_through_the_hosts_own_and_keeps_its_password() {
    let lan = Lan::enter();
    let direct = lan.outside(|| Server::start_on(OUTSIDE, |_| Reply::ok("direct")));
    let upstream = Server::start(|request| Reply::ok(format!("{} ", request.target)));
    let mut project = Project::with_app("").on_a_bare_machine();
    project.use_proxy(&upstream.url.replace("//", "//me:word@"), OUTSIDE);
    project.tmpl("build app").ok();
    let script = format!("wget -qO- 'http://far.test/a?b'; wget -qO- {}; env | grep word || :", direct.url);
    for passed in ["", "-e http_proxy -e no_proxy"] {
        let run = project.command(&format!("run app --network {passed} -- sh -ec")).arg(&script).output();
        assert_eq!(Output::from(run.unwrap()).ok().stdout, "http://far.test/a?b direct");
    }
    assert_eq!(upstream.requests()[0].header("proxy-authorization"), Some("Basic bWU6d29yZA=="));

    // That proxy would reach the host's loopback for whoever asked.
    for host in ["127.0.0.1", "2130706433", "localhost", HOST[0]] {
        online(&project, &format!("wget http://{host}:{}", upstream.port())).exits(1);
    }
    assert_eq!(upstream.requests().len(), 2);
}

#[test]
fn with_pasta_nothing_leads_to_the_hosts_loopback() {
    let lan = Lan::enter();
    let outside = lan.outside(|| Server::start_on(OUTSIDE, |_| Reply::ok("outside")));
    let (stream, datagrams) =
        (TcpListener::bind("[::]:7001").unwrap(), UdpSocket::bind("[::]:7001").unwrap());
    let unix = UnixListener::bind_addr(&SocketAddr::from_abstract_name("host").unwrap()).unwrap();
    let knock = r#"
        #include <net/if.h>
        #include <netdb.h>
        #include <string.h>
        #include <sys/un.h>
        int main(int count, char **hosts) {
            struct sockaddr_un name = {AF_UNIX, "\0host"};
            connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, 7);
            struct if_nameindex *cards = if_nameindex();
            for (struct addrinfo *found; --count;) {
                if (getaddrinfo(hosts[count], "7001", 0, &found)) return 1;
                for (; found && found->ai_socktype != SOCK_RAW; found = found->ai_next)
                    for (struct if_nameindex *card = cards; card->if_name; card++) {
                        int it = socket(found->ai_family, found->ai_socktype | SOCK_NONBLOCK, 0);
                        if (setsockopt(it, SOL_SOCKET, SO_BINDTODEVICE, card->if_name, strlen(card->if_name))) return 2;
                        connect(it, found->ai_addr, found->ai_addrlen);
                        send(it, "x", 1, MSG_NOSIGNAL);
                    }
            }
        }"#;
    // With a resolver on the loopback, pasta has an address that stands for it. It passes frames on in order,
    // so the last answer shows that it has dealt with them all.
    let script = format!(
        "/opt/knock 127.0.0.1 127.0.0.53 0.0.0.0 ::1 :: ::ffff:127.0.0.1 169.254.1.1 {OUTSIDE} 2001:db8::7; wget -qO- {}",
        outside.url
    );
    let mounts = "mount --bind resolv.conf /etc/resolv.conf; mount -t tmpfs none /dev/net; mknod -m 666 /dev/net/tun c 10 200";
    for project in [Project::new(), Project::new().for_ordinary_user()].map(Project::with_no_proxy) {
        project.app("");
        project.tmpl("build app").ok();
        project.compile("knock", knock);
        project.write("resolv.conf", "nameserver 127.0.0.53\n");
        let seen = online_after(mounts, &project, "--json --mount knock:/opt/knock", &script).ok().json();
        assert_eq!([&seen["stdout"], &seen["isolation"]["network"]], ["outside", "pasta"]);
    }
    stream
        .set_nonblocking(true)
        .and(datagrams.set_nonblocking(true))
        .and(unix.set_nonblocking(true))
        .unwrap();
    assert_eq!(
        [stream.accept().is_ok(), datagrams.recv(&mut [0]).is_ok(), unix.accept().is_ok()],
        [false; 3]
    );
}
