//! Sites that share an address, as on a CDN, which the host reaches through its proxy.

use super::{refused, shell};
use crate::network::lan::{Lan, OUTSIDE};
use crate::support::http::{Reply, Server};
use crate::support::{Project, busybox};

#[test]
fn the_name_in_a_hello_or_a_request_is_judged_as_well() {
    let (lan, mut project) = (Lan::enter(), Project::with_app(""));
    project.write("images/busybox.tar", &*busybox::WITH_CURL);
    project.tmpl("build app").ok();
    let secure = lan.outside(|| Server::start_tls_on(OUTSIDE, &project.folder, |_| Reply::ok("secure ")));
    let tunnel = Reply::tunnel(&secure);
    let proxy = Server::start(
        move |request| if request.method == "CONNECT" { tunnel() } else { Reply::ok("plain ") },
    );
    project.use_proxy(&proxy.url.replace("://", "://me:hunter2@"), "");
    let script = r#"
        get() { curl -fsSk "$@"; }
        get https://a.cdn.test/ http://a.cdn.test/one
        get --connect-to ::a.cdn.test: https://by-sni.test/
        get http://a.cdn.test/two --next -f -H 'Host: by-header.test' http://a.cdn.test/
        get --proxy a.cdn.test:80 http://by-address.test/ https://by-connect.test/
        get --proxy a.cdn.test:80 --connect-to ::a.cdn.test: https://in-tunnel.test/
        get --connect-to ::b.cdn.test: https://198.51.100.9/
        get --http2-prior-knowledge http://c.cdn.test/
        get https://cdn.test/
        ! env | grep hunter2"#;
    let output = shell(&project, "run app --json --allow *.cdn.test", script).ok().never_says("hunter2");
    let report = output.json();
    assert_eq!(report["stdout"], "secure plain plain ", "{output}");
    let expected = "by-sni.test:443 by-header.test:80 by-address.test:80 by-connect.test:443 in-tunnel.test:443 \
                    b.cdn.test:443 c.cdn.test:80 cdn.test:443";
    assert_eq!(refused(&report).join(" "), expected);
    output.says("alert access denied");
    let asked = proxy.requests();
    let targets: Vec<_> = asked.iter().map(|request| &request.target).collect();
    assert_eq!(targets, ["a.cdn.test:443", "http://a.cdn.test/one", "http://a.cdn.test/two"]);
    assert!(asked.iter().all(|request| request.header("proxy-authorization").is_some()));
}
