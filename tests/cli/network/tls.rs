//! Certificates as `openssl req -x509` makes them. The real curl is asked about each.

use super::lan::Lan;
use super::proxy_variables::asking_a_mirror;
use super::{after, online};
use crate::support::apt::sha256;
use crate::support::debs::shell;
use crate::support::http::{Reply, Server};
use crate::support::{Project, boat};

/// `new` writes `server.pem` and `server.key`. That certificate is trusted, unless a case writes `trusted.pem`.
const NEW: &str = "rm -f *.pem *.key
    new() { openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout server.key -out server.pem \"$@\"; }
    at() { export FAKETIME=$1 LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1); }";

/// How it is made, the host that is asked for, and tmpl's words if it refuses.
const CASES: [(&str, &str, Option<&str>); 18] = [
    ("new -subj /CN=x -addext subjectAltName=IP:127.0.0.1", "127.0.0.1", None),
    ("new -subj /CN=x -addext subjectAltName=DNS:*.corp.test", "www.corp.test", None),
    ("openssl req -x509 -nodes -keyout server.key -out server.pem -subj /CN=localhost", "localhost", None),
    ("new -subj /CN=other/CN=127.0.0.1 -days 36500", "127.0.0.1", None),
    ("new -subj /CN=*.Corp.test", "www.corp.test", None),
    ("new -subj /CN=localhost -addext subjectAltName=email:me@corp.test", "localhost", None),
    ("new -subj /CN=localhost -config /dev/null", "localhost", None),
    ("new -subj /CN=localhost -addext extendedKeyUsage=clientAuth,serverAuth", "localhost", None),
    ("new -subj /CN=other", "localhost", Some("not valid for name")),
    ("new -subj /CN=*.test", "corp.test", Some("not valid for name")),
    ("new -subj /CN=*.0.0.1", "127.0.0.1", Some("not valid for name")),
    ("new -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1", "localhost", Some("not valid for name")),
    ("at -9d; new -subj /CN=localhost -days 2", "localhost", Some("renew the server's certificate")),
    ("at +9d; new -subj /CN=localhost", "localhost", Some("not valid yet")),
    ("new -subj /CN=localhost -addext extendedKeyUsage=clientAuth", "localhost", Some("InvalidPurpose")),
    (
        "new -subj /CN=localhost; mv server.pem trusted.pem; new -subj /CN=localhost",
        "localhost",
        Some("name it in SSL_CERT_FILE"),
    ),
    // The server shows the trusted certificate, and lacks its key.
    ("new -subj /CN=localhost; new -subj /CN=x -out other.pem", "localhost", Some("BadSignature")),
    (
        "new -subj /CN=localhost -config /dev/null; new -subj /CN=x -out other.pem",
        "localhost",
        Some("BadSignature"),
    ),
];

fn serve(project: &mut Project, script: &str, answer: fn() -> Reply) -> Server {
    shell(&project.folder, &format!("{NEW}\n({script})\n[ -e trusted.pem ] || cp server.pem trusted.pem"));
    project.set_env("SSL_CERT_FILE", project.path("trusted.pem"));
    Server::start_tls_as("127.0.0.1", &project.folder, move |_| answer())
}

#[test]
fn a_trusted_certificate_is_accepted_and_refused_as_curl_does() {
    let _lan = Lan::enter();
    let mut project = asking_a_mirror();
    // Reading the system's certificates would take most of the time.
    project.set_env("SSL_CERT_DIR", project.path("none"));
    for (script, host, refusal) in CASES {
        let server = serve(&mut project, script, || Reply::status(404));
        let url = format!("https://{host}:{}", server.port());
        let hosts = "mount --bind hosts /etc/hosts";
        _ = after(hosts, project.program("curl").args(["-q", "--cacert", "trusted.pem", &url]));
        assert_eq!(server.requests().len(), usize::from(refusal.is_none()), "curl: {script}");
        let output = after(hosts, project.command("lock").env("TMPL_APT_MIRROR", &url));
        assert_eq!(server.requests().len(), 2 * usize::from(refusal.is_none()), "{script}\n{output}");
        output.exits(1).says(refusal.unwrap_or("404"));
    }
}

#[test]
fn every_client_accepts_such_a_certificate() {
    let _lan = Lan::enter();
    let script = "new -subj /CN=x -addext subjectAltName=IP:127.0.0.1,DNS:registry.test";
    let download = |url: &str| {
        format!("[[step]]\ndownload = {{ url = '{url}', sha256 = '{}', to = '/x' }}", sha256("tool"))
    };

    let mut project = Project::new().with_no_proxy().on_a_bare_machine();
    let server = serve(&mut project, script, || Reply::ok("tool"));
    project.app(&download(&server.url));
    project.tmpl("build app").ok();

    // As a proxy, for tmpl and for a guest.
    std::fs::remove_dir_all(project.home.join("downloads")).unwrap();
    project.use_proxy(&server.url, "");
    project.app(&download("http://far.test/host"));
    project.tmpl("build app --force").ok();
    assert_eq!(online(&project, "wget -qO- http://far.test/guest").ok().stdout, "tool");
    assert_eq!([server.asked(&["far.test/host"]), server.asked(&["far.test/guest"])], [1, 1]);

    let registry = serve(&mut project, script, || Reply::status(404));
    let tunnel = Reply::tunnel(&registry);
    let proxy = Server::start(move |_| tunnel());
    project.use_proxy(&proxy.url, "");
    project.write("images/far.toml", "oci = 'registry.test/base:1'");
    project.tmpl("lock far").exits(1);
    assert!(registry.asked(&["/v2/base/manifests/1"]) > 0);

    let mut project = boat::project().with_no_proxy();
    let api = serve(&mut project, script, || Reply::status(401));
    project.set_env("BOAT_API_BASE", &api.url);
    project.set_env("BOAT_API_KEY", "none");
    project.app("");
    project.tmpl("build app").exits(2).says("BOAT_API_KEY was refused");
}

#[test]
fn naming_a_file_keeps_the_systems_folder_trusted() {
    let _lan = Lan::enter();
    let mut project = asking_a_mirror();
    let server = Server::start_tls(&project.folder, |_| Reply::status(404));
    shell(&project.folder, "mkdir certs; mv ca.pem certs; openssl rehash certs");
    drop(serve(&mut project, "new -subj /CN=other", || Reply::status(500)));
    let mut curl = project.program("curl");
    curl.args(["-q", "-fsS", &server.url]);
    for mut command in [curl, project.command("lock")] {
        command.env_remove("SSL_CERT_DIR").env_remove("CURL_CA_BUNDLE").env("TMPL_APT_MIRROR", &server.url);
        after("mount --bind certs /etc/ssl/certs", &command).fails().says("404");
    }
}
