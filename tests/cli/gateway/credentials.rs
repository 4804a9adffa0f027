//! No credential, cookie or signed query reaches a lock.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{LOCK, project, set_step};
use crate::support::http::Reply;
use crate::support::site::Site;

#[test]
fn what_is_fetched_with_credentials_is_private_and_they_stay_out_of_the_lock() {
    let site = Site::start();
    site.page("/guarded", |request| match request.header("authorization") {
        Some(_) => Reply::ok("1.0\n").header("Set-Cookie", "session=baked-by-login"),
        None => Reply::status(401).header("WWW-Authenticate", "Basic realm=\"files\""),
    });
    site.page("/public", |_| Reply::ok("public").header("Set-Cookie", "cdn=baked-for-all"));
    for path in ["/after-public", "/after-login", "/query", "/t/hunter2-secret/path", "/header", "/signed"] {
        site.file(path, path);
    }
    let script = r#"get -c /tmp/jar $F/public; get -b /tmp/jar $F/after-public
        get --anyauth -u "me:$TOKEN" -c /tmp/jar $F/guarded; get -b /tmp/jar $F/after-login
        get "$F/query?v=2&k=$TOKEN" $F/t/$TOKEN/path; get -H "X-Own: $TOKEN" $F/header
        get "$F/signed?id=7&X-Amz-Date=$(date +%s%N)&X-Amz-Signature=made$$$RANDOM""#;
    let mut project = project(&site, "");
    set_step(&project, script, "secrets = ['TOKEN']");
    project.set_env("TOKEN", "hunter2-secret");
    project.tmpl("build").ok().never_says("hunter2");
    let lock = project.read(LOCK);
    for leak in ["hunter2", "bWU6", "baked", "made", "1.0"] {
        assert!(!lock.contains(leak), "{leak} in {lock}");
    }
    assert!(lock.contains("/signed?id=7&X-Amz-Date=***&X-Amz-Signature=***\""), "{lock}");
    for line in lock.lines().filter(|line| line.contains("status = 200")) {
        assert_eq!(line.contains("private = true"), !line.contains("public\""), "{line}");
    }
    project.tmpl("show app --json").ok().never_says("hunter2");

    site.clear();
    project.set_env("TOKEN", "a-teammates-token");
    project.tmpl("build --force --locked").ok();
}

#[test]
fn addresses_that_differ_only_in_a_credential_keep_their_own_bodies() {
    let site = Site::start();
    site.page("/get", |request| Reply::ok(format!("{} ", request.target.rsplit('=').next().unwrap())));
    let script = |key| {
        format!("for n in 1 2; do get $F/get?key=made$n; done >/opt/got; get $F/get?key={key} >>/opt/got")
    };
    let project = project(&site, &script("first"));
    project.tmpl("build").ok();
    assert!(!project.read(LOCK).contains("first"));
    set_step(&project, &script("second"), "");
    project.tmpl("build").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "made1 made2 second ");
}

#[test]
fn a_recorded_token_gives_way_to_a_fresh_one_when_its_file_must_be_fetched_again() {
    let site = Site::start();
    let valid = std::sync::Arc::new(AtomicU32::new(0));
    let same = valid.clone();
    site.page("/token", move |_| {
        Reply::ok(format!("[{}]", same.fetch_add(1, Ordering::SeqCst) + 1))
            .header("Content-Type", "application/json")
    });
    let same = valid.clone();
    site.page("/blob", move |request| match request.header("authorization") {
        Some(token) if token == format!("Bearer [{}]", same.load(Ordering::SeqCst)) => Reply::ok("one"),
        _ => Reply::status(401),
    });
    let project = project(&site, r#"get -H "Authorization: Bearer $(get $F/token)" $F/blob >/opt/got"#);
    project.tmpl("build").ok();
    valid.fetch_add(1, Ordering::SeqCst);
    let blob = "downloads/7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed";
    std::fs::remove_file(project.home.join(blob)).unwrap();
    project.tmpl("build --force --locked").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "one");
}
