//! Record, cut the network, empty the store, and build from the folder.

use std::fs;
use std::path::PathBuf;

use super::{assert_has_fetched, fetching, on_an_image, set_private_step, with_packages, with_private};
use crate::gateway::{LOCK, forget_all, project, set_step};
use crate::support::apt::sha256;
use crate::support::debs::shell;
use crate::support::docker::Daemon;
use crate::support::registry::Registry;
use crate::support::site::{FILES, Site};
use crate::support::{ARCH, Project};

fn vendored(project: &Project, body: impl AsRef<[u8]>) -> PathBuf {
    project.beside("vendor/sha256").join(sha256(body))
}

#[test]
fn a_folder_is_all_that_a_build_needs() {
    let (site, project) = fetching();
    project.tmpl("build --vendor ../vendor").exits(2).says("is not a vendor folder").says("tmpl vendor DIR");
    project.tmpl("vendor ../vendor").exits(1).says("which is not in templates/app.lock").says("not complete");
    project.tmpl("build").ok();

    // A kill leaves a draft, and the folder has files of the user's.
    shell(
        &project.beside("vendor"),
        "echo mine >notes; echo mine >sha256/notes; echo half >sha256/.tmpl-draft",
    );
    let fresh = project.on_another_runner();
    fresh.tmpl(&format!("vendor {}", project.beside("vendor").display())).ok().says("3 files").says("2 new");
    assert_eq!(fresh.status("app")["state"], "missing");
    assert_eq!(
        shell(&project.beside("vendor"), "cat notes sha256/notes; ls -A sha256 | wc -l"),
        "mine\nmine\n4\n"
    );

    drop(site);
    let mut teammate = project.on_another_runner().for_ordinary_user();
    shell(
        &teammate.beside(""),
        &format!("cp -r {} vendor; chmod -R a-w vendor", project.beside("vendor").display()),
    );
    teammate.set_env("TMPL_VENDOR", teammate.beside("vendor"));
    teammate.tmpl("build --locked").ok();
    assert_has_fetched(&teammate);
    shell(&teammate.beside(""), "chmod -R u+w vendor");

    fs::write(vendored(&project, "the tool"), "the fool").unwrap();
    fs::remove_file(vendored(&project, "the data")).unwrap();
    let mut third = project.on_another_runner();
    third.set_env("TMPL_VENDOR", project.beside("vendor"));
    let refused = third.tmpl("run app --build -- true").fails().says(&format!("{FILES}/data is not in /"));
    refused.says(&format!("{FILES}/tool-1 is damaged: {}", vendored(&project, "the tool").display()));
    assert_eq!(project.tmpl("vendor ../vendor").ok().says("2 new").steps_run(), [""; 0]);
    third.tmpl("build").ok();

    fs::write(project.beside("vendor/tmpl-vendor.json"), "{\"format\":2}").unwrap();
    third.tmpl("build").exits(2).says("has format 2").says("upgrade tmpl");
    project.tmpl("vendor ../vendor").exits(2).says("has format 2");
}

#[test]
fn it_holds_a_bootstrapped_base_and_the_packages_that_steps_install() {
    let archive = with_packages();
    // With its cache warm, the step would fetch nothing.
    let script = "apt-get update; mkdir -p /opt/debs/partial; apt-get -o Dir::Cache::Archives=/opt/debs install -y tool";
    let project = archive.project(&format!("step = [{{ run = '{script}', cache = ['/opt/debs'] }}]"));
    project.tmpl("vendor ../vendor").exits(2).says("image `acme` has no lock");
    project.tmpl("build").ok();
    let build = project.status("app")["build"].clone();
    // Two signed indexes and their lists, three packages of the base, and two of the step.
    project.tmpl("vendor ../vendor").ok().says("9 files");
    assert_eq!(shell(&project.beside("vendor"), "grep -l '^Filename: pool' sha256/* | wc -l"), "0\n");
    assert_eq!(project.status("app")["build"], build);

    drop(archive);
    forget_all(&project);
    project.tmpl("build --vendor ../vendor").ok();
    assert_eq!(project.in_fork("cat /usr/share/greeting /usr/share/tool /usr/share/library"), "1\n1\n1\n");
}

#[test]
fn it_holds_an_oci_base() {
    let registry = Registry::start();
    let project = on_an_image(&registry);
    project.tmpl("build").ok();
    fs::remove_dir_all(project.home.join("downloads")).unwrap();
    // The index, the manifest, the configuration and two layers.
    project.tmpl("vendor ../vendor").ok().says("5 files");
    let layers = registry.manifest("base", ARCH)["layers"].clone();

    drop(registry);
    forget_all(&project);
    project.tmpl("build --offline").exits(1).says("the manifest of").says("is not in the cache");
    project.tmpl("build --vendor ../vendor").ok();
    assert_eq!(project.in_fork("cat /opt/seen"), "one");

    forget_all(&project);
    let digests =
        [0, 1].map(|number| layers[number]["digest"].as_str().unwrap()["sha256:".len()..].to_owned());
    digests.iter().for_each(|digest| fs::remove_file(project.beside("vendor/sha256").join(digest)).unwrap());
    project.tmpl("build --vendor ../vendor").exits(1).says(&digests[0][..12]).says(&digests[1][..12]);
}

#[test]
fn a_private_body_is_written_only_if_its_step_says_so() {
    let (_site, project) = with_private("share_private = true");
    project.tmpl("build").ok();
    project.tmpl("vendor ../vendor").ok().never_says("left out");
    assert!(vendored(&project, "for us").exists());

    set_private_step(&project, "");
    project.tmpl("vendor ../vendor").ok().says(&format!("left out {FILES}/closed")).says("share_private");
    assert!(!vendored(&project, "for us").exists() && vendored(&project, "for all").exists());
    forget_all(&project);
    project.tmpl("build --vendor ../vendor").exits(1).says("/closed is not in").says("share_private = true");
}

#[test]
fn it_says_what_it_cannot_hold() {
    let (site, project) = fetching();
    project.write("templates/open.toml", "from = 'busybox'\nstep = [{ run = 'true', network = true }]");
    project.tmpl("build").ok();
    forget_all(&project);
    site.json("/index.json", "{\"latest\": \"tool-2\"}");
    site.file("/tool-1", "another tool");
    let told = project.tmpl("vendor ../vendor").exits(1).says("step `true` of open needs the open network");
    told.says(&format!("{FILES}/tool-1 is no longer to be had")).says("tmpl lock --update app");
    assert!(vendored(&project, "the data").exists());
}

/// The step follows `/latest` to a page, and that to a file.
fn with_moved_indexes(options: &str, keys: &str) -> (Site, Project) {
    let site = Site::start();
    site.json("/latest", r#"{"next":"page-1"}"#);
    ["/page-1", "/page-2"]
        .into_iter()
        .for_each(|path| site.json(path, &format!(r#"{{"next":"tool","at":"{path}"}}"#)));
    site.file("/tool", "the tool");
    let project = project(&site, "");
    let next = format!(r#"next() {{ get {options} $F/$1 | cut -d '"' -f 4; }}"#);
    set_step(&project, &format!("{next}; get $F/$(next $(next latest)) >/opt/tool"), keys);
    project.tmpl("build").ok();
    forget_all(&project);
    site.json("/latest", r#"{"next":"page-2"}"#);
    (site, project)
}

#[test]
fn a_checkout_alone_is_vendored_after_its_indexes_have_changed() {
    let (site, project) = with_moved_indexes("", "");
    let lock = project.read(LOCK);
    project.tmpl("vendor ../vendor").ok().says("a newer answer than the lock for 2 index requests");
    drop(site);
    forget_all(&project);
    project.tmpl("build --vendor ../vendor").ok().says("its files were held to the lock");
    assert_eq!((project.in_fork("cat /opt/tool"), project.read(LOCK)), ("the tool".into(), lock));
    project.tmpl("show app").ok().says(&format!("unpinned     the changed index {FILES}/latest"));
    assert_eq!(project.tmpl("vendor ../vendor").ok().says("0 new").steps_run(), [""; 0]);

    // The folder cannot pass a script off as an index.
    let (index, script) = (r#"{"next":"page-2"}"#, "#!/bin/sh");
    fs::write(vendored(&project, index), script).unwrap();
    project.tmpl("build --force --vendor ../vendor").exits(1).says("/latest is damaged");
    fs::write(vendored(&project, script), script).unwrap();
    shell(&project.beside("vendor"), &format!("sed -i s/{}/{}/ indexes/*", sha256(index), sha256(script)));
    project.tmpl("build --force --vendor ../vendor").exits(1).says("/latest has changed since");
}

#[test]
fn a_newer_private_index_is_written_only_if_its_step_says_so() {
    let (_site, project) = with_moved_indexes("-u me:mine", "share_private = true");
    let holding = || shell(&project.beside("vendor"), "grep -rl page-2 . | wc -l");
    project.tmpl("vendor ../vendor").ok();
    assert_eq!(holding(), "3\n");
    project.replace("templates/app.toml", "share_private = true", "");
    project.tmpl("vendor ../vendor").ok().says(&format!("left out {FILES}/page-2"));
    assert_eq!(holding(), "0\n");
}

#[test]
fn it_holds_the_images_of_a_dockerfile() {
    let registry = Registry::start();
    let mut project = on_an_image(&registry);
    let docker = Daemon::of_machine().host(&mut project);
    project.set_env("TMPL_BACKEND", "local");
    let dockerfile = format!("FROM {}/base:1\nENV WORD=more", registry.host);
    project.write("images/busybox.toml", format!("dockerfile_inline = '''{dockerfile}'''"));
    project.tmpl("build").ok();
    project.tmpl("vendor ../vendor").ok().says("5 files");

    drop(registry);
    forget_all(&project);
    project.tmpl("build --force --vendor ../vendor").ok();
    assert_eq!(
        (project.in_fork("cat /opt/seen; echo $WORD"), docker.leftovers()),
        ("onemore\n".into(), Vec::new())
    );
}
