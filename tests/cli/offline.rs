//! Having it again: with no network, from a vendor folder, from the registry, and after `gc`.

mod apt;
mod gc;
mod registry;
mod vendor;

use std::fs;
use std::path::PathBuf;

use crate::gateway::{forget_all, project, set_step};
use crate::support::apt::{Archive, sha256};
use crate::support::busybox::{ROOTFS, layer};
use crate::support::registry::Registry;
use crate::support::site::{FILES, Site};
use crate::support::{ARCH, Project};

/// `app` fetches an index and a file, and has a `download` step.
fn fetching() -> (Site, Project) {
    let site = Site::start();
    site.json("/index.json", "{\"latest\": \"tool-1\"}");
    site.file("/tool-1", "the tool");
    site.file("/data", "the data");
    let project = project(&site, "get $F/index.json >/opt/index; get $F/tool-1 >/opt/tool");
    let download = format!("url = '{FILES}/data', sha256 = '{}', to = '/opt/data'", sha256("the data"));
    project.write(
        "templates/app.toml",
        project.read("templates/app.toml") + &format!("[[step]]\ndownload = {{ {download} }}\n"),
    );
    (site, project)
}

#[track_caller]
fn assert_has_fetched(project: &Project) {
    assert_eq!(
        project.in_fork("cat /opt/index /opt/tool /opt/data"),
        "{\"latest\": \"tool-1\"}the toolthe data"
    );
}

/// Its step fetches one file with a secret, and one without.
fn with_private(keys: &str) -> (Site, Project) {
    let site = Site::start();
    site.file("/open", "for all");
    site.file("/closed", "for us");
    let mut project = project(&site, "");
    project.set_env("TOKEN", "correct-horse");
    set_private_step(&project, keys);
    (site, project)
}

fn set_private_step(project: &Project, keys: &str) {
    let script = "get $F/open >/opt/got; get -H \"Authorization: Bearer $TOKEN\" $F/closed >>/opt/got";
    set_step(project, script, &format!("secrets = ['TOKEN']\n{keys}"));
}

/// `app` is on an OCI image of two layers, which an index lists.
fn on_an_image(registry: &Registry) -> Project {
    let image = registry.put_image("base", ARCH, ARCH, &[], &[&ROOTFS, &layer(&["opt/version=one"])]);
    registry.put_manifest("base", "1", "index", serde_json::json!({ "manifests": [image] }));
    let project = Project::with_app("step = [{ run = 'cp /opt/version /opt/seen' }]");
    project.write("images/busybox.toml", format!("oci = '{}/base:1'\n", registry.host));
    project
}

/// Its `tool` needs `library`.
fn with_packages() -> Archive {
    let mut archive = Archive::new();
    archive.add("one", "tool", "1", "Depends: library\n");
    archive.add("one", "library", "1", "");
    archive.add("one", "unused", "1", "");
    archive.publish(-10);
    archive
}

fn cached(project: &Project, body: &str) -> PathBuf {
    project.home.join("downloads").join(sha256(body))
}

/// Leaves the cache of downloads.
fn forget_builds(project: &Project) {
    fs::remove_dir_all(project.home.join("local")).unwrap();
}

#[test]
fn an_offline_build_asks_nobody_and_names_all_that_the_cache_lacks() {
    let ((site, project), registry) = (fetching(), Registry::start());
    project.tmpl("build").ok();
    registry.share(&project);
    let asked = site.server.requests().len();
    forget_builds(&project);
    assert_eq!(project.tmpl("build --offline").ok().steps_run().len(), 2);

    // A step that has its layer needs no file.
    fs::remove_dir_all(project.home.join("downloads")).unwrap();
    project.write("templates/app.toml", project.read("templates/app.toml") + "[[step]]\nrun = 'true'\n");
    assert_eq!(project.tmpl("build --offline").ok().steps_run(), ["true"]);
    project.write("templates/child.toml", format!("from = 'app'\nstep = [{{ run = 'curl {FILES}/new' }}]"));
    project.tmpl("build --offline").exits(1).says("/new, which is not in").says("without `--offline`");

    forget_all(&project);
    for flags in ["", "--dry-run"] {
        let mut refused =
            project.tmpl(&format!("build app --offline {flags}")).exits(1).says("for 3 reasons");
        for name in ["index.json", "tool-1", "data"] {
            refused = refused.says(&format!("{FILES}/{name} is not in the cache"));
        }
        refused.says("templates/app.toml:").never_says("… app");
    }
    assert_eq!((site.server.requests().len(), registry.requests().len()), (asked, 0));
}

#[test]
fn what_needs_the_network_is_refused_in_words() {
    let project = Project::with_app(
        "step = [{ name = 'open', run = 'true', network = true }]\ncheck = [{ name = 'ping', run = 'true', network = true }]",
    );
    project.write("images/far.toml", "oci = '127.0.0.1:1/base:1'");
    project.write("templates/unlocked.toml", "from = 'far'");
    let refused = project.tmpl("build --offline").exits(2).says("image `far` has no lock");
    let refused = refused.says("templates/app.toml:2: step `open` of app needs the open network");
    assert_eq!(refused.says("check `ping` of app needs the open network").steps_run(), [""; 0]);
    assert!(!project.path("images/far.lock").exists());
    project.tmpl("build app").ok();
    project.tmpl("build app --offline").ok().says("app: current");

    project.write("templates/unlocked.toml", "from = 'built'");
    let add = format!("ADD --checksum=sha256:{} http://127.0.0.1:1/file /", sha256(""));
    for line in ["RUN true", &add] {
        project.write("images/built.toml", format!("dockerfile_inline = '''FROM scratch\n{line}'''"));
        project.tmpl("lock built").ok();
        project
            .tmpl("build unlocked --offline")
            .exits(2)
            .says("the Dockerfile of image `built` may use the network");
    }
    project.tmpl("build --offline --backend boat").exits(2).says("boat cannot build offline");
    project.tmpl("vendor out --backend boat").exits(2).says("boat cannot write a vendor folder");
}

#[test]
fn every_missing_package_of_a_base_or_a_step_is_named() {
    let archive = with_packages();
    let project = archive.project("");
    project.tmpl("lock").ok();
    let refused = project
        .tmpl("build --offline")
        .exits(1)
        .says("images/acme.toml:1: apt_1_all.deb is not in the cache");
    refused.says("greeting_1_all.deb is not in the cache");
    project.tmpl("build").ok();

    let asked = archive.server.requests().len();
    project.write(
        "templates/app.toml",
        "from = 'acme'\nstep = [{ run = 'apt-get update; apt-get install -y tool || true' }]",
    );
    project
        .tmpl("build --offline")
        .exits(1)
        .says("tool_1_all.deb is not in")
        .says("library_1_all.deb is not in");
    forget_all(&project);
    project
        .tmpl("build --offline")
        .exits(1)
        .says("the index of one is not in")
        .says("the index of one-security is not in");
    assert_eq!(archive.server.requests().len(), asked);
}
