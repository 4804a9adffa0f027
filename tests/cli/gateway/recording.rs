//! The first build records, and later ones get the same bytes.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{LOCK, forget_all, project, set_step};
use crate::support::http::Reply;
use crate::support::site::Site;
use crate::support::{signal, wait_until};

#[test]
fn a_fetch_is_recorded_and_later_builds_get_the_same_bytes() {
    let site = Site::start();
    site.file("/tool", "one");
    let project = project(&site, "get $F/tool >/opt/tool; get $F/tool >>/opt/tool");
    let built = project.tmpl("build").ok().says("app: step `fetch` recorded https://files.example.org/tool");
    assert_eq!(built.says("app: updated templates/app.lock; commit that").steps_run(), ["fetch"]);
    let sha256 = "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed";
    let line =
        format!("\"https://files.example.org/tool\" = {{ status = 200, size = 3, sha256 = \"{sha256}\" }}\n");
    let lock = project.read(LOCK);
    assert!(lock.ends_with(&line), "{lock}");
    project.tmpl("build").ok().says("app: current");

    site.file("/tool", "two");
    project.tmpl("build --force --locked").ok().never_says("recorded");
    assert_eq!((&*project.in_fork("cat /opt/tool"), site.server.asked(&["/tool"])), ("oneone", 1));

    forget_all(&project);
    let refused = project.tmpl("build").exits(1).says(&format!("expected {sha256}"));
    refused.says("https://files.example.org/tool has changed since").says("run `tmpl lock --update app`");
    assert_eq!(project.read(LOCK), lock);
}

#[test]
fn the_lock_follows_the_script_and_under_locked_refuses_what_it_lacks() {
    let site = Site::start();
    ["/a", "/b"].into_iter().for_each(|path| site.file(path, path));
    let project = project(&site, "get $F/a >/opt/got");
    project.tmpl("build").ok();
    let first = project.read(LOCK);

    set_step(&project, "get $F/b >/opt/got || true", "");
    let refused = project.tmpl("build --locked").exits(1).says("without `--locked`");
    refused
        .says("step `fetch` of app fetches https://files.example.org/b, which is not in templates/app.lock");
    assert_eq!((project.read(LOCK), site.server.asked(&["/b"])), (first.clone(), 0));

    project.tmpl("build").ok();
    let second = project.read(LOCK);
    assert!(second.contains("org/b\"") && !second.contains("org/a\""), "{second}");

    // A teammate's change of the lock is a change of the template.
    project.write(LOCK, &first);
    project.tmpl("why app").with_any_code().says("added in the lock: https://files.example.org/a");

    set_step(&project, "true", "");
    project.tmpl("build").ok();
    assert!(!project.path(LOCK).exists());
}

#[test]
fn a_step_keeps_its_answers_under_a_new_name_and_beside_a_namesake() {
    let site = Site::start();
    ["/a", "/b"].into_iter().for_each(|path| site.file(path, "old"));
    let project = project(&site, "");
    let step = |name, file| {
        format!("[[step]]\nname = '{name}'\nrun = 'curl -fsS https://files.example.org/{file} >>/opt/got'\n")
    };
    project.app(&(step("one", "a") + &step("one", "b")));
    project.tmpl("build").ok();
    ["/a", "/b"].into_iter().for_each(|path| site.file(path, "new"));

    project.app(&(step("two", "b") + &step("one", "a")));
    project.tmpl("build").ok().never_says("recorded");
    assert_eq!(project.in_fork("cat /opt/got"), "oldold");
    assert!(!project.read(LOCK).contains("#2"));
    project.tmpl("build --locked --force").ok();
}

#[test]
fn an_update_records_anew_and_prints_what_moved() {
    let site = Site::start();
    site.file("/latest", "1.0\n");
    ["/1.0", "/2.0", "/same"].into_iter().for_each(|path| site.file(path, path));
    let script =
        "get $F/same; v=$(get $F/latest); [ -f /cache/$v ] || get $F/$v >/cache/$v; cp /cache/$v /opt/got";
    let project = project(&site, "");
    set_step(&project, script, "cache = ['/cache']");
    project.tmpl("build").ok();
    // Its cache spares it a fetch, which a teammate's would not.
    let lock = project.read(LOCK);
    project.tmpl("build --force").ok();
    assert_eq!(
        project.tmpl("lock --update --quiet app").ok().stdout,
        "busybox: needs no lock\napp: unchanged\n"
    );
    assert_eq!(project.read(LOCK), lock);

    site.file("/latest", "2.0\n");
    // The lock itself holds a version number.
    forget_all(&project);
    project.tmpl("build --locked").ok();
    let moved = project.tmpl("lock --update --quiet").ok().stdout;
    let lines =
        ["removed F/1.0", "added F/2.0", "changed F/latest"].map(|line| format!("  {line}\n")).concat();
    assert_eq!(
        moved.replace("https://files.example.org", "F"),
        format!("busybox: needs no lock\napp: recorded anew\n{lines}")
    );
    assert_eq!(project.in_fork("cat /opt/got"), "/1.0");
    assert_eq!(project.tmpl("build --locked").ok().says("adopted").steps_run(), [""; 0]);
    assert_eq!(project.in_fork("cat /opt/got"), "/2.0");
}

#[test]
fn a_failed_step_records_nothing_and_those_before_it_are_kept() {
    let site = Site::start();
    site.file("/a", "a");
    let project = project(&site, "");
    let step =
        |file| format!("[[step]]\nname = '{file}'\nrun = 'curl -fsS https://files.example.org/{file}'\n");
    project.app(&(step("a") + &step("b")));
    assert_eq!(project.tmpl("build").exits(1).says("404").steps_run(), ["a", "b"]);
    assert_eq!(project.status("app")["state"], "failed");
    site.file("/b", "b");
    assert_eq!(project.tmpl("build").ok().steps_run(), ["b"]);
}

#[test]
fn a_kill_while_recording_leaves_the_old_lock() {
    let site = Site::start();
    site.file("/a", "old");
    let project = project(&site, "v=$(get $F/a); echo $v >/opt/got; [ $v = old ] || get $F/slow");
    project.tmpl("build").ok();
    let lock = project.read(LOCK);
    site.file("/a", "new");
    site.page("/slow", |_| Reply::ok("slow").pausing(std::time::Duration::from_secs(60)));
    let mut update = project.spawn("lock --update app");
    let is_part = |entry: fs::DirEntry| entry.path().extension().is_some_and(|it| it == "part");
    wait_until("it records", || {
        site.server.asked(&["/slow"]) > 0
            && fs::read_dir(project.home.join("downloads")).unwrap().flatten().any(is_part)
    });
    signal(&update, Signal::KILL);
    update.wait().unwrap();
    assert_eq!(project.read(LOCK), lock);
    project.tmpl("build --force --locked").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "old\n");
}

#[test]
fn an_outage_that_a_step_goes_past_is_replayed_under_locked_and_otherwise_asked_again() {
    let site = Site::start();
    site.page("/extra", |_| Reply::status(503).header("Retry-After", "0"));
    let project = project(&site, "curl -sS $F/extra >/opt/got || echo none >/opt/got");
    project.tmpl("build").ok().says("warning").says("503");
    site.file("/extra", "extra\n");
    project.tmpl("build --force --locked").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "none\n");
    project.tmpl("build --force").ok().says("updated templates/app.lock");
    assert_eq!(project.in_fork("cat /opt/got"), "extra\n");
}

#[test]
fn the_receipt_and_the_bill_of_materials_say_what_went_in() {
    let site = Site::start();
    site.file("/six-1.16.0-py3-none-any.whl", "one");
    site.json("/api", "{}");
    let project = project(&site, "get $F/api $F/six-1.16.0-py3-none-any.whl; get $F/absent || true");
    project.write("templates/child.toml", "from = 'app'\nstep = [{ run = 'true', network = true }]");
    project.tmpl("build").ok();
    project.tmpl("show app").ok().says("pinned       wholly").says("hosts        files.example.org");
    let child = project.tmpl("show child --json").ok().json();
    assert_eq!((&child["pinned"], &child["hosts"]), (&json!(false), &json!(["files.example.org"])));

    project.tmpl("export child --format sbom -o sbom.json").ok();
    let sbom: serde_json::Value = serde_json::from_str(&project.read("sbom.json")).unwrap();
    let [file] = &sbom["components"].as_array().unwrap()[..] else { panic!("{sbom:#}") };
    assert_eq!(file["purl"], "pkg:pypi/six@1.16.0");
    assert!(file["hashes"][0]["content"].as_str().unwrap().starts_with("7692c3ad"), "{file}");
}

#[test]
fn a_lock_as_people_save_it_works_and_a_damaged_one_is_named() {
    let site = Site::start();
    site.file("/a", "1.2\n");
    let project = project(&site, "get $F/a >/opt/got");
    project.tmpl("build").ok();
    let lock = project.read(LOCK);
    project.write(LOCK, format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    project.tmpl("build").ok().says("app: current");
    for (old, new, says) in [
        ("\"https://", "\"ftp://", "no http or https address"),
        ("sha256 = \"", "sha256 = \"x", "is not a SHA-256 checksum"),
        ("status", "<<<<<<< ours\nstatus", "templates/app.lock:"),
    ] {
        project.write(LOCK, lock.replace(old, new));
        project.tmpl("build").exits(2).says(says);
    }
    project.write(LOCK, lock.replace("1.2", "1.3"));
    project.tmpl("build --force").exits(1).says("has changed since");
}
