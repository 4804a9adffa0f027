//! Which proxy the variables choose. The real curl is asked about each case.

use super::after;
use super::lan::Lan;
use crate::support::Project;
use crate::support::apt::sha256;
use crate::support::http::{Reply, Server};

/// The variables, the server, and who is asked: the proxy `A` or `B`, or `-` for the server itself.
const AS_CURL: [(&str, &str, &str); 30] = [
    ("http_proxy=A", "http://127.0.0.1", "A"),
    ("http_proxy=A", "http://localhost", "A"),
    ("http_proxy=A", "https://127.0.0.1", "-"),
    ("https_proxy=A", "http://127.0.0.1", "-"),
    ("http_proxy=A|HTTP_PROXY=B", "http://127.0.0.1", "A"),
    ("http_proxy=A|HTTP_PROXY=", "http://127.0.0.1", "A"),
    ("https_proxy=A|HTTPS_PROXY=B", "https://127.0.0.1", "A"),
    ("https_proxy=A|HTTPS_PROXY=", "https://127.0.0.1", "A"),
    ("https_proxy=|HTTPS_PROXY=B", "https://127.0.0.1", "B"),
    ("all_proxy=A|ALL_PROXY=B", "http://127.0.0.1", "A"),
    ("http_proxy=|ALL_PROXY=B", "http://127.0.0.1", "B"),
    ("HTTPS_PROXY=A|all_proxy=B", "https://127.0.0.1", "A"),
    ("REQUEST_METHOD=GET|HTTP_PROXY=A", "http://127.0.0.1", "-"),
    ("REQUEST_METHOD=GET|http_proxy=A", "http://127.0.0.1", "A"),
    ("http_proxy=A|no_proxy=127.0.0.1|NO_PROXY=other.test", "http://127.0.0.1", "-"),
    ("http_proxy=A|no_proxy=other.test|NO_PROXY=127.0.0.1", "http://127.0.0.1", "A"),
    ("http_proxy=A|no_proxy=|NO_PROXY=127.0.0.1", "http://127.0.0.1", "-"),
    ("http_proxy=A|no_proxy=*", "http://127.0.0.1", "-"),
    ("http_proxy=A|no_proxy=*", "http://[::1]", "-"),
    ("http_proxy=A|no_proxy=::1", "http://[::1]", "-"),
    ("http_proxy=A|no_proxy=a.test, 127.0.0.0/8", "http://127.0.0.1", "-"),
    ("http_proxy=A|no_proxy=127.0.0.0/32,.0.0.1,localhost", "http://127.0.0.1", "A"),
    ("http_proxy=A|no_proxy=127.0.0.1", "http://localhost", "A"),
    ("http_proxy=A|no_proxy=CORP.test", "http://www.corp.test", "-"),
    ("http_proxy=A|no_proxy=.corp.test", "http://corp.test", "-"),
    ("http_proxy=A|no_proxy=corp.test.", "http://www.corp.test", "-"),
    ("http_proxy=A|no_proxy=corp.test", "http://www.corp.test.", "-"),
    ("http_proxy=A|no_proxy=orp.test,*.corp.test,www.corp,,", "http://www.corp.test", "A"),
    ("http_proxy=A|no_proxy=corp.test:80", "http://corp.test", "A"),
    ("all_proxy=junk://x|no_proxy=127.0.0.1", "http://127.0.0.1", "-"),
];

/// The same, and last whom curl asks. docs/network.md lists these.
const UNLIKE_CURL: [(&str, &str, &str, &str); 3] = [
    ("HTTP_PROXY=A", "http://127.0.0.1", "A", "-"),
    ("HTTP_PROXY=A|all_proxy=B", "http://127.0.0.1", "A", "B"),
    ("http_proxy=A|no_proxy=other.test,*", "http://corp.test", "-", "A"),
];

/// A project in which `tmpl lock` asks `TMPL_APT_MIRROR` for one file, and nobody else for anything.
pub fn asking_a_mirror() -> Project {
    let mut project = Project::new().with_no_proxy();
    let archive = format!("distribution = 'acme'\nsuite = 'one'\nkeys = ['{}']", "0".repeat(40));
    project.write("images/acme.toml", format!("[bootstrap]\n{archive}\nsnapshot = 'http://127.0.0.1:1'"));
    project.write("hosts", "127.0.0.1 localhost corp.test www.corp.test www.corp.test.\n");
    for name in ["all_proxy", "ALL_PROXY"] {
        project.set_env(name, "");
    }
    project
}

#[test]
fn the_variables_choose_the_proxy_that_curl_chooses() {
    let _lan = Lan::enter();
    let mut project = asking_a_mirror();
    let plain = Server::start_on("[::]", |_| Reply::status(404));
    let secure = Server::start_tls(&project.folder, |_| Reply::status(404));
    let proxies = ["A", "B"].map(|name| {
        let tunnel = Reply::tunnel(&secure);
        (name, Server::start(move |it| if it.method == "CONNECT" { tunnel() } else { Reply::status(404) }))
    });
    project.set_env("SSL_CERT_FILE", project.path("ca.pem"));
    project.set_env("CURL_CA_BUNDLE", project.path("ca.pem"));

    let cases = AS_CURL.map(|(variables, url, asked)| (variables, url, asked, asked));
    let wrong = cases.into_iter().chain(UNLIKE_CURL).filter_map(|(variables, url, by_tmpl, by_curl)| {
        let url = format!("{url}:{}", if url.starts_with("https") { secure.port() } else { plain.port() });
        let mut curl = project.program("curl");
        curl.args(["-q", "-fsS", &url]);
        let seen = [project.command("lock"), curl].map(|mut command| {
            for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
                command.env_remove(name).env_remove(name.to_uppercase());
            }
            for (name, value) in variables.split('|').filter_map(|it| it.split_once('=')) {
                command.env(name, proxies.iter().find(|it| it.0 == value).map_or(value, |it| &it.1.url));
            }
            let before = proxies.each_ref().map(|(_, proxy)| proxy.requests().len());
            after("mount --bind hosts /etc/hosts", command.env("TMPL_APT_MIRROR", &url)).fails().says("404");
            let mut asked =
                proxies.iter().zip(before).filter(|((_, it), before)| it.requests().len() > *before);
            asked.next().map_or("-", |((name, _), _)| name)
        });
        (seen != [by_tmpl, by_curl]).then(|| format!("{variables} for {url}: tmpl and curl ask {seen:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_proxys_password_is_sent_as_curl_sends_it_and_after_a_redirect_too() {
    let _lan = Lan::enter();
    let proxy = Server::start(|request| match request.header("proxy-authorization") {
        None => Reply::status(407),
        Some(_) if request.target.contains("near") => {
            Reply::status(302).header("Location", "http://far.test/")
        }
        Some(_) => Reply::ok("tool"),
    });
    let step =
        format!("download = {{ url = 'http://near.test/', sha256 = '{}', to = '/x' }}", sha256("tool"));
    for credentials in [r"CORP\me:p%40ss:word@", "me@"] {
        let mut project = Project::with_app(&format!("[[step]]\n{step}"));
        project.use_proxy(&proxy.url.replace("http://", credentials), "");
        let last = || proxy.requests().pop().unwrap().header("proxy-authorization").unwrap().to_owned();
        project.tmpl("build app").ok();
        let by_tmpl = last();
        assert!(project.program("curl").args(["-q", "http://far.test/"]).output().unwrap().status.success());
        assert_eq!(by_tmpl, last());
    }
    let mut project = Project::with_app(&format!("[[step]]\n{step}"));
    project.use_proxy(&proxy.url, "");
    project.tmpl("build app").exits(1).says("407").says("password in http_proxy");
}

#[test]
fn a_proxy_that_tmpl_cannot_use_is_named_and_never_passed_by() {
    let _lan = Lan::enter();
    let server = Server::start(|_| Reply::status(404));
    let mut project = asking_a_mirror().on_a_bare_machine();
    project.set_env("TMPL_APT_MIRROR", &server.url);
    project.set_env("ALL_PROXY", "socks://me:hush@127.0.0.1:1");
    let expected = "ALL_PROXY is not the address of an http:// or https:// proxy";
    project.tmpl("lock").exits(1).says(expected).never_says("hush");
    assert_eq!(server.requests().len(), 0);

    project.app("step = [{ run = 'wget http://far.test', network = true }]");
    project.tmpl("build app").exits(1).says(expected).never_says("hush");
}
