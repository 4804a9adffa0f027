//! What real clients and servers do beyond a plain GET.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{LOCK, forget_all, project, set_step};
use crate::support::Project;
use crate::support::http::Reply;
use crate::support::site::Site;

/// Builds, and then again with no server. Returns what the step left in `/opt/got`, which is the same both times.
#[track_caller]
fn recorded_and_replayed(site: &Site, project: &Project) -> String {
    project.tmpl("build").ok();
    let (got, lock, asked) =
        (project.in_fork("cat /opt/got"), project.read(LOCK), site.server.requests().len());
    project.tmpl("build --force").ok();
    assert_eq!(project.in_fork("cat /opt/got"), got);
    assert_eq!((project.read(LOCK), site.server.requests().len()), (lock, asked));
    got
}

#[test]
fn heads_ranges_kinds_and_absences_are_replayed() {
    let site = Site::start();
    ["/part", "/whole"].into_iter().for_each(|path| site.file(path, "0123456789"));
    site.page("/kind", |request| Reply::ok(request.header("accept").unwrap()));
    let count = AtomicU32::new(0);
    site.page("/counter", move |_| Reply::ok(count.fetch_add(1, Ordering::SeqCst).to_string()));
    let script = r#"exec >/opt/got
        get -I $F/part | grep -i content-length | tr -d '\r'
        get -r 1-2 $F/part; get -r 3-4 $F/part; get -r 5-6 $F/whole; get $F/whole; get -r 8- $F/whole; echo
        get -H 'Accept: a/a' $F/kind; get -H 'Accept: b/b, c/c' $F/kind; echo
        get -Z $F/counter $F/counter; get -H 'If-None-Match: *' $F/counter
        curl -s -w ' %{http_code}' $F/absent"#;
    let project = project(&site, script);
    assert_eq!(
        recorded_and_replayed(&site, &project),
        "content-length: 10\n123456012345678989\na/ab/b, c/c\n000 404"
    );
    assert!(!project.read(LOCK).contains("whole range="));
}

#[test]
fn a_redirect_is_shown_unless_it_is_signed() {
    let site = Site::start();
    let mirror = site.server.url.clone();
    site.page("/latest", move |_| Reply::status(302).header("Location", &format!("{mirror}/v2/asset")));
    let signature = std::sync::Arc::new(AtomicU32::new(0));
    let same = signature.clone();
    site.page("/v2/asset", move |_| {
        Reply::status(302)
            .header("Location", &format!("../blob?sig=s{}", same.fetch_add(1, Ordering::SeqCst) + 1))
    });
    site.page("/blob", move |request| {
        match request.target.ends_with(&format!("s{}", signature.load(Ordering::SeqCst))) {
            true => Reply::ok("asset "),
            false => Reply::status(403),
        }
    });
    let project = project(&site, "get -w '%{url_effective}' $F/latest >/opt/got");
    assert_eq!(recorded_and_replayed(&site, &project), "asset https://files.example.org/v2/asset");
    let lock = project.read(LOCK);
    assert!(!lock.contains("sig=") && !lock.contains("127.0.0.1"), "{lock}");
    forget_all(&project);
    project.tmpl("build --locked").ok();
}

#[test]
fn a_body_is_pinned_as_it_is_whatever_it_was_compressed_with_on_the_way() {
    let site = Site::start();
    let level = AtomicU32::new(0);
    site.page("/text", move |request| {
        assert_eq!(request.header("accept-encoding"), Some("gzip"));
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level.fetch_add(9, Ordering::SeqCst)));
        encoder.write_all(&[b'a'; 100_000]).unwrap();
        Reply::ok(encoder.finish().unwrap()).header("Content-Encoding", "gzip")
    });
    let project = project(&site, "get --compressed $F/text | wc -c >/opt/got");
    assert_eq!(recorded_and_replayed(&site, &project), "100000\n");
    forget_all(&project);
    project.tmpl("build --locked").ok();
}

#[test]
fn any_port_any_client_and_a_proxy_of_the_steps_own_lead_to_the_gateway() {
    let site = Site::start();
    site.file("/a", "a");
    let script = "exec >/opt/got
        httpd -p 80 -h /etc; httpd -p 8443 -h /etc
        env -i /usr/bin/curl -fsS $F/a $F:8443/a http://files.example.org/a
        get --http1.1 $F/a; get --http1.0 $F/a; get --resolve files.example.org:443:192.0.2.1 $F/a
        get -x http://proxy.example.org:3128 $F/a http://files.example.org/a
        wget -qO- http://files.example.org/a
        su box -c 'curl -fsS https://files.example.org/a'
        get http://localhost/group | head -c 4";
    for project in [project(&site, script), project(&site, script).for_ordinary_user()] {
        assert_eq!(recorded_and_replayed(&site, &project), "aaaaaaaaaaroot");
    }
}

#[test]
fn a_truncated_or_changed_body_never_reaches_a_step() {
    let site = Site::start();
    let code = |word: &str| format!("echo {word}; echo {word}; echo {word}\n").repeat(100);
    let project = project(&site, "");
    set_step(&project, "set +o pipefail; curl -s $F/install | sh || true", "");
    site.page("/install", move |_| Reply::ok(code("partial")).cut_at(1000));
    let cut = project.tmpl("build --verbose").exits(1).never_says("partial");
    cut.says("cannot fetch https://files.example.org/install: the transfer broke off");
    assert!(!project.path(LOCK).exists());

    site.file("/install", code("honest"));
    project.tmpl("build --verbose").ok().says("honest");
    // Both in the cache and upstream, where it also takes its time.
    for entry in std::fs::read_dir(project.home.join("downloads")).unwrap() {
        std::fs::write(entry.unwrap().path(), code("forged")).unwrap();
    }
    site.page("/install", move |_| Reply::ok(code("forged")).pausing(Duration::from_millis(3500)));
    project.tmpl("build --verbose --force").exits(1).says("has changed since").never_says("forged");
}

#[test]
fn a_slow_body_is_passed_on_as_it_comes_and_fails_the_step_if_it_breaks_off() {
    let site = Site::start();
    let slow = || Reply::ok(vec![b'a'; 300_000]).pausing(Duration::from_secs(4));
    site.page("/slow", move |_| slow());
    site.page("/cut", move |_| slow().cut_at(200_000));
    let script = |path| format!("get -o /opt/body $F/{path} || true");
    let (whole, cut) = (project(&site, &script("slow")), project(&site, &script("cut")));
    let cutting = cut.spawn("build");
    whole.tmpl("build").ok();
    assert_eq!(whole.in_fork("wc -c </opt/body"), "300000\n");
    crate::support::Output::from(cutting.wait_with_output().unwrap()).exits(1).says("broke off");
    assert!(!cut.path(LOCK).exists());
}

#[test]
fn a_large_body_is_fetched_before_its_step_and_again_if_that_lacked_a_header() {
    let site = Site::start();
    site.file("/plain", vec![b'a'; 9 << 20]);
    site.page("/picky", |request| match request.header("referer") {
        Some(_) => Reply::ok(vec![b'b'; 9 << 20]),
        None => Reply::status(403),
    });
    let project = project(&site, "get -e here $F/picky $F/plain | wc -c >/opt/got");
    project.tmpl("build").ok();
    forget_all(&project);
    project.tmpl("build --locked").ok();
    let plain = site.server.requests().into_iter().filter(|request| request.target == "/plain");
    assert_eq!(Vec::from_iter(plain.map(|request| request.header("referer").is_some())), [true, false]);
    assert_eq!(project.in_fork("cat /opt/got"), format!("{}\n", 18 << 20));
}
