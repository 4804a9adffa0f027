//! A teammate has only the checkout, and the indexes have changed since.

use super::{LOCK, forget_all, project, set_step};
use crate::support::http::Reply;
use crate::support::site::Site;

#[test]
fn todays_index_is_taken_and_the_files_that_it_leads_to_are_held_to_the_lock() {
    let site = Site::start();
    ["/v1", "/v2"].into_iter().for_each(|path| site.file(path, path));
    site.json("/releases/latest", r#"{"tag":"v1","downloads":1}"#);
    let project = project(&site, r#"get $F/$(get $F/releases/latest | cut -d '"' -f 4) >/opt/got"#);
    project.tmpl("build").ok();
    let lock = project.read(LOCK);

    site.json("/releases/latest", r#"{"tag":"v1","downloads":2}"#);
    forget_all(&project);
    project.tmpl("build --locked").ok().says("its files were held to the lock");
    project
        .tmpl("show app")
        .ok()
        .says("unpinned     the changed index https://files.example.org/releases/latest");

    site.json("/releases/latest", r#"{"tag":"v2"}"#);
    let refused =
        project.tmpl("build --force").exits(1).says("fetches https://files.example.org/v2, which is not in");
    refused
        .says("the index https://files.example.org/releases/latest has changed")
        .says("tmpl lock --update app");
    assert_eq!(project.read(LOCK), lock);

    site.page("/releases/latest", |_| Reply::ok("#!/bin/sh").header("Content-Type", "application/json"));
    project.tmpl("build --force").exits(1).says("releases/latest has changed since");
}

#[test]
fn releases_that_are_newer_than_the_lock_are_hidden_from_a_resolver() {
    let site = Site::start();
    let wheel = |version: &str| format!("a-{version}-py3-none-any.whl");
    let publish = |versions: &[&str]| {
        let files = versions.iter().map(|version| serde_json::json!({ "filename": wheel(version) }));
        site.json(
            "/json/a/",
            &serde_json::json!({ "files": Vec::from_iter(files), "serial": versions.len() }).to_string(),
        );
        let links: String =
            versions.iter().map(|it| format!("<a href=\"../{0}\">{0}</a><br>\n", wheel(it))).collect();
        site.page("/html/a/", move |_| {
            Reply::ok(format!("<html>{links}</html>")).header("Content-Type", "text/html")
        });
        site.file(
            "/1/a",
            versions.iter().map(|it| format!("{{\"name\":\"a\",\"vers\":\"{it}\"}}\n")).collect::<String>(),
        );
        versions.iter().for_each(|version| site.file(&format!("/{}", wheel(version)), *version));
    };
    let script = r#"newest() { get -H 'Accept: application/vnd.pypi.simple.v1+json' $F/$1/a/ | grep -o 'a-[^"<>]*whl' | tail -n 1; }
        get $F/$(newest json) $F/$(newest html) >/opt/got; get $F/1/a | tail -n 1 >>/opt/got"#;
    publish(&["1", "2"]);
    let project = project(&site, script);
    project.tmpl("build").ok();
    publish(&["1", "2", "3"]);
    forget_all(&project);
    project.tmpl("build --locked").ok();
    assert_eq!(project.in_fork("cat /opt/got"), "22{\"name\":\"a\",\"vers\":\"2\"}\n");

    set_step(&project, &format!("{script}; get $F/1/a | grep -q 3"), "");
    project.tmpl("build").exits(1).says("if it needs newer ones, run `tmpl lock --update app`");
}
