//! Runners with empty disks that share their builds through a real registry.

mod hosted;
mod receipts;
mod rehearsal;

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::support::docker::Daemon;
use crate::support::registry::{Mishap, PASSWORD, Registry, USER};
use crate::support::{Project, leftovers};

const NAME: &str = if cfg!(target_arch = "aarch64") { "local-arm64" } else { "local-amd64" };
const APP: &str = "
step = [{ name = 'write', run = 'echo one >/opt/value; head -c 9 /dev/urandom | md5sum >/opt/chance' }]
check = [{ name = 'read', run = 'test -s /opt/value' }]";
const CHILD: &str = "from = 'app'\nstep = [{ name = 'top', run = 'rm /bin/vi; echo top >>/opt/value' }]";

fn shared(registry: &Registry) -> Project {
    let project = Project::with_app(APP);
    registry.share(&project);
    project
}

fn having(requests: &[String], words: &str) -> usize {
    requests.iter().filter(|request| words.split(' ').all(|word| request.contains(word))).count()
}

fn edit(project: &Project, old: &str, new: &str) {
    project.replace("templates/app.toml", &format!("echo {old}"), &format!("echo {new}"));
}

#[test]
fn an_empty_runner_sees_what_is_current_and_adopts_it() {
    let registry = Registry::start();
    let first = shared(&registry);
    first.tmpl("build").ok();
    assert_eq!(registry.requests().last().unwrap(), &format!("PUT /v2/team/app/manifests/{NAME}"));
    let image = format!("{}/team/app@{}\n", registry.host, registry.tagged("team/app", NAME).unwrap());
    assert_eq!(first.tmpl("resolve app").ok().stdout, image);
    assert!(image.ends_with(&first.tmpl("export app -o app.tar").ok().stdout));

    let second = first.on_another_runner();
    registry.requests();
    second.tmpl("status --check").ok();
    assert_eq!(second.status("app"), first.status("app"));
    second.tmpl("build --no-pull").ok().says("nothing to do");
    let asked = registry.requests();
    assert_eq!(having(&asked, "/manifests/"), asked.len(), "{asked:?}");

    assert_eq!(second.tmpl("build").ok().says("adopted").never_says("check read").steps_run(), [""; 0]);
    assert_eq!(having(&registry.requests(), "PUT"), 0);
    assert_eq!(second.in_fork("cat /opt/chance"), first.in_fork("cat /opt/chance"));
    second.tmpl("build").ok().says("nothing to do");
    assert!(image.ends_with(&second.tmpl("export app -o app.tar").ok().stdout));

    let words = format!("resolve app --project {} --registry {}/team", first.name(), registry.host);
    assert_eq!(Project::empty().tmpl(&words).ok().stdout, image);
    let stranger = format!("resolve app --project other --registry {}/team", registry.host);
    Project::empty().tmpl(&stranger).exits(2).says("belongs to the project");
}

#[test]
fn a_branch_proves_and_the_main_line_publishes_those_very_builds() {
    let registry = Registry::start();
    let branch = shared(&registry);
    branch.write("templates/child.toml", CHILD);
    branch.tmpl("build").ok();
    let before = registry.tagged("team/app", NAME);
    // Layers keep times in whole seconds. Built again within the same one, some would be in the registry already.
    thread::sleep(Duration::from_secs(1));
    edit(&branch, "one", "two");
    branch.on_another_runner().tmpl("build --no-publish app").ok();
    let wave = branch.on_another_runner();
    registry.requests();
    assert_eq!(wave.tmpl("build --no-publish --no-pull child").ok().steps_run(), ["top"]);
    let asked = registry.requests();
    // The parent's base, step and seal are mounted. The child's step, seal and configuration are sent.
    assert_eq!(having(&asked, "POST mount=") - 2, 3, "{asked:?}");
    assert_eq!(having(&asked, "PUT /blobs/"), 3, "{asked:?}");
    assert_eq!(registry.tagged("team/app", NAME), before);

    let main = branch.on_another_runner();
    main.tmpl("status --check").exits(1).says("stale");
    main.tmpl("build --no-pull").ok().says("child: adopted").never_says("check read");
    assert_eq!(having(&registry.requests(), "/blobs/"), 0);
    assert_ne!(registry.tagged("team/app", NAME), before);
    let seen = main.tmpl("run child -- sh -c 'cat /opt/value; test ! -e /bin/vi'").ok().stdout;
    assert_eq!(seen, "two\ntop\n");
    branch.tmpl("pull app").ok();
    registry.requests();
    branch.tmpl("pull child").ok().says("pulled");
    assert_eq!(having(&registry.requests(), "GET /blobs/"), 3);
}

#[test]
fn only_what_has_passed_is_shared_and_a_new_proof_travels() {
    let registry = Registry::start();
    let project = shared(&registry);
    project.replace("templates/app.toml", "test -s", "test -d");
    project.tmpl("build").exits(1);
    assert_eq!(having(&registry.requests(), "PUT"), 0);
    project.replace("templates/app.toml", "test -d", "test -s");
    project.tmpl("build").ok();
    let image = project.tmpl("resolve app").ok().stdout;

    let broken = project.on_another_runner();
    broken.replace("templates/app.toml", "test -s", "test -d");
    broken.tmpl("build").exits(1);
    assert_eq!(project.tmpl("resolve app --json").ok().json()["sizes"], json!(["2x4"]));

    project.replace("templates/app.toml", "test -s", "test -f");
    assert_eq!(project.on_another_runner().tmpl("build").ok().says("check read").steps_run(), [""; 0]);
    project.tmpl("status --check").ok();
    assert_eq!(project.tmpl("resolve app").ok().stdout, image);
}

#[test]
fn a_rollback_on_one_runner_holds_on_all() {
    let registry = Registry::start();
    let project = shared(&registry);
    let mut builds = Vec::new();
    for (old, new) in [("one", "first"), ("first", "second"), ("second", "third")] {
        edit(&project, old, new);
        project.tmpl("build").ok();
        builds.push((
            project.status("app")["build"].as_str().unwrap().to_owned(),
            registry.tagged("team/app", NAME),
        ));
    }
    for back in [1, 0] {
        project.on_another_runner().tmpl("rollback app").ok().says(&builds[back].0);
        assert_eq!(registry.tagged("team/app", NAME), builds[back].1);
    }
    project.on_another_runner().tmpl("rollback app").exits(2).says("no earlier build");
    project.on_another_runner().tmpl("build").ok().says("held");
    project.tmpl("push").exits(1).says("has since published");
    project.tmpl("build").ok().says("held");
    assert_eq!(project.in_fork("cat /opt/value"), "first\n");

    project.on_another_runner().tmpl(&format!("promote app@{}", &builds[2].0[..6])).ok();
    assert_eq!(registry.tagged("team/app", NAME), builds[2].1);
    project.tmpl("status --check").ok();
    assert_eq!(project.in_fork("cat /opt/value"), "third\n");
}

#[test]
fn push_and_pull_do_by_hand_what_build_does_and_for_any_user() {
    let registry = Registry::start();
    let project = Project::with_app(APP).for_ordinary_user();
    project.write("templates/child.toml", CHILD);
    project.tmpl("build").ok();
    project.tmpl("push").exits(2).says("no registry");
    registry.share(&project);
    project.tmpl("pull").exits(2).says("no published build");
    project.tmpl("push child --no-publish").ok();
    assert_eq!(registry.tagged("team/child", NAME), None);
    project.tmpl("push child").ok().says(&format!("app: {}/team/app@sha256:", registry.host));
    registry.requests();
    project.tmpl("push").ok();
    assert_eq!(having(&registry.requests(), "PUT"), 0);

    let other = project.on_another_runner().for_ordinary_user();
    other.tmpl("pull").ok().says("child: pulled");
    other.tmpl("status --check --registry off").ok();
    assert_eq!(other.tmpl("run child -- stat -c %U /home/box").ok().stdout, "box\n");
}

#[test]
fn credentials_come_from_dockers_file_or_its_helper() {
    let registry = Registry::locked();
    let mut project = shared(&registry);
    project.set_docker_config(&json!({}));
    project.tmpl("build").exits(1).says("no credentials were found").says("docker login");
    registry.log_in(&mut project, "wrong-horse");
    project.tmpl("build").exits(1).says("401").says("config.json").never_says("horse");
    project.tmpl("doctor --backend local").exits(1).says("✗ registry: ");
    registry.log_in(&mut project, PASSWORD);
    project.tmpl("build --verbose").ok().never_says("horse");

    let mut other = project.on_another_runner();
    other.set_docker_config(&json!({ "credHelpers": { &registry.host: "vault" } }));
    other.tmpl("pull").exits(1).says("docker-credential-vault");
    let answer = json!({ "Username": USER, "Secret": PASSWORD });
    other.write(
        "bin/docker-credential-vault",
        format!("#!/bin/sh\n[ $(cat) = {} ] && echo '{answer}'", registry.host),
    );
    other.chmod("bin/docker-credential-vault", 0o755);
    other.prepend_to_path(&other.path("bin"));
    other.tmpl("pull").ok();
    assert_eq!(leftovers::files_with(&other.home, PASSWORD).len(), 0);
}

#[test]
fn a_busy_or_flaky_registry_is_tried_again() {
    let registry = Registry::start();
    let project = shared(&registry);
    registry.spoil("HEAD /manifests/", 2, Mishap::Answer(429));
    registry.spoil("PUT /blobs/", 2, Mishap::Cut(100));
    registry.spoil("PUT /blobs/", 1, Mishap::Answer(404));
    registry.spoil("PUT /manifests/", 2, Mishap::Answer(503));
    project.tmpl("build").ok();
    assert!(registry.stop_spoiling());

    // More often than tmpl would try in vain, so it must be resuming.
    let base = registry.manifest("team/app", NAME)["layers"][0]["digest"].clone();
    registry.spoil(&format!("GET {}", base.as_str().unwrap()), 6, Mishap::Cut(50_000));
    assert_eq!(project.on_another_runner().in_fork("cat /opt/value"), "one\n");
    assert!(registry.stop_spoiling());
}

#[test]
fn a_push_that_fails_leaves_the_name_and_is_finished_by_the_next_build() {
    let registry = Registry::start();
    let project = shared(&registry);
    project.tmpl("build").ok();
    let before = project.tmpl("resolve app").ok().stdout;
    edit(&project, "one", "two");
    let name = format!("PUT /manifests/{NAME}");
    for (words, status, code, message) in
        [("PUT /blobs/", 429, 75, "try again later"), (&name, 500, 1, "500")]
    {
        registry.spoil(words, usize::MAX, Mishap::Answer(status));
        project.tmpl("build").exits(code).says(message);
        registry.stop_spoiling();
        assert_eq!(project.tmpl("resolve app").ok().stdout, before);
        assert_eq!(project.tmpl("run app --registry off -- cat /opt/value").ok().stdout, "one\n");
    }
    assert_eq!(project.tmpl("build").ok().steps_run(), [""; 0]);
    assert_ne!(project.tmpl("resolve app").ok().stdout, before);

    registry.spoil("/v2/", usize::MAX, Mishap::Answer(503));
    project.tmpl("status").exits(1).says("503");
    assert_eq!(project.tmpl("run app -- cat /opt/value").ok().says("this machine's builds").stdout, "two\n");
    leftovers::assert_none(&project);
}

#[test]
fn a_blob_with_the_wrong_digest_is_not_kept() {
    let registry = Registry::start();
    let project = shared(&registry);
    project.tmpl("build").ok();
    let blob = registry.file(registry.manifest("team/app", NAME)["layers"][1]["digest"].as_str().unwrap());
    let mut bytes = fs::read(&blob).unwrap();
    bytes[20] ^= 1;
    fs::write(blob, bytes).unwrap();

    let other = project.on_another_runner();
    other.tmpl("build").exits(1).says("its checksum is wrong");
    assert_eq!(other.tmpl("status --json --registry off").ok().json()["templates"][0]["state"], "missing");
    leftovers::assert_none(&other);
    other.tmpl("build --force").ok();
    assert_eq!(project.on_another_runner().in_fork("cat /opt/value"), "one\n");
}

#[test]
fn a_registry_must_name_its_host_and_hold_no_password() {
    let project = Project::with_app("");
    project.tmpl("fingerprint app --registry me:hunter2@localhost/a").exits(2).never_says("hunter2");
    project.write("tmpl.toml", "\nregistry = 'acme'");
    project.tmpl("fingerprint app").exits(2).says("tmpl.toml:2").says("names no host");
}

#[test]
fn docker_shares_its_builds_and_runs_what_the_registry_holds() {
    let (registry, daemon) = (Registry::start(), Daemon::of_machine());
    let mut project = shared(&registry);
    let tenant = daemon.host(&mut project);
    project.tmpl("build").ok();
    let chance = project.in_fork("cat /opt/chance");
    let image = project.tmpl("resolve app").ok().stdout;
    drop(tenant);

    let tenant = daemon.host(&mut project);
    let other = project.on_another_runner();
    other.write("templates/child.toml", CHILD);
    registry.requests();
    assert_eq!(other.tmpl("build").ok().says("app: adopted").steps_run(), ["top"]);
    assert_eq!(having(&registry.requests(), "PUT /blobs/"), 3);
    assert_eq!(other.tmpl("run child -- cat /opt/chance").ok().stdout, chance);

    // With the parent's layers in the daemon, only the child's and its configuration come.
    let own: Vec<_> = tenant.images().into_iter().filter(|image| image.contains("/child:")).collect();
    tenant.docker(&format!("rmi {}", own.join(" "))).ok();
    other.tmpl("gc").ok();
    registry.requests();
    other.tmpl("pull child").ok().says("pulled");
    assert_eq!(having(&registry.requests(), "GET /blobs/"), 3);

    let ran = tenant.docker(&format!("run --rm --network none {image} cat /opt/chance"));
    tenant.docker(&format!("rmi {image}")).ok();
    assert_eq!(ran.ok().stdout, chance);
    assert_eq!(tenant.leftovers(), [""; 0]);
}
