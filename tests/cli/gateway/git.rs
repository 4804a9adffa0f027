//! The host's real git, on both sides of the gateway.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{LOCK, forget_all, project, set_step};
use crate::support::busybox;
use crate::support::http::{Reply, Request};
use crate::support::site::Site;

const HELPER: &str = "/usr/lib/git-core/git-remote-https";

pub fn commit(repository: &Path, text: &str) {
    std::fs::create_dir_all(repository).unwrap();
    let script = "git init -q -b main; echo $0 >file; git add file; git -c user.name=a -c user.email=a@b commit -qm $0";
    assert!(
        Command::new("sh").args(["-ec", script, text]).current_dir(repository).status().unwrap().success()
    );
}

fn upload_pack(repository: PathBuf, kind: &'static str) -> impl Fn(&Request) -> Reply {
    move |request| {
        let (protocol, advertises) =
            (request.header("git-protocol").unwrap_or_default(), request.method == "GET");
        let mut git = Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"])
            .args(advertises.then_some("--advertise-refs"))
            .arg(&repository);
        let mut git =
            git.env("GIT_PROTOCOL", protocol).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        git.stdin.take().unwrap().write_all(&request.body).unwrap();
        let preface =
            if advertises && protocol.is_empty() { "001e# service=git-upload-pack\n0000" } else { "" };
        let body = [preface.as_bytes(), &git.wait_with_output().unwrap().stdout].concat();
        Reply::ok(body).header("Content-Type", &format!("application/x-git-upload-pack-{kind}"))
    }
}

/// As `/r.git`.
pub fn serve_git(site: &Site, repository: &Path) {
    site.page("/r.git/info/refs", upload_pack(repository.to_owned(), "advertisement"));
    site.page("/r.git/git-upload-pack", upload_pack(repository.to_owned(), "result"));
}

#[test]
fn a_clone_gets_the_recorded_commit_from_the_checkout_alone_and_a_push_is_refused() {
    let site = Site::start();
    let script = "git clone -q $F/r.git /opt/full; git clone -q --depth 1 $F/r.git /opt/shallow
        git -c protocol.version=0 ls-remote $F/r.git main >/opt/refs";
    let project = project(&site, script);
    project.write(
        "images/busybox.tar",
        busybox::with_programs(&["/usr/bin/git", HELPER, "/usr/lib/git-core/git"]),
    );
    let repository = project.beside("repository");
    commit(&repository, "first");
    serve_git(&site, &repository);
    project.tmpl("build").ok().says("recorded POST https://files.example.org/r.git/git-upload-pack");
    let (lock, look) = (project.read(LOCK), "cat /opt/full/file /opt/shallow/file /opt/refs");
    let first = project.in_fork(look);
    assert!(first.starts_with("first\nfirst\n"), "{first}");

    commit(&repository, "second");
    forget_all(&project);
    let lock = lock.replace('\n', "\r\n");
    project.write(LOCK, &lock);
    project.tmpl("build").ok();
    assert_eq!((project.in_fork(look), project.read(LOCK)), (first, lock));
    project.tmpl("lock --update app").ok();
    project.tmpl("build --locked").ok();
    assert!(project.in_fork(look).starts_with("second\nsecond\n"));

    project.write("images/busybox.tar", &*busybox::WITH_CURL);
    set_step(&project, "get -d x $F/r.git/git-receive-pack", "");
    project.tmpl("build").exits(1).says("refused POST https://files.example.org/r.git/git-receive-pack");
}
