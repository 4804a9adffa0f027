//! Random changes to a tree, in the base and in each step. `odd list` must print the same at the end of a
//! step and at the start of the next, in a fork, after umoci or GNU tar has unpacked an export, and after a
//! pull. `TREE_SEED` picks other changes.

use super::{add_odd, extend_base, with_sudo};
use crate::conformance::Subject;
use crate::support::debs::shell;
use crate::support::registry::Registry;
use crate::support::{Project, boat};
use crate::{local, qemu};

const LIST: &str = "odd list /opt/odd";

/// Builds `app` with none of the changes that `without` names, and returns its listing.
pub fn build(project: &Project, steps: u32, without: &str) -> String {
    let seed = 100 * std::env::var("TREE_SEED").map_or(1, |seed| seed.parse::<u32>().unwrap());
    add_odd(project);
    let change =
        |step| format!("odd change opt/odd {} '{without}'; odd list opt/odd >opt/listing", seed + step);
    let mut app = String::from("[[step]]\ncopy = { from = 'odd', to = '/usr/bin/' }\n");
    if project.path("images/busybox.tar").exists() {
        let make = format!("PATH=$PWD/../project:$PATH; mkdir -p opt/odd; {}", change(0));
        extend_base(project, &make, "--xattrs --warning no-file-ignored");
    } else {
        app += &format!("[[step]]\nrun = \"mkdir opt/odd; {}\"\n", change(0));
    }
    for step in 1..=steps {
        app += &format!(
            "[[step]]\nrun = \"{LIST} >/tmp/found; diff /opt/listing /tmp/found; {}\"\n",
            change(step)
        );
    }
    project.app(&app);
    project.tmpl("build app").ok();
    let both = with_sudo(project, "app", &format!("cat /opt/listing; echo; {LIST}"));
    let (made, forked) = both.split_once("\n\n").unwrap();
    assert!(made.lines().count() > 10, "{made}");
    assert_same(made, forked, "a fork");
    made.to_owned()
}

pub fn exports_have(project: &Project, listing: &str) {
    project.tmpl("export app -o app.tar").ok();
    project.tmpl("export app -o root.tar.zst --format rootfs").ok();
    let unpackers = [
        ("umoci", "tar -xf ../project/app.tar; umoci unpack --image .:latest bundle; cd bundle/rootfs"),
        ("tar", "tar -xpf ../project/root.tar.zst --numeric-owner --xattrs --xattrs-include '*'"),
    ];
    for (name, unpack) in unpackers {
        let script =
            format!("mkdir ../{name}; cd ../{name}; odd=$PWD/../project/odd; {unpack}; $odd list opt/odd");
        assert_same(listing, &shell(&project.folder, &script), name);
    }
}

/// `forget` leaves the project with a backend that lacks the build.
pub fn a_pull_has(subject: &mut Subject, listing: &str, forget: impl FnOnce(&mut Subject)) {
    let registry = Registry::start();
    registry.share(subject);
    subject.tmpl("push app").ok();
    let digest = subject.tmpl("export app -o app.tar").ok().stdout;
    forget(subject);
    subject.tmpl("pull app").ok().says("pull from");
    assert_same(listing, &with_sudo(subject, "app", LIST), "a pull");
    assert_eq!(subject.tmpl("export app -o app.tar").ok().stdout, digest);
}

#[track_caller]
fn assert_same(made: &str, found: &str, place: &str) {
    let only_in = |one: &str, other: &str| -> Vec<String> {
        one.lines().filter(|line| other.lines().all(|it| it != *line)).map(String::from).collect()
    };
    let (lost, gained) = (only_in(made, found).join("\n"), only_in(found, made).join("\n"));
    assert!(lost.is_empty() && gained.is_empty(), "{place} lacks\n{lost}\nand has\n{gained}");
}

fn on_local(project: Project) {
    let mut subject = local::subject(project);
    let listing = build(&subject, 6, "");
    exports_have(&subject, &listing);
    a_pull_has(&mut subject, &listing, |subject| subject.home = subject.beside("other home"));
}

#[test]
fn an_odd_tree_is_the_same_everywhere_for_root() {
    on_local(Project::new());
}

#[test]
fn an_odd_tree_is_the_same_everywhere_for_an_ordinary_user() {
    on_local(Project::new().for_ordinary_user());
}

#[test]
fn an_odd_tree_is_the_same_in_a_fork_on_qemu() {
    build(&qemu::tiny::project(), 1, "");
}

#[test]
fn an_odd_tree_is_the_same_in_a_fork_on_boat() {
    let boat = boat::Boat::start(serde_json::json!({}));
    // boat is known to lose renames, and the stand-in's snapshots have no extended attributes.
    build(&boat.project(""), 2, "rename acl capability xattr");
}
