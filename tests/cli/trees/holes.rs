//! Sparse files cost what their data does. Reading these holes would outlast any test.

use super::extend_base;
use crate::qemu;
use crate::support::apt::sha256;
use crate::support::debs::shell;
use crate::support::http::{Reply, Server};
use crate::support::registry::Registry;
use crate::support::{Output, Project, boat};

const MAKE: &str = "echo start >$f; truncate -s 290G $f; echo middle >>$f; truncate -s 580G $f";
const LOOK: &str =
    "stat -c %s $f; head -c 6 $f; dd if=$f bs=1024 skip=304087040 count=1 2>/dev/null | head -n 1
    test $(stat -c %b $f) -lt 20000";
const SEEN: &str = "622770257920\nstart\nmiddle\n";

fn look_at(files: &[&str]) -> String {
    format!("for f in {}; do {LOOK}; done", files.join(" "))
}

/// A download and a step make a sparse file each, and a step with secrets changes one.
fn build(project: &Project) {
    shell(&project.folder, &format!("f=lastlog; {MAKE}; tar -cSzf ../holes.tgz --format pax $f; rm $f"));
    let archive = std::fs::read(project.beside("holes.tgz")).unwrap();
    let (digest, server) = (sha256(&archive), Server::start(move |_| Reply::ok(archive.clone())));
    project.app(&format!(
        "step = [
            {{ download = {{ url = '{}/holes.tgz', sha256 = '{digest}', to = '/opt', unpack = true }} }},
            {{ run = 'f=/opt/made; {MAKE}' }},
            {{ run = 'chmod 600 /opt/made; f=/cache/one; {MAKE}', secrets = ['TOKEN', 'PIN'], cache = ['/cache'] }},
        ]",
        server.url
    ));
    let built = project.command("build app").env("TOKEN", "hunter2-hunter2").env("PIN", "k9x2z").output();
    Output::from(built.unwrap()).ok();
}

#[test]
fn holes_stay_holes_from_a_base_to_a_pull() {
    let mut project = Project::new();
    extend_base(&project, &format!("mkdir opt; f=opt/base; {MAKE}"), "");
    build(&project);
    let (look, seen) = (look_at(&["opt/base", "opt/lastlog", "opt/made"]), SEEN.repeat(3));
    assert_eq!(project.in_fork(&look), seen);
    project.tmpl("check").ok();

    project.tmpl("export app --format rootfs -o root.tar.xz").ok();
    assert_eq!(
        shell(&project.folder, &format!("mkdir ../root; cd ../root; tar -xf ../project/root.tar.xz; {look}")),
        seen
    );
    let digest = project.tmpl("export app -o app.tar").ok().says("GiB of holes").stdout;

    let registry = Registry::start();
    registry.share(&project);
    project.tmpl("push app").ok();
    project.home = project.beside("other home");
    project.tmpl("pull app").ok();
    assert_eq!(project.in_fork(&look), seen);
    assert_eq!(project.tmpl("export app -o app.tar").ok().stdout, digest);

    let image = project.tmpl("resolve app").ok().stdout;
    project.write("images/pushed.toml", format!("oci = '{}'", image.trim()));
    project.write("templates/app.toml", "from = 'pushed'");
    project.tmpl("build app --registry off").ok();
    let mut fork = project.command("run app --registry off -- sh -ec");
    assert_eq!(Output::from(fork.arg(&look).output().unwrap()).ok().stdout, seen);
}

#[test]
fn a_secret_after_a_hole_is_found() {
    let mut project = Project::with_app(
        "step = [{ run = 'truncate -s 290G /log; echo $TOKEN >>/log', secrets = ['TOKEN'] }]",
    );
    project.set_env("TOKEN", "hunter2-hunter2");
    project.tmpl("build").exits(1).says("TOKEN").says("/log");
}

#[test]
fn a_layer_with_few_holes_has_no_sparse_entry() {
    let project = Project::with_app("step = [{ run = 'truncate -s 2M /var/lastlog' }]");
    project.tmpl("build").ok();
    project.tmpl("export app --format rootfs -o root.tar").ok();
    assert_eq!(shell(&project.folder, "busybox tar -xOf root.tar var/lastlog | wc -c"), "2097152\n");
}

/// Out of a fork, over a file that is there, and back in.
fn cp_keeps_holes(project: &Project) {
    let id = project.tmpl("fork app").ok().stdout.trim().to_owned();
    project.write("one", "old");
    project.chmod("one", 0o666);
    let copies = ["ID:/opt folder", "ID:/opt/made one", "one ID:/opt/back"];
    let copies = copies.map(|paths| project.tmpl(&format!("cp {}", paths.replace("ID", &id))));
    let mut inside = project.command(&format!("exec {id} -- sh -ec"));
    let inside = inside.arg(look_at(&["/opt/lastlog", "/opt/made", "/opt/back"])).output().unwrap();
    project.tmpl(&format!("rm {id}")).ok();
    _ = copies.map(Output::ok);
    assert_eq!(Output::from(inside).ok().stdout, SEEN.repeat(3));
    assert_eq!(shell(&project.folder, &look_at(&["one", "folder/made"])), SEEN.repeat(2));
}

#[test]
fn holes_stay_holes_for_an_ordinary_user() {
    let project = Project::new().for_ordinary_user();
    build(&project);
    cp_keeps_holes(&project);
}

#[test]
fn holes_stay_holes_on_qemu() {
    let project = qemu::tiny::project();
    build(&project);
    cp_keeps_holes(&project);
}

#[test]
fn holes_stay_holes_on_boat() {
    let boat = boat::Boat::start(serde_json::json!({}));
    let project = boat.project("");
    build(&project);
    cp_keeps_holes(&project);
}
