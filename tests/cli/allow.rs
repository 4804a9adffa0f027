//! `--allow`: a fork reaches only the hosts that its user names. Every server is in a network of the test's own.

mod company;
mod detached;
mod names;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use serde_json::{Value, json};

use crate::network::lan::{HOST, Lan, OUTSIDE, OUTSIDE_LINK_LOCAL};
use crate::support::docker::Daemon;
use crate::support::http::{Reply, Server};
use crate::support::{Output, Project, leftovers, wait_for_line};

fn built(toml: &str) -> Project {
    let project = Project::with_app(toml).with_no_proxy();
    project.tmpl("build app").ok();
    project
}

fn shell(project: &Project, words: &str, script: &str) -> Output {
    project.command(&format!("{words} -- sh -c")).arg(script).output().unwrap().into()
}

fn site(lan: &Lan, text: &'static str) -> Server {
    lan.outside(|| Server::start_on(OUTSIDE, move |_| Reply::ok(text)))
}

/// The refusals of a report, as `HOST:PORT`.
fn refused(report: &Value) -> Vec<String> {
    let all = report["refused"].as_array().unwrap_or_else(|| panic!("{report}"));
    all.iter().map(|it| format!("{}:{}", it["host"].as_str().unwrap(), it["port"])).collect()
}

/// What every backend must do, for `run` and for a fork that lasts.
fn holds_on(project: &Project, flags: &str) {
    let lan = Lan::enter();
    let (open, closed) = (site(&lan, "open\n"), site(&lan, "closed\n"));
    let allow = format!("{OUTSIDE}:{}", open.port());
    // The fork that proves the build has no network.
    let start = "[ ! -d /run/tmpl-host ] || wget -qO /tmp/started";
    project.app(&format!("[fork]\nstart = '''{start} {}'''", open.url));
    project.tmpl("build app").ok();
    let script = format!(
        "cat /tmp/started; wget -qO- {}; wget -qO- {}; wget -qO- http://other.test/; wget -qO- http://other.test/",
        open.url, closed.url
    );
    let judge = |output: Output| {
        let output = output.exits(1);
        let report = output.json();
        assert_eq!(report["stdout"], "open\nopen\n", "{output}");
        assert_eq!(refused(&report), [format!("{OUTSIDE}:{}", closed.port()), "other.test:80".into()]);
        assert_eq!(
            (&report["isolation"]["network"], &report["allow"]),
            (&json!("allowlist"), &json!([allow]))
        );
        assert_eq!(output.stderr.matches("the fork was refused other.test:80: it is not allowed").count(), 1);
        output.says("403 tmpl refused other.test:80");
    };
    judge(shell(project, &format!("run app --json --allow {allow} {flags}"), &script));

    let fork = project.tmpl(&format!("fork app --json --allow {allow} {flags}")).ok().json();
    let id = fork["id"].as_str().unwrap();
    judge(shell(project, &format!("exec {id} --json"), &script));
    project.tmpl(&format!("rm {id}")).ok();
    detached::assert_gone(&fork);
    assert_eq!(closed.requests().len(), 0);
}

#[test]
fn a_fork_reaches_only_what_is_allowed_on_local() {
    holds_on(&Project::new().with_no_proxy(), "--sudo");
    let project = Project::new().for_ordinary_user().with_no_proxy();
    holds_on(&project, "--read-only");
    leftovers::assert_none(&project);
}

#[test]
fn a_fork_reaches_only_what_is_allowed_on_docker() {
    let mut project = Project::new().with_no_proxy();
    let _tenant = Daemon::of_machine().host(&mut project);
    holds_on(&project, "--sudo");
    holds_on(&project, "--read-only");
}

#[test]
fn a_fork_reaches_only_what_is_allowed_on_qemu() {
    let project = crate::qemu::tiny::project().with_no_proxy();
    holds_on(&project, "--sudo");
    crate::qemu::tiny::assert_tidy(&project);
}

#[test]
fn no_rule_opens_the_host_itself_or_anything_but_tcp() {
    let (lan, project) = (Lan::enter(), built(""));
    let own = Server::start_on("0.0.0.0", |_| Reply::ok("own"));
    let near = lan.outside(|| Server::start_on(OUTSIDE_LINK_LOCAL, |_| Reply::ok("near")));
    let datagrams = lan.outside(|| [53, 5353].map(|port| UdpSocket::bind((OUTSIDE, port)).unwrap()));
    let (outside, port) = (site(&lan, "outside"), own.port());
    let script = format!(
        "wget -qO- http://{}:{port}/; wget -qO- {}
        for host in 127.0.0.1 localhost 0x7f.1; do http_proxy={2} wget -qO- http://$host:{port}/; done
        nslookup -type=a secret.test {OUTSIDE} >/dev/null; timeout 1 nslookup -type=a secret.test {OUTSIDE}:5353 >/dev/null
        wget -qO- {2}",
        HOST[0], near.url, outside.url
    );
    let report = shell(&project, "run app --json --sudo --allow *", &script).ok().json();
    assert_eq!(report["stdout"], "outside");
    let expected = [
        format!("{}:{port}", HOST[0]),
        format!("{OUTSIDE_LINK_LOCAL}:{}", near.port()),
        format!("127.0.0.1:{port}"),
        format!("localhost:{port}"),
        format!("{OUTSIDE}:5353"),
    ];
    assert_eq!(refused(&report), expected);
    assert_eq!((own.requests().len(), near.requests().len()), (0, 0));
    for socket in datagrams {
        socket.set_nonblocking(true).unwrap();
        assert!(socket.recv(&mut [0; 512]).is_err());
    }
}

#[test]
fn a_server_that_speaks_first_is_heard_and_many_connections_take_turns() {
    let (lan, project) = (Lan::enter(), built(""));
    let listener = lan.outside(|| TcpListener::bind((OUTSIDE, 2525)).unwrap());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        client.write_all(b"greeting\n").unwrap();
        let line = BufReader::new(&client).lines().next().unwrap().unwrap();
        writeln!(client, "heard {line}").unwrap();
    });
    let site = site(&lan, "x");
    let script = format!(
        "nc {OUTSIDE} 2525 -e sh -c 'read -r first; echo $first; read -r next; echo $next >/tmp/heard'; cat /tmp/heard
        for n in $(seq 120); do wget -qO- {} & done | wc -c",
        site.url
    );
    assert_eq!(
        shell(&project, &format!("run app --allow {OUTSIDE}"), &script).ok().stdout,
        "heard greeting\n120\n"
    );
}

#[test]
fn a_port_is_published_beside_it() {
    let (lan, project) = (Lan::enter(), built(""));
    let site = site(&lan, "fetched");
    let script = format!("wget -qO /tmp/page {}; httpd -h /tmp; echo up; sleep 600", site.url);
    let mut run = project
        .command(&format!("run app --allow {OUTSIDE} -p 8080:80 -- sh -c"))
        .arg(script)
        .spawn()
        .unwrap();
    wait_for_line(run.stdout.as_mut().unwrap(), "up");
    let mut stream = TcpStream::connect("127.0.0.1:8080").unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let answer = std::io::read_to_string(stream);
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(answer.unwrap().ends_with("fetched"));
}

#[test]
fn what_cannot_be_held_is_refused_in_words() {
    let _lan = Lan::enter();
    let project = built("[[check]]\nname = 'online'\nrun = 'true'\nnetwork = true");
    for (flags, words) in [
        ("--allow a.test --network", "cannot be used with"),
        ("--apt-mirror --network", "cannot be used with"),
        ("--allow https://a.test", "write HOST or HOST:PORT"),
        ("--allow localhost", "no fork may reach the host's loopback"),
        ("--apt-mirror", "pins no apt archive"),
        ("--allow a.test --backend boat", "boat has no `--allow`"),
    ] {
        project.tmpl(&format!("run app {flags} -- true")).exits(2).says(words);
    }
    let id = project.tmpl("fork app --allow a.test").ok().stdout;
    project.tmpl(&format!("check --fork {id}")).exits(1).says("it needs the network");
    project.tmpl("rm --all").ok();
}

#[test]
fn a_failed_state_has_the_allowed_hosts_in_place_of_its_steps_network() {
    let (lan, project) =
        (Lan::enter(), Project::with_app("step = [{ run = 'false', network = true }]").with_no_proxy());
    project.tmpl("build app --keep-failed").exits(1);
    let (open, closed) = (site(&lan, "open"), site(&lan, "closed"));
    let script = format!("wget -qO- {}; wget -qO- {}", open.url, closed.url);
    let output = shell(&project, &format!("run app --failed --allow {OUTSIDE}:{}", open.port()), &script);
    assert_eq!(output.exits(1).says("it is not allowed").stdout, "open");
}
