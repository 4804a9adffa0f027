//! Pinned steps, whose connections a relay in the sandbox serves and whose requests this machine decides.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::gateway::git::{commit, serve_git};
use crate::gateway::{LOCK, forget_all, set_step};
use crate::support::Project;
use crate::support::apt::sha256;
use crate::support::boat::{Boat, PUBLIC};
use crate::support::debs::shell;
use crate::support::http::{Reply, Request, Server};
use crate::support::site::Site;

fn project(boat: &Boat, site: &Site, script: &str, keys: &str) -> Project {
    let project = boat.project("");
    site.serve(&project);
    set_step(&project, script, keys);
    project
}

/// Bytes that do not compress.
fn noise(size: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), next).map(|state| (state >> 56) as u8).take(size).collect()
}

fn is_relays(request: &Request) -> bool {
    request.target.starts_with('/')
}

#[test]
fn a_lock_from_boat_serves_this_machine_and_the_reverse() {
    let (boat, site) = (Boat::start(json!({})), Site::start());
    site.file("/tool", "one");
    let script = "get $F/tool >/opt/tool; get -I $F/tool; get -r 1-1 $F/tool >>/opt/tool";
    let there = project(&boat, &site, script, "");
    boat.costs(2, &there, "build").ok().says("step `fetch` recorded https://files.example.org/tool");
    assert_eq!(there.in_fork("cat /opt/tool"), "onen");
    boat.costs(0, &there, "build --locked").ok().says("app: current");
    boat.costs(0, &there.other_runner(), "build --locked").ok().never_says("recorded");

    let here = crate::gateway::project(&site, script);
    here.write(LOCK, there.read(LOCK));
    here.tmpl("build --locked").ok();
    assert_eq!(here.in_fork("cat /opt/tool"), "onen");

    site.file("/more", "two");
    for project in [&here, &there] {
        set_step(project, "get $F/more >/opt/more", "");
    }
    here.tmpl("build").ok();
    there.write(LOCK, here.read(LOCK));
    site.file("/more", "changed");
    let refused = boat.costs(1, &there, "build --locked").exits(1);
    refused.says("https://files.example.org/more has changed since").says("tmpl lock --update app");
    site.file("/more", "two");
    forget_all(&there);
    boat.costs(2, &there, "build --locked").ok();
    assert_eq!(there.in_fork("cat /opt/more"), "two");
    boat.assert_only_builds(2);
}

const WAYS: &str = r#"
    get $F/tool $F:8443/tool http://files.example.org/tool >/tmp/got
    su box -c "env -i curl -fsS $F/tool" >>/tmp/got
    for way in $F http://files.example.org; do get --proxy http://proxy.example.org:3128 $way/tool >>/tmp/got; done
    python3 -c "import urllib.request as it; print(it.urlopen('$F/tool').read().decode())" >>/tmp/got
    test $(cat /tmp/got) = oneoneoneoneoneoneone
    get --parallel --parallel-immediate "$F/together/[1-3]"
    if curl -sS -d data $F/tool || curl -sS https://other.example.org/; then exit 1; fi
    # The sandbox's own outside, which would keep the connection open.
    exec 3<>/dev/tcp/192.0.2.2/8911; echo hello >&3; timeout 20 cat <&3 || test $? != 124
    echo >/dev/udp/192.0.2.2/123
'''
[[step]]
network = false
run = '''
    test -z "$(ip route; ip address | grep 198.18)"
    if timeout 5 getent hosts files.example.org; then exit 1; else test $? = 2; fi"#;

#[test]
fn a_step_has_no_way_out_but_the_gateway_and_the_next_has_none() {
    let (boat, site) = (Boat::start(json!({})), Site::start());
    site.file("/tool", "one");
    let together = std::sync::Arc::new(std::sync::Barrier::new(3));
    for number in 1..=3 {
        let together = together.clone();
        site.page(&format!("/together/{number}"), move |_| {
            together.wait();
            Reply::ok("")
        });
    }
    let keys = "hosts = ['files.example.org']\ntimeout = '2m'";
    let project = project(&boat, &site, WAYS, keys);
    let built = project.tmpl("build").ok().says("refused POST https://files.example.org/tool");
    let built =
        built.says("other.example.org is not in the step's `hosts`").says("refused UDP to 192.0.2.2:123");
    built.says("refused a connection to 192.0.2.2:8911");
    let receipt = project.tmpl("show app --json").ok().json();
    assert_eq!(
        [1, 2].map(|step| receipt["steps"][step]["isolation"]["network"].clone()),
        ["gateway", "none"]
    );
}

#[test]
fn the_sandbox_fetches_large_public_bodies_and_apts_archive_itself() {
    let body = noise(3 << 20);
    let (served, size, sum) = (body.clone(), body.len(), sha256(&body));
    let packages = format!(
        "Package: large\nVersion: 1\nArchitecture: all\nFilename: large\nSize: {size}\nSHA256: {sum}\n"
    );
    let server = Server::start(move |request| match request.target.rsplit('/').next().unwrap() {
        "moved" if is_relays(request) => Reply::status(302).header("Location", "/large"),
        "portal" if is_relays(request) => Reply::ok("please log in"),
        "Packages" => Reply::ok(&*packages),
        "large" | "moved" | "portal" | "signed?token=hush" => Reply::ranged(request, &served),
        _ => Reply::status(404),
    });
    let boat = Boat::start(json!({}));
    let mut project = boat.project("");
    boat.publish(&server, &mut project);
    let check = |name| format!("get '{PUBLIC}/{name}' | sha256sum | grep {}\n", sha256(&body));
    let archive = "A=$(sed -n 's/^URIs: //p' /etc/apt/sources.list.d/tmpl.sources | head -n 1)
        echo deb [trusted=yes] $A ./ >/tmp/own.list; own='-o Dir::Etc::sourcelist=/tmp/own.list -o Dir::Etc::sourceparts=-'
        cd /tmp; apt-get $own update; apt-get $own download large
        if curl -sS -d data $A/upload; then exit 1; fi";
    let part = format!("get -r 1000- {PUBLIC}/large | sha256sum | grep {}\n", sha256(&body[1000..]));
    set_step(&project, &(["large", "moved"].map(check).concat() + &part + archive), "");
    let agent = || boat.calls("/upload-url$").iter().filter(|it| it.to_string().contains(".agent")).count();
    project
        .tmpl("build")
        .ok()
        .never_says("from this machine")
        .says("refused POST http://snapshot.ubuntu.com/");
    let (fetched, agents) = (boat.received(), agent());
    assert!(!project.read(LOCK).contains("snapshot.ubuntu.com"));
    assert_eq!(server.asked(&["/ubuntu/", "/large"]), 1);
    assert_eq!(server.asked(&["snapshot.ubuntu.com"]), 0, "this machine asked the archive");

    set_step(&project, &["portal", "signed?token=hush"].map(check).concat(), "");
    let built = project.tmpl("build").ok().says("/portal from this machine: the sandbox got other bytes");
    built.says("/signed?token=").says("from this machine: it needs credentials");
    assert!(!server.requests().iter().any(|it| is_relays(it) && it.target.contains("hush")));
    // Both builds have uploaded the agent alike.
    assert_eq!(agent(), 2 * agents);
    assert!(boat.received() - 2 * fetched > 5 << 20, "{fetched} and then {}", boat.received());
}

const CERTIFICATES: &str =
    "new='openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    $new -subj /CN=ca -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem
    $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=DNS:downloads.test -addext basicConstraints=CA:FALSE";

#[test]
fn the_sandbox_fetches_only_from_a_server_that_it_can_verify() {
    let boat = Boat::start(json!({}));
    let mut project = boat.project("");
    shell(&project.folder, CERTIFICATES);
    let server = Server::start_tls_as("127.0.0.1", &project.folder, |_| Reply::ok(vec![0; 1 << 20]));
    let tunnel = Reply::tunnel(&server);
    let proxy = Server::start(move |_| tunnel());
    boat.turn(json!({ "internet": server.port() }));
    project.use_proxy(&proxy.url, "127.0.0.1");
    project.set_env("TMPL_CA_BUNDLE", project.path("ca.pem"));
    let get =
        |name| format!("{{ run = 'curl -fsS https://downloads.test:8912/{name} | wc -c | grep 1048576' }}");
    let trust = "{ run = 'install -D $TMPL_SRC/ca.pem /usr/lib/ssl/cert.pem' }";
    project.app(&format!("step = [{}, {trust}, {}]", get("before"), get("after")));
    let built = project.tmpl("build").ok().says("/before from this machine: the sandbox cannot fetch it");
    built.says("CERTIFICATE_VERIFY_FAILED").never_says("/after from this machine");
    assert_eq!(["/before", "/after"].map(|name| server.asked(&[name])), [1, 2]);
}

#[test]
fn no_request_is_in_boats_history_and_no_certificate_in_the_snapshot() {
    const TOKEN: &str = "tok-51c7e0";
    let (boat, site) = (Boat::start(json!({})), Site::start());
    site.page("/tool", |request| {
        if request.header("x-token") == Some(TOKEN) { Reply::ok("b0dy-of-tool") } else { Reply::status(403) }
    });
    let script = r#"
        if [ ! -e /opt/tried ]; then : >/opt/tried; get $F/missing; fi
        get -H "X-Token: $TOKEN" $F/tool | wc -c | grep -x 12
        tail -n 3 $SSL_CERT_FILE | head -n 1 | rev >/opt/reversed; cp $SSL_CERT_FILE /opt/bundle"#;
    let mut project = project(&boat, &site, script, "secrets = ['TOKEN']\nretries = 1");
    project.set_env("TOKEN", TOKEN);
    boat.costs(2, &project, "build").ok().says("trying again");

    let commands = boat.list("commands");
    let lines = commands.iter().flat_map(|it| it["output"].as_str().unwrap().lines());
    let encoded = lines.filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    let decoded: Vec<_> =
        encoded.filter_map(|it| BASE64_STANDARD.decode(it["Bytes"].as_str()?).ok()).collect();
    let kept = String::from_utf8_lossy(&decoded.concat()).into_owned() + &json!(commands).to_string();
    assert!(kept.contains("ca-certificates.crt"), "the agent's answers were not read");
    assert!(!kept.contains(TOKEN) && !kept.contains("b0dy") && !kept.contains("PRIVATE KEY"));

    let line: String = project.in_fork("cat /opt/reversed").trim().chars().rev().collect();
    assert_eq!(line.len(), 64);
    let disk =
        BASE64_STANDARD.decode(boat.order("dump", json!(null))[0]["disk"]["tar"].as_str().unwrap()).unwrap();
    let disk = String::from_utf8_lossy(&disk);
    assert!(disk.contains("opt/reversed"));
    for trace in [&line, "tmpl-gateway", "PRIVATE KEY", "b0dy", "tmpl-spool"] {
        assert!(!disk.contains(trace), "the snapshot has {trace}");
    }
}

#[test]
fn a_step_that_distrusts_the_gateway_or_breaks_its_relay_is_told_so() {
    let (boat, site) = (Boat::start(json!({})), Site::start());
    let distrust = "import ssl, urllib.request as it; it.urlopen('$F/', context=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))";
    let project = project(&boat, &site, &format!("python3 -c \"{distrust}\""), "");
    project
        .tmpl("build")
        .exits(1)
        .says("did not trust the certificate that tmpl's gateway has for files.example.org");
    set_step(&project, "rm /usr/bin/python3; get $F/tool", "");
    project.tmpl("build").exits(1).says("cannot run /usr/bin/python3").says("`network = true`");
    assert!(!project.path(LOCK).exists());
    boat.assert_only_builds(0);
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn a_program_is_kept_waiting_for_a_slow_answer_and_an_outage_is_not_the_steps_failure() {
    let (boat, site) = (Boat::start(json!({})), Site::start());
    site.page("/slow", |_| {
        std::thread::sleep(Duration::from_secs(25));
        Reply::ok("late")
    });
    let as_pip = "import urllib.request as it; assert it.urlopen('$F/slow', timeout=15).read() == b'late'";
    let project = project(&boat, &site, &format!("python3 -c \"{as_pip}\""), "");
    project.tmpl("build").ok();

    set_step(&project, "get --max-time 5 $F/other", "");
    boat.turn(json!({ "faults": [{ "on": "/download-url", "do": "outage", "seconds": 15 }] }));
    project.tmpl("build").exits(75).says("and so was the gateway");
    boat.assert_only_builds(1);
}

#[test]
#[ignore = "run by scripts/test-boat"]
fn real_pip_uv_and_git_work_through_the_relay() {
    let (boat, site) = (Boat::look_alike(), Site::start());
    let script = "env -i /usr/bin/pip install -q --target /opt/p uv
        sudo /opt/p/bin/uv pip install -q --python /usr/bin/python3 --target /opt/p flask
        git clone -q $F/r.git /opt/r";
    let (project, look) = (project(&boat, &site, script, ""), "cat /opt/r/file; ls /opt/p");
    let repository = project.beside("repository");
    commit(&repository, "first");
    serve_git(&site, &repository);
    boat.costs(2, &project, "build").ok();
    let (seen, lock) = (project.in_fork(look), project.read(LOCK));
    assert!(seen.starts_with("first\n") && seen.contains("\nflask\n"), "{seen}");

    commit(&repository, "second");
    forget_all(&project);
    boat.costs(2, &project, "build --locked --force").ok();
    assert_eq!((project.in_fork(look), project.read(LOCK)), (seen, lock));
}
