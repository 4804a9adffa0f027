//! The first build records, and later ones get the same bytes.

use super::{LOCK, forget_all, project};
use crate::support::site::Site;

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
